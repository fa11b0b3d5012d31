"""Audio to feature frames. Nothing is dithered: the same audio gives the same features."""

import math
from functools import cache
from typing import Literal, Self, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor
from torch.compiler import is_exporting

from asrtool.config import Config
from asrtool.tensors import Padded

Count = TypeVar("Count", int, Tensor)

INT16_RANGE = 32768
PREEMPHASIS = 0.97
LIFTER = 22
KALDI_FLOOR = torch.finfo(torch.float32).eps
ROUNDING = 1e-6  # so that milliseconds worked out from samples give those samples back
FRAMES_AT_ONCE = 2048  # stays in the processor's cache, and bounds memory on long recordings
FILTERS_AT_ONCE = 16
NEMO = ("nemo", "nemotron")  # the second is the first without its scaling by the whole utterance
SCALED_BY_PEAK = ("whisper", "granite")  # the styles that take log10, with a floor below the loudest value


class Framing(Config):
    """Kaldi's framing: only whole windows count."""

    sample_rate: int = Field(default=16000, ge=1000)
    frame_length_ms: float = Field(default=25, ge=2, le=1000)
    frame_shift_ms: float = Field(default=10, ge=1, le=1000)

    @property
    def window(self) -> int:
        return int(self.sample_rate * self.frame_length_ms / 1000 + ROUNDING)

    @property
    def hop(self) -> int:
        return int(self.sample_rate * self.frame_shift_ms / 1000 + ROUNDING)

    @property
    def fft_size(self) -> int:
        return 1 << (self.window - 1).bit_length()

    @property
    def dim(self) -> int:
        return self.fft_size // 2 + 1

    @property
    def is_causal(self) -> bool:
        """Whether a frame depends only on the samples near it."""
        return True

    def count_frames(self, samples: Count) -> Count:
        return (1 + (samples - self.window) // self.hop) * (samples >= self.window)


class SpectrogramConfig(Framing):
    """Kaldi's compute-spectrogram-feats: log power, with the frame's log energy in the first bin."""

    kind: Literal["spectrogram"] = "spectrogram"


class MelBands(Framing):
    bins: PositiveInt = 80
    low_hz: float = Field(default=20, ge=0)
    high_hz: PositiveFloat | None = None  # half the sample rate

    @property
    def dim(self) -> int:
        return self.bins

    @model_validator(mode="after")
    def _bands_fit(self) -> Self:
        if not self.low_hz < (self.high_hz or self.sample_rate / 2) <= self.sample_rate / 2:
            raise ValueError("low_hz must be below high_hz, and that at most half of sample_rate")
        if self.bins > self.fft_size // 2:
            raise ValueError(f"bins must be at most {self.fft_size // 2} at this frame length")
        return self


class FbankConfig(MelBands):
    """Kaldi's compute-fbank-feats."""

    kind: Literal["fbank"] = "fbank"


class MfccConfig(MelBands):
    """Kaldi's compute-mfcc-feats."""

    kind: Literal["mfcc"] = "mfcc"
    bins: PositiveInt = 23
    coefficients: PositiveInt = 13
    energy: bool = True  # the frame's log energy replaces the first coefficient

    @property
    def dim(self) -> int:
        return self.coefficients

    @model_validator(mode="after")
    def _coefficients_fit(self) -> Self:
        if self.coefficients > self.bins:
            raise ValueError("coefficients must be at most bins")
        return self


class LogMelConfig(MelBands):
    """Log-mel as in librosa and ESPnet: centred Hann windows and Slaney's filters."""

    kind: Literal["logmel"] = "logmel"
    low_hz: float = Field(default=0, ge=0)
    fft: PositiveInt | None = None  # by default the window's length, rounded up to a power of two
    # The others are for imported models.
    style: Literal["librosa", "nemo", "nemotron", "whisper", "granite"] = "librosa"

    @property
    def fft_size(self) -> int:
        return max(self.fft or super().fft_size, self.window)

    @property
    def is_causal(self) -> bool:
        return self.style in ("librosa", "nemotron")

    def count_frames(self, samples: Count) -> Count:
        if self.style in NEMO:  # its deviation needs two frames
            return samples // self.hop * (samples >= 2 * self.hop)
        if self.style == "whisper":  # every frame that touches the audio
            return (samples + self.window // 2 + self.hop - 1) // self.hop * (samples > 0)
        whole = samples // self.hop
        count = whole + whole % 2 if self.style == "granite" else whole + 1  # Granite reads pairs of frames
        # Mirroring the ends needs more than half a transform of audio.
        return count * (samples > self.fft_size // 2)


class WaveformConfig(Framing):
    """The samples themselves, for a front end that learns its filters. Each frame holds the next few."""

    kind: Literal["waveform"] = "waveform"
    frame_length_ms: float = Field(default=5, ge=2, le=1000)
    frame_shift_ms: float = Field(default=5, ge=2, le=1000)

    @property
    def dim(self) -> int:
        return self.window

    @model_validator(mode="after")
    def _frames_adjoin(self) -> Self:
        if self.window != self.hop:
            raise ValueError("frame_length_ms must equal frame_shift_ms")
        return self


class ExternalConfig(Config):
    """Features that another tool made. A model trained on them cannot take audio."""

    kind: Literal["external"] = "external"
    bins: PositiveInt
    frame_shift_ms: PositiveFloat = 10

    @property
    def dim(self) -> int:
        return self.bins


AudioFeaturesConfig = FbankConfig | MfccConfig | LogMelConfig | SpectrogramConfig | WaveformConfig
FeaturesConfig = AudioFeaturesConfig | ExternalConfig


def compute_features(samples: Tensor, config: AudioFeaturesConfig) -> Tensor:
    """samples [N] in -1..1 -> [T, config.dim]."""
    count = config.count_frames(len(samples))
    if count == 0:
        return torch.zeros(0, config.dim)
    if isinstance(config, LogMelConfig | WaveformConfig):
        return compute_batch(Padded(samples[None], torch.tensor([len(samples)])), config).values[0]
    span = (FRAMES_AT_ONCE - 1) * config.hop + config.window
    starts = range(0, count * config.hop, FRAMES_AT_ONCE * config.hop)
    return torch.cat([_kaldi_features(samples[start : start + span], config) for start in starts])


def compute_batch(samples: Padded, config: AudioFeaturesConfig) -> Padded:
    """[B, N] with zeros as padding -> [B, T, config.dim], on any device. Each row must give a frame."""
    counts = config.count_frames(samples.lengths)
    if isinstance(config, LogMelConfig):
        return Padded(_log_mel(samples, counts, config), counts)
    if isinstance(config, WaveformConfig):
        return Padded(samples.values.unfold(1, config.window, config.hop), counts)
    return Padded(_kaldi_features(samples.values, config), counts)


def _kaldi_features(samples: Tensor, config: FbankConfig | MfccConfig | SpectrogramConfig) -> Tensor:
    """[..., N] -> [..., T, config.dim]"""
    raw = samples.unfold(-1, config.window, config.hop)  # [..., T, window]
    mean, (*batch, count) = raw.mean(-1, keepdim=True), samples.shape
    # Kaldi emphasises each frame. Emphasising the signal once differs only in a frame's first sample,
    # where the window is zero.
    emphasised = samples.new_zeros(*batch, count + config.fft_size - config.window)
    torch.sub(samples[..., 1:], samples[..., :-1], alpha=PREEMPHASIS, out=emphasised[..., 1:count])
    frames = torch.sub(emphasised.unfold(-1, config.fft_size, config.hop), mean, alpha=1 - PREEMPHASIS)

    power = _power(torch.fft.rfft(frames.mul_(_povey_window(config.window, config.fft_size, samples.device))))
    if not isinstance(config, SpectrogramConfig):
        power = _to_mels(power, config)
    features = _log(power.clamp_(min=KALDI_FLOOR))
    if isinstance(config, MfccConfig):
        features = features @ _liftered_dct(config).to(samples.device)
    if isinstance(config, SpectrogramConfig) or (isinstance(config, MfccConfig) and config.energy):
        features[..., 0] = ((raw - mean) * INT16_RANGE).square().sum(-1).clamp(min=KALDI_FLOOR).log()
    return features


def _log_mel(batch: Padded, counts: Tensor, config: LogMelConfig) -> Tensor:
    features = log_mel_energies(batch, counts, config)
    if config.is_causal:
        return features
    real = Padded(features, counts).mask()[..., None]
    if config.style in SCALED_BY_PEAK:
        return scale_for_whisper(features.masked_fill_(~real, -10), features.amax((1, 2), keepdim=True))
    features, count = features.double(), real.sum(1, keepdim=True)
    centred = (features - (features * real).sum(1, keepdim=True) / count) * real
    return standardize(centred, centred.square().sum(1, keepdim=True) / (count - 1))


def scale_for_whisper(energies: Tensor, peak: Tensor) -> Tensor:
    return (energies.maximum(peak - 8) + 4) / 4


def standardize(centred: Tensor, variance: Tensor) -> Tensor:
    return (centred / (variance.sqrt() + 1e-5)).float()


def log_mel_energies(batch: Padded, counts: Tensor, config: LogMelConfig) -> Tensor:
    """[B, N] -> [B, T, bins], before any scaling by the whole utterance."""
    samples, margin = batch.values, config.fft_size // 2
    if config.style in NEMO:
        samples = samples - PREEMPHASIS * F.pad(samples, (1, -1))
    # A centred window reaches past both ends. It finds zeros there, or the audio in a mirror.
    padded = F.pad(samples, (margin, margin + config.window))
    rows, reach = torch.arange(samples.size(0))[:, None], torch.arange(margin)
    ends = margin + batch.lengths[:, None]
    if config.style in NEMO:
        padded[rows, ends] = 0  # the last sample's emphasis
    else:
        padded[:, :margin] = padded[:, margin + 1 : 2 * margin + 1].flip(1)
    if config.style == "granite":  # it adds a zero where the last frame's centre would be past the end
        ends = ends.maximum(margin + (counts[:, None] - 1) * config.hop + 1)
    if config.style in ("librosa", "granite"):
        padded[rows, ends + reach] = padded[rows, ends - 2 - reach]

    window = torch.hann_window(config.window, periodic=config.style not in NEMO, device=samples.device)
    sizes = config.fft_size, config.hop, config.window
    spectrum = torch.stft(padded, *sizes, window, center=False, return_complex=True)
    # An exported graph keeps the few frames past the longest row, so that its shapes follow from its input's.
    power = _to_mels(_power(spectrum.mT if is_exporting() else spectrum.mT[:, : counts.max()]), config)
    if config.style in NEMO:
        return _log(power + 2**-24)
    power.clamp_(min=1e-10)
    return power.log10_() if config.style in SCALED_BY_PEAK else _log(power)


# On a CPU, numpy has these two at several times torch's speed.
def _power(spectrum: Tensor) -> Tensor:
    return (torch.from_numpy(np.abs(spectrum.numpy())) if _in_numpy(spectrum) else spectrum.abs()).square_()


def _log(values: Tensor) -> Tensor:
    return torch.from_numpy(np.log(values.numpy())) if _in_numpy(values) else values.log()


def _in_numpy(values: Tensor) -> bool:
    return values.is_cpu and not is_exporting()


def _to_mels(power: Tensor, config: MelBands) -> Tensor:
    """[..., fft_size / 2 + 1] -> [..., bins]"""
    return torch.cat(
        [power[..., heard] @ filters for heard, filters in _mel_blocks(config, power.device)], -1
    )


@cache
def _mel_blocks(config: MelBands, device: torch.device) -> list[tuple[slice, Tensor]]:
    """Neighbouring filters with only the frequencies that they pass, since most weights are zero."""
    blocks = []
    for filters in _mel_filters(config).split(FILTERS_AT_ONCE, 1):
        passed = filters.any(1).nonzero()[:, 0].tolist() or [0]
        heard = slice(passed[0], passed[-1] + 1)
        blocks.append((heard, filters[heard].contiguous().to(device)))
    return blocks


@cache
def _povey_window(size: int, fft_size: int, device: torch.device) -> Tensor:
    """Scaled to the range of 16-bit samples, in which Kaldi works, and padded with zeros."""
    window = torch.hann_window(size, periodic=False, dtype=torch.float64) ** 0.85 * INT16_RANGE
    return F.pad(window.float(), (0, fft_size - size)).to(device)


def _mel_filters(config: MelBands) -> Tensor:
    """[fft_size / 2 + 1, bins] triangles, evenly spaced in mels."""
    hertz = torch.fft.rfftfreq(config.fft_size, 1 / config.sample_rate, dtype=torch.float64)
    band = hertz.new_tensor([config.low_hz, config.high_hz or config.sample_rate / 2])
    steps = torch.linspace(0, 1, config.bins + 2, dtype=torch.float64)
    low, high = torch.log1p(band / 700)
    if not isinstance(config, LogMelConfig):
        return _triangles(torch.log1p(hertz / 700), low + (high - low) * steps).float()
    if config.style == "granite":  # Kaldi's corners, joined by lines that are straight in hertz
        return _triangles(hertz, 700 * torch.expm1(low + (high - low) * steps)).float()
    # Slaney's scale is linear up to 1 kHz (15 mels) and logarithmic above; his filters have equal areas.
    log_step = math.log(6.4) / 27
    low, high = torch.where(band < 1000, band * 0.015, 15 + torch.log(band / 1000) / log_step)
    mels = low + (high - low) * steps
    edges = torch.where(mels < 15, mels / 0.015, 1000 * torch.exp((mels - 15) * log_step))
    return (_triangles(hertz, edges) * 2 / (edges[2:] - edges[:-2])).float()


def _triangles(points: Tensor, edges: Tensor) -> Tensor:
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    rising, falling = (points[:, None] - left) / (centre - left), (right - points[:, None]) / (right - centre)
    return F.relu(torch.minimum(rising, falling))


@cache
def _liftered_dct(config: MfccConfig) -> Tensor:
    """[bins, coefficients]"""
    band, order = torch.arange(config.bins)[:, None], torch.arange(config.coefficients)
    dct = torch.cos(math.pi / config.bins * (band + 0.5) * order) * math.sqrt(2 / config.bins)
    dct[:, 0] /= math.sqrt(2)
    return dct * (1 + LIFTER / 2 * torch.sin(math.pi * order / LIFTER))
