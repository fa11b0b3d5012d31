"""Making more training data out of the same recordings."""

from pathlib import Path
from typing import Annotated, Self

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor

from asrtool.config import Config, Fraction, OneOrMore
from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import read_data_dir
from asrtool.errors import UserError
from asrtool.tensors import Padded, reorder

FRAMES_A_KNOT = 30  # the tempo changes smoothly over so many frames
KNOTS = 6  # of a smooth curve across the bins


class SpecAugmentConfig(Config):
    frequency_masks: NonNegativeInt = 2
    frequency_width: Fraction = 0.3  # the widest mask, as a share of the bins
    time_masks: NonNegativeInt = 5
    time_width: Fraction = 0.05  # the widest mask, as a share of the utterance
    time_warp: Fraction = 0  # the greatest local change of tempo
    frequency_warp: Fraction = 0  # the furthest that the spectrum slides, as a share of the bins
    colouring: Fraction = 0  # the size of a smooth curve that is added to the spectrum, in deviations
    mixing: Fraction = 0  # the greatest share of another utterance that is blended in


class SpliceConfig(Config):
    probability: Fraction = 0.6  # that an utterance is replaced by a spliced one
    words: PositiveInt = 3  # the most in a phrase
    rarity: Fraction = 0.5  # 0 draws words as often as they occur, and 1 draws all equally often
    excerpt_seconds: float | None = Field(default=None, ge=1)  # longer utterances are cut to about this


class NoiseConfig(Config):
    data: str  # a data directory of noise recordings
    snr_db: Annotated[tuple[float, ...], OneOrMore, Field(min_length=1, max_length=2)] = (5, 20)  # or a range
    probability: Fraction = 0.5


class AugmentConfig(Config):
    speeds: tuple[Annotated[float, Field(ge=0.5, le=2)], ...] = Field(default=(1.0,), min_length=1)
    specaugment: SpecAugmentConfig | None = SpecAugmentConfig()
    noise: NoiseConfig | None = None
    splice: SpliceConfig | None = None

    @model_validator(mode="after")
    def _speeds_differ(self) -> Self:
        if len(set(self.speeds)) < len(self.speeds):
            raise ValueError("speeds lists one speed twice")
        return self


def spec_augment(features: Padded, config: SpecAugmentConfig) -> Padded:
    """Warp, colour and mix normalised features [B, T, F]; then set bands and spans to zero, their mean."""
    values, lengths = features
    batch, frames, bins = values.shape
    if config.time_warp:
        sources = _warped_frames(lengths, frames, config.time_warp)
        values = reorder(values, sources.to(values.device, non_blocking=True))
    if config.frequency_warp:
        values = _warp_bins(values, config.frequency_warp)
    if config.colouring:
        colour = config.colouring * (_curves(batch, 1, bins) + _curves(batch, KNOTS, bins))
        values = values + colour[:, None].to(values.device, non_blocking=True)
    if config.mixing:
        share = config.mixing * torch.rand(batch, 1, 1)
        values = values.lerp(values.roll(1, 0), share.to(values.device, non_blocking=True))
    spans = _random_spans(lengths, frames, config.time_masks, config.time_width)
    bands = _random_spans(torch.full((batch,), bins), bins, config.frequency_masks, config.frequency_width)
    spans, bands = spans.to(values.device, non_blocking=True), bands.to(values.device, non_blocking=True)
    return Padded(values.masked_fill(spans[:, :, None] | bands[:, None, :], 0), lengths)


def _curves(count: int, knots: int, size: int) -> Tensor:
    """[count, size]: straight lines through `knots` random heights between -1 and 1."""
    heights = 2 * torch.rand(count, 1, knots) - 1
    return F.interpolate(heights, size, mode="linear", align_corners=True)[:, 0]


def _warped_frames(lengths: Tensor, frames: int, most: float) -> Tensor:
    """[B, T]: the frame to read at each place. The tempo wanders, but each utterance keeps its length."""
    places = (most * _curves(len(lengths), frames // FRAMES_A_KNOT + 2, frames)).exp().cumsum(1)
    places, last = places - places[:, :1], lengths[:, None] - 1
    return (places * last / places.gather(1, last).clamp(min=1e-6)).round().long().minimum(last)


def _warp_bins(values: Tensor, most: float) -> Tensor:
    """Slide the spectrum as another vocal tract would: all of it one way, and its parts a little apart."""
    batch, _, bins = values.shape
    place = torch.arange(bins)
    slide = most * bins * (2 * _curves(batch, 1, bins) + _curves(batch, KNOTS, bins)) / 3
    # The mel scale is linear at its low end, where a longer tract moves little.
    sources = (place + slide * (4 * place / bins).clamp(max=1)).clamp(0, bins - 1)
    blend = (1 - (sources[:, None] - place[:, None]).abs()).clamp(min=0)  # [B, F, F]
    return values @ blend.to(values.device, non_blocking=True)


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
