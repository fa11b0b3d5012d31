"""Files, segments, stored features and arrays as one kind of input, which is read and cut in pieces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import compress

import numpy as np
import torch
from torch import Tensor

from asrtool.audio.limits import SAMPLE_RATES
from asrtool.data.audio import count_samples, read_audio, to_mono
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError
from asrtool.features.pauses import (
    STEADY_SECONDS,
    Span,
    band_energies,
    cut_at_pauses,
    find_sounds,
    surely_have_sound,
)
from asrtool.features.source import FeatureSource
from asrtool.features.spectral import (
    AudioFeaturesConfig,
    ExternalConfig,
    FbankConfig,
    FeaturesConfig,
    MfccConfig,
    compute_batch,
    compute_features,
)
from asrtool.inference.transcript import Transcript
from asrtool.tensors import Padded, round_up

PIECE_SECONDS = 20.0
# A cut can cost a word, so audio stays whole up to this multiple of a piece, and up to this length.
WHOLE_RATIO, WHOLE_SECONDS = 2.5, 40.0
BLOCK_FRAMES = 6000  # read at once in the search for pauses
EDGE_FRAMES = 2  # centred windows give up to so many more frames than the audio has steps


@dataclass(frozen=True)
class Source:
    """One input. No more of it than a span is ever read into features."""

    frames: int
    frame_seconds: float
    features: Callable[[Span], Tensor]  # the model's, [about span's length, F]
    fbank: Callable[[Span], Tensor] | None  # Kaldi's; stored features of another kind have none
    loudness_bins: slice | None = None  # without `fbank`, the bins of `features` that follow loudness
    start: float = 0  # in the recording
    speed: float = 1
    samples: np.ndarray | None = None  # all of them, when they are in memory
    has_sound: bool = False  # known already, of a source that stays whole

    def time_of(self, span: Span) -> float:
        return self.start + self.speed * span.start * self.frame_seconds

    def place(self, transcript: Transcript, span: Span) -> Transcript:
        """A piece's transcript with the recording's times, none of which reach into the next piece."""
        most = (span.stop - span.start) * self.frame_seconds
        return transcript.retimed(lambda time: round(self.time_of(span) + self.speed * min(time, most), 3))


@dataclass(frozen=True)
class Limits:
    """In frames."""

    whole: int  # a longer input is cut
    piece: int

    @classmethod
    def of(cls, piece_seconds: float | None, max_frames: int | None, frame_seconds: float) -> "Limits":
        seconds = piece_seconds or PIECE_SECONDS
        whole = round(max(seconds, min(WHOLE_RATIO * seconds, WHOLE_SECONDS)) / frame_seconds)
        piece = max(round(seconds / frame_seconds), 1)
        if max_frames:
            return cls(min(whole, max_frames), min(piece, max_frames - EDGE_FRAMES))
        return cls(whole, piece)


def find_pieces(source: Source, limits: Limits) -> list[Span]:
    """The spans to decode, in order. Silence has none. All of the source is read, so its faults show."""
    everything = Span(0, source.frames)
    if source.has_sound:
        return [everything]
    is_short = source.frames <= limits.whole
    starts = range(0, source.frames, BLOCK_FRAMES)
    blocks = [everything] if is_short else [Span(s, min(s + BLOCK_FRAMES, source.frames)) for s in starts]
    if not source.frames:
        return []
    if source.fbank:
        energies = torch.cat([_fit(band_energies(source.fbank(block)), block) for block in blocks])
        sounds, loudness = find_sounds(energies, source.frame_seconds), energies.log().mean(1)
    else:
        loudness = torch.cat([source.features(block)[:, source.loudness_bins].mean(1) for block in blocks])
        sounds = [everything] if loudness.min() < loudness.max() else []
    if is_short:
        return [everything] if sounds else []
    return [piece for s in sounds for piece in cut_at_pauses(loudness, s, limits.piece, source.frame_seconds)]


def _fit(energies: Tensor, span: Span) -> Tensor:
    """Repeat the last frame, where framings differ in how many the end of the audio gives."""
    return energies[torch.arange(span.stop - span.start).clamp(max=len(energies) - 1)]


def source_of_utterance(utterance: Utterance, reader: FeatureSource) -> Source:
    if utterance.features:
        matrix = reader.read(utterance)
        rows = partial(_rows, matrix)
        fbank = rows if isinstance(reader.config, FbankConfig) else None
        bins = slice(1 if isinstance(reader.config, MfccConfig) else None)
        return Source(len(matrix), reader.frame_seconds, rows, fbank, bins, utterance.start, utterance.speed)

    return replace(_source_of_recording(utterance, reader), start=utterance.start, speed=utterance.speed)


def _source_of_recording(utterance: Utterance, reader: FeatureSource) -> Source:
    """Short audio is read at once. Its true length decides, so that a hint cannot change a result."""
    config = reader.audio_config()
    rate, short = config.sample_rate, WHOLE_SECONDS * config.sample_rate
    if utterance.duration is not None and utterance.duration <= WHOLE_SECONDS:
        samples = read_audio(utterance, rate, reader.options)
        if len(samples) <= short:
            return source_of_samples(samples, config)
    # As a segment, audio that cannot be read by seeking is decoded only once.
    segment = replace(utterance, recording=utterance.recording or utterance.id)
    count = count_samples(segment, rate, reader.options)
    if count <= short:
        return source_of_samples(read_audio(segment, rate, reader.options), config)

    def read(first: int, last: int) -> np.ndarray:
        start, end = (utterance.start + utterance.speed * sample / rate for sample in (first, last))
        part = replace(segment, start=start, end=end if last < count else utterance.end)
        return read_audio(part, rate, reader.options)

    return _source_of_audio(count, read, config)


def samples_of_array(audio: np.ndarray | Tensor, rate: int | None, sample_rate: int) -> np.ndarray:
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    array = np.asarray(audio)
    if rate is not None and rate not in SAMPLE_RATES:
        raise UserError(f"sample_rate = {rate} is not believable; give it in Hz, such as 16000")
    if (
        array.dtype.kind not in "if"
        or array.ndim not in (1, 2)
        or (array.ndim == 2 and array.shape[1] > len(array))
    ):
        raise UserError(
            f"audio must be floats or signed integers, shaped [samples] or [samples, channels]; "
            f"got {array.dtype} {list(array.shape)}"
        )
    if array.dtype.kind == "i":
        peak = np.abs(array, dtype=np.float64).max(initial=0)
        if array.itemsize > 2 and 0 < peak < np.iinfo(array.dtype).max >> 15:
            raise UserError(
                f"these {array.dtype} samples reach only {peak:.0f}, so their scale is unclear; "
                "give int16, or floats in -1..1"
            )
        array = np.divide(array, -float(np.iinfo(array.dtype).min), dtype=np.float32)
    return to_mono(array, rate or sample_rate, sample_rate)


def source_of_samples(samples: np.ndarray, config: AudioFeaturesConfig) -> Source:
    source = _source_of_audio(len(samples), lambda first, last: samples[first:last], config)
    return replace(source, samples=samples)


def compute_together(
    sources: Sequence[Source], config: FeaturesConfig, limits: Limits, device: torch.device
) -> list[Source]:
    """The same sources, with the features of the short ones made in one batch on a GPU.

    A CPU would take longer over each than the model does. Any that may be silent are left as they are.
    """
    clips = {
        index: source.samples
        for index, source in enumerate(sources)
        if source.samples is not None
        and source.frames * source.frame_seconds > STEADY_SECONDS
        and source.frames <= limits.whole
    }
    results = list(sources)
    if not clips or isinstance(config, ExternalConfig):
        return results
    lengths = [len(clip) for clip in clips.values()]
    # cuFFT plans for each shape.
    staged = torch.empty(len(clips), round_up(max(lengths), 1), pin_memory=device.type == "cuda")
    for row, clip in zip(staged.numpy(), clips.values(), strict=True):
        row[: len(clip)], row[len(clip) :] = clip, 0
    samples = Padded(staged, torch.tensor(lengths)).to(device)
    features = compute_batch(samples, config)
    fbank = features if isinstance(config, FbankConfig) else compute_batch(samples, _coarse_fbank(config))
    sure = surely_have_sound(Padded(band_energies(fbank.values), fbank.lengths), sources[0].frame_seconds)
    for index, matrix in compress(zip(clips, features.values, strict=True), sure):
        results[index] = replace(sources[index], features=partial(_rows, matrix), has_sound=True)
    return results


def _rows(matrix: Tensor, span: Span) -> Tensor:
    return matrix[span.start : span.stop]


def _coarse_fbank(config: AudioFeaturesConfig) -> FbankConfig:
    return FbankConfig(sample_rate=config.sample_rate, frame_shift_ms=config.frame_shift_ms, bins=16)


def _source_of_audio(
    count: int, read: Callable[[int, int], np.ndarray], config: AudioFeaturesConfig
) -> Source:
    """`read` gives the samples from a first up to a last, of `count`."""
    frames = config.count_frames(count)
    kaldi = _coarse_fbank(config)

    # The caches let an input that stays whole be read once, and usually be turned into features once.
    @lru_cache(maxsize=1)
    def samples(span: Span) -> Tensor:
        last = count if span.stop == frames else min(span.stop * config.hop, count)
        return torch.tensor(read(min(span.start * config.hop, count - 1), last))

    @lru_cache(maxsize=1)
    def features(span: Span) -> Tensor:
        return compute_features(samples(span), config)

    def fbank(span: Span) -> Tensor:
        found = features(span) if isinstance(config, FbankConfig) else compute_features(samples(span), kaldi)
        return found if len(found) else torch.zeros(1, kaldi.bins)

    return Source(frames, config.hop / config.sample_rate, features, fbank)
