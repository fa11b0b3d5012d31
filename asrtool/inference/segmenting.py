"""Cutting a source into the pieces that are decoded."""

from dataclasses import dataclass

import torch
from torch import Tensor

from asrtool.data.audio import ReadOptions
from asrtool.features.pauses import Span, band_energies, cut_at_pauses, find_sounds
from asrtool.features.source import FeatureSource
from asrtool.features.spectral import FbankConfig, FeaturesConfig, MfccConfig, compute_features
from asrtool.inference.inputs import Input, Source
from asrtool.inference.transcript import Transcript

PIECE_SECONDS = 20.0
# A cut can cost a word, so audio stays whole up to this multiple of a piece, and up to this length.
WHOLE_RATIO, WHOLE_SECONDS = 2.5, 40.0
BLOCK_FRAMES = 6000  # read at once in the search for pauses
EDGE_FRAMES = 2  # centred windows give up to so many more frames than the audio has steps


@dataclass(frozen=True, eq=False)
class Cut:
    """The audio of one piece."""

    source: Source
    span: Span

    @property
    def frames(self) -> int:
        return self.span.stop - self.span.start

    @property
    def seconds(self) -> float:
        return self.frames * self.source.frame_seconds

    def features(self) -> Tensor:
        return self.source.features(self.span)

    def time(self, seconds: float) -> float:
        """A time in the piece as a time in the recording. It never reaches into the next piece."""
        elapsed = self.span.start * self.source.frame_seconds + min(seconds, self.seconds)
        return round(self.source.start + self.source.speed * elapsed, 3)

    def place(self, transcript: Transcript) -> Transcript:
        """The piece's transcript with the recording's times and channel."""
        return transcript.placed(self.time, self.source.channel)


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


def find_cuts(source: Source, limits: Limits, config: FeaturesConfig) -> list[Cut]:
    """In order. Silence has none. All of the source is read, so its faults show."""
    everything, is_short = Span(0, source.frames), source.frames <= limits.whole
    starts = range(0, source.frames, BLOCK_FRAMES)
    blocks = [everything] if is_short else [Span(s, min(s + BLOCK_FRAMES, source.frames)) for s in starts]
    if not source.frames:
        return []
    if source.samples or isinstance(config, FbankConfig):
        energies = torch.cat([_fit(band_energies(_fbank(source, block, config)), block) for block in blocks])
        sounds, loudness = find_sounds(energies, source.frame_seconds), energies.log().mean(1)
    else:
        loudness = source.features(everything)[:, : 1 if isinstance(config, MfccConfig) else None].mean(1)
        sounds = [everything] if loudness.min() < loudness.max() else []
    if is_short:
        return [Cut(source, everything)] if sounds else []
    spans = (cut_at_pauses(loudness, sound, limits.piece, source.frame_seconds) for sound in sounds)
    return [Cut(source, span) for pieces in spans for span in pieces]


def source_of_utterance(utterance: Input, reader: FeatureSource) -> tuple[Input, ReadOptions]:
    return utterance, reader.options


def _fbank(source: Source, span: Span, config: FeaturesConfig) -> Tensor:
    if isinstance(config, FbankConfig):
        found = source.features(span)
    else:
        coarse = FbankConfig(sample_rate=config.sample_rate, frame_shift_ms=config.frame_shift_ms, bins=16)
        found = compute_features(source.samples(span), coarse)
    return found if len(found) else torch.zeros(1, 16)


def _fit(energies: Tensor, span: Span) -> Tensor:
    """Repeat the last frame, where framings differ in how many the end of the audio gives."""
    return energies[torch.arange(span.stop - span.start).clamp(max=len(energies) - 1)]
