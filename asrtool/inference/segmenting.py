"""Cutting sources into the pieces that are decoded, without what holds no speech."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.features.pauses import Span, cut_at_pauses, find_stretches, without_margins
from asrtool.features.spectral import FeaturesConfig, MfccConfig
from asrtool.features.vad import STEP_SECONDS, detect_speech, probe_speech
from asrtool.inference.inputs import Source
from asrtool.inference.transcript import Transcript

PIECE_SECONDS = 20.0
# A cut can cost a word, so audio stays whole up to this multiple of a piece, and up to this length.
WHOLE_RATIO, WHOLE_SECONDS = 2.5, 40.0
WORD_SECONDS = 1.0  # in longer audio, speech between two pauses may overrun a piece by so much
# A pause is left out from the first length, from the second between the turns of two channels, and
# from as little as the third when pieces are short.
PAUSE_SECONDS, TURN_SECONDS, LEAST_PAUSE_SECONDS = 2.0, 1.0, 0.5
MARGIN_SECONDS = 0.5  # of such a pause, kept on each side of the speech
ONE_WORD_SECONDS = 1.5  # a model whose pieces are this short has learnt from single words
# Probabilities of speech. The first is low because under loud music the detector is sure of only some words.
FAINT_SPEECH = 0.05  # a long pause stays below this
MAYBE_SPEECH = 0.3  # a piece that never reaches this is not decoded; a short pause stays below it
SURE_SPEECH = 0.95  # the text of a piece that reaches this is not doubted
BLOCK_FRAMES = 6000  # read at once
ROUNDING_ENERGY = 2**-32  # about that of 16-bit samples' rounding; it keeps logarithms finite
EDGE_FRAMES = 2  # centred windows give up to so many more frames than the audio has steps


@dataclass(frozen=True, eq=False)
class Cut:
    """The audio of one piece."""

    source: Source
    span: Span
    speech: float = 1  # the probability of speech, where that is highest
    language: str | None = None  # its recording's, for a model that must be told one
    shorter: "Cut | None" = None  # with the same start; it is decoded too, and the likelier text is kept

    @property
    def frames(self) -> int:
        return self.span.stop - self.span.start

    @property
    def seconds(self) -> float:
        return self.frames * self.source.frame_seconds

    def features(self) -> Tensor:
        return self.source.features(self.span)

    def as_source(self) -> Source:
        """The piece as a recording of its own."""

        def shifted(read: Callable[[Span], Tensor]) -> Callable[[Span], Tensor]:
            return lambda span: read(Span(self.span.start + span.start, self.span.start + span.stop))

        whole = self.source
        samples = shifted(whole.samples) if whole.samples else None
        return Source(self.frames, whole.frame_seconds, shifted(whole.features), samples, whole.sample_rate)

    def time(self, seconds: float) -> float:
        """A time in the piece as a time in the recording. It never reaches into the next piece."""
        elapsed = self.span.start * self.source.frame_seconds + min(seconds, self.seconds)
        return round(self.source.start + self.source.speed * elapsed, 3)

    def place(self, transcript: Transcript) -> Transcript:
        """The piece's transcript with the recording's times and channel."""
        return transcript.placed(self.time, self.source.channel)


@dataclass(frozen=True)
class Segmenter:
    """Lengths are in frames."""

    features: FeaturesConfig
    vad: bool  # without the detector, all that is not constant counts as speech
    whole: int  # longer audio is cut
    piece: int
    one_word: bool = False  # whether the model has learnt from single words

    @classmethod
    def of(
        cls, features: FeaturesConfig, vad: bool, piece_seconds: float | None, max_frames: int | None
    ) -> Self:
        seconds, frame_seconds = piece_seconds or PIECE_SECONDS, features.frame_shift_ms / 1000
        whole = round(max(seconds, min(WHOLE_RATIO * seconds, WHOLE_SECONDS)) / frame_seconds)
        piece = max(round(seconds / frame_seconds), 1)
        if max_frames:
            whole, piece = min(whole, max_frames), min(piece, max_frames - EDGE_FRAMES)
        return cls(features, vad, whole, piece, seconds <= ONE_WORD_SECONDS)

    def surely_whole(self, sources: Sequence[Source]) -> set[Source]:
        """The short ones that have speech throughout. A quick look at a batch settles most utterances."""
        short = [s for s in sources if self.vad and s.samples and 0 < s.frames <= self.whole]
        clips = [source.samples(Span(0, source.frames)) for source in short if source.samples]
        probes = probe_speech(clips, short[0].sample_rate) if short else []
        pairs = zip(short, probes, strict=True)
        return {source for source, found in pairs if max(found) >= SURE_SPEECH and min(found) >= MAYBE_SPEECH}

    def cut(self, sources: Sequence[Source]) -> list[Cut]:
        """One input's channels, in time order. All of them is read, so that its faults show."""
        pause = PAUSE_SECONDS if len(sources) == 1 else TURN_SECONDS
        cuts = (cut for source in sources if source.frames for cut in self._cut(source, pause))
        return sorted(cuts, key=lambda cut: cut.span.start)

    def _cut(self, source: Source, pause_seconds: float) -> list[Cut]:
        starts = range(0, source.frames, BLOCK_FRAMES)
        blocks = [
            self._hear(source, Span(start, min(start + BLOCK_FRAMES, source.frames))) for start in starts
        ]
        speech, loudness = map(torch.cat, zip(*blocks, strict=True))
        second = 1 / source.frame_seconds
        # A model that has learnt from single words has heard no long pause.
        pause = round(min(pause_seconds * second, max(self.piece / 3, LEAST_PAUSE_SECONDS * second)))
        margin = min(round(MARGIN_SECONDS * second), pause // 2)
        longest = (
            self.whole if source.frames <= self.whole else min(self.piece + WORD_SECONDS * second, self.whole)
        )
        # The probability takes about a second to fall all the way, which a short pause does not last.
        least, spans = MAYBE_SPEECH if pause < round(PAUSE_SECONDS * second) else FAINT_SPEECH, []
        for stretch in find_stretches(speech >= least, pause, margin):
            fits = stretch.stop - stretch.start <= longest
            spans += [stretch] if fits else cut_at_pauses(loudness, stretch, self.piece, source.frame_seconds)
        cuts = (Cut(source, span, float(speech[span.start : span.stop].max())) for span in spans)
        if self.one_word and source.frames > self.whole:
            cuts = (_as_word(cut, without_margins(loudness, cut.span, margin // 2)) for cut in cuts)
        return [cut for cut in cuts if cut.speech >= MAYBE_SPEECH]

    def _hear(self, source: Source, span: Span) -> tuple[Tensor, Tensor]:
        """For each frame, the probability of speech and the loudness on a log scale."""
        frames = span.stop - span.start
        if source.samples is None:
            features = source.features(span)
            changes = F.pad(features.diff(dim=0).any(1), (1, 0))
            loudness = features[:, 0] if isinstance(self.features, MfccConfig) else features.mean(1)
            return changes.float(), loudness
        samples, hop = source.samples(span), round(source.sample_rate * source.frame_seconds)
        hops = F.pad(samples, (0, frames * hop - len(samples))).view(frames, hop)
        # The first follows vowels, and the second, which stresses high frequencies, follows consonants.
        energies = torch.stack([hops.square().mean(1), hops.diff().square().mean(1)])
        speech = (energies[1] > 0).float()
        if self.vad:
            steps = detect_speech(samples, source.sample_rate)
            middles = (torch.arange(frames) + 0.5) * (source.frame_seconds / STEP_SECONDS)
            speech = steps[middles.long().clamp(max=len(steps) - 1)]
        return speech, (energies + ROUNDING_ENERGY).log().mean(0)


def _as_word(cut: Cut, sound: Span) -> Cut:
    """A model of single words is thrown by more or less silence than its training clips had.

    Few clips start with much, so the piece starts with its sound. Both ends are tried.
    """
    return replace(cut, span=Span(sound.start, cut.span.stop), shorter=replace(cut, span=sound))
