"""The features of audio that comes a little at a time."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from asrtool.features.spectral import AudioFeaturesConfig, LogMelConfig, compute_features


class LiveFeatures:
    """The frames that it gives, end to end, are those of all its samples at once."""

    def __init__(
        self, config: AudioFeaturesConfig, compute: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """`compute` takes the place of `compute_features`. Its frames must depend only on nearby samples."""
        self._hop, self._compute = config.hop, compute or partial(compute_features, config=config)
        # Frame t needs `_ahead` samples from t * hop on. A centred one needs some before that too.
        centred = isinstance(config, LogMelConfig)
        self._ahead = max(config.fft_size // 2 + 1, 2 * config.hop) if centred else config.window
        self._margin = -(-self._ahead // config.hop) if centred else 0  # in frames
        self._samples, self._given = torch.zeros(0), 0  # the first `_given` frames of these are out already

    @property
    def ready(self) -> int:
        """How many more frames no later sample can change."""
        return max((len(self._samples) - self._ahead) // self._hop + 1 - self._given, 0)

    def add(self, samples: Tensor) -> None:
        self._samples = torch.cat([self._samples, samples])

    def take(self, count: int) -> Tensor:
        """The next [count, F], of those that are ready."""
        stop = self._given + count
        frames = self._compute(self._samples[: (stop - 1) * self._hop + self._ahead])[self._given : stop]
        dropped = max(stop - self._margin, 0) // 2 * 2  # one style counts its frames in pairs
        self._samples, self._given = self._samples[dropped * self._hop :], stop - dropped
        return frames

    def rest(self) -> Tensor:
        """The last frames [T, F], when the audio has ended."""
        return self._compute(self._samples)[self._given :]
