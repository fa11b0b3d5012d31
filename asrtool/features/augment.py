"""Making more training data out of the same recordings."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, model_validator
from torch import Tensor

from asrtool.config import Config, Fraction, OneOrMore
from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import read_data_dir
from asrtool.errors import UserError
from asrtool.tensors import Padded


class SpecAugmentConfig(Config):
    frequency_masks: NonNegativeInt = 2
    frequency_width: Fraction = 0.3  # the widest mask, as a share of the bins
    time_masks: NonNegativeInt = 5
    time_width: Fraction = 0.05  # the widest mask, as a share of the utterance


class NoiseConfig(Config):
    data: str  # a data directory of noise recordings
    snr_db: Annotated[tuple[float, ...], OneOrMore, Field(min_length=1, max_length=2)] = (5, 20)  # or a range
    probability: Fraction = 0.5


class AugmentConfig(Config):
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field(default=(1.0,), min_length=1)
    specaugment: SpecAugmentConfig | None = SpecAugmentConfig()
    noise: NoiseConfig | None = None

    @model_validator(mode="after")
    def _speeds_differ(self) -> Self:
        if len(set(self.speeds)) < len(self.speeds):
            raise ValueError("speeds lists one speed twice")
        return self


def spec_augment(features: Padded, config: SpecAugmentConfig) -> Padded:
    """Set random bands and spans of normalised features [B, T, F] to zero, their mean."""
    values, lengths = features
    batch, frames, bins = values.shape
    spans = _random_spans(lengths, frames, config.time_masks, config.time_width)
    bands = _random_spans(torch.full((batch,), bins), bins, config.frequency_masks, config.frequency_width)
    spans, bands = spans.to(values.device, non_blocking=True), bands.to(values.device, non_blocking=True)
    return Padded(values.masked_fill(spans[:, :, None] | bands[:, None, :], 0), lengths)


def _random_spans(lengths: Tensor, size: int, count: int, widest: float) -> Tensor:
    """[B, size], true inside `count` spans within each row's length."""
    width, place = torch.rand(2, len(lengths), count, 1)
    lengths = lengths[:, None, None]
    width = (width * (widest * lengths + 1)).floor()
    start = (place * (lengths - width + 1)).floor()
    position = torch.arange(size)
    return ((position >= start) & (position < start + width)).any(1)


class NoiseMixer:
    """Adds recordings, which it holds in memory, at a drawn signal-to-noise ratio."""

    def __init__(self, config: NoiseConfig, sample_rate: int, options: ReadOptions) -> None:
        self.config = config
        recordings = (
            read_audio(u, sample_rate, options) for u in read_data_dir(Path(config.data)) if u.audio
        )
        self.noises = [noise for noise in recordings if noise.any()]
        if not self.noises:
            raise UserError(f"{config.data}: no sound to use as noise; augment.noise.data needs a wav.scp")

    def mix(self, speech: np.ndarray, random: np.random.Generator) -> np.ndarray:
        if random.random() >= self.config.probability:
            return speech
        recording = self.noises[random.integers(len(self.noises))]
        noise = recording.take(random.integers(len(recording)) + np.arange(len(speech)), mode="wrap")
        if not noise.any():
            return speech
        snr_db = random.uniform(min(self.config.snr_db), max(self.config.snr_db))
        gain = np.linalg.norm(speech) / np.linalg.norm(noise) * 10 ** (-snr_db / 20)
        return speech + np.float32(gain) * noise
