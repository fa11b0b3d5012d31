"""Whether the channels of a recording carry one sound or several."""

from typing import Literal

import numpy as np

# A channel's number, from 0; or "mean" for one mix of them all.
Channel = int | Literal["mean"]


def separate_channels(samples: np.ndarray, rate: int) -> tuple[int, ...]:
    """The channels of [frames, channels] that carry different sounds; none if they carry the same."""
    excerpt = samples[: 600 * rate]
    products = excerpt.T @ excerpt
    energy = np.diag(products)
    kept: list[int] = []
    for channel in np.argsort(-energy):
        if energy[channel] > 0.01 * energy.max() and all(
            products[channel, other] ** 2 < 0.01 * energy[channel] * energy[other] for other in kept
        ):
            kept.append(int(channel))
    return tuple(sorted(kept)) if len(kept) > 1 else ()
