"""The features of audio that is too long to hold, a block at a time."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from asrtool.features.live import LiveFeatures
from asrtool.features.spectral import (
    SCALED_BY_PEAK,
    AudioFeaturesConfig,
    LogMelConfig,
    compute_features,
    log_mel_energies,
    scale_for_whisper,
    standardize,
)
from asrtool.tensors import Padded


def feature_blocks(read: Callable[[], Iterable[np.ndarray]], config: AudioFeaturesConfig) -> Iterator[Tensor]:
    """Blocks [T, F] that together are `compute_features` of the blocks of samples that `read` gives."""
    if not isinstance(config, LogMelConfig) or config.is_causal:
        return _blockwise(read(), config, lambda samples: compute_features(samples, config))

    def energies(samples: Tensor) -> Tensor:
        counts = torch.tensor([config.count_frames(len(samples))])
        return log_mel_energies(Padded(samples[None], torch.tensor([len(samples)])), counts, config)[0]

    # The other styles scale by the whole recording, which takes a first pass over it.
    first, second = (_blockwise(read(), config, energies) for _ in range(2))
    if config.style in SCALED_BY_PEAK:
        peak = torch.tensor(max(block.max().item() for block in first))
        return (scale_for_whisper(block, peak) for block in second)
    moments = torch.zeros(3, config.dim, dtype=torch.float64)
    for block in first:
        moments += torch.stack([block.double().pow(power).sum(0) for power in range(3)])
    count, total, squares = moments
    variance = ((squares - total.square() / count) / (count - 1)).clamp(min=0)
    return (standardize(block - total / count, variance) for block in second)


def _blockwise(
    blocks: Iterable[np.ndarray], config: AudioFeaturesConfig, compute: Callable[[Tensor], Tensor]
) -> Iterator[Tensor]:
    features = LiveFeatures(config, compute)
    for block in blocks:
        features.add(torch.from_numpy(block))
        if features.ready:
            yield features.take(features.ready)
    yield features.rest()
