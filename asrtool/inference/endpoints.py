"""Cutting live audio into utterances. Where it is cut depends only on the samples, not on how they arrive."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from asrtool.features.vad import STEP_SECONDS, detect_speech
from asrtool.inference.engine import Engine
from asrtool.inference.inputs import as_input, open_sources
from asrtool.inference.segmenting import MARGIN_SECONDS, MAYBE_SPEECH, PAUSE_SECONDS

# The detector judges so many of its steps at a time. It hears some before them, and a few after.
HOP_STEPS, STEPS_BEFORE, STEPS_AFTER = 6, 56, 2
LONGEST_PIECES = 4 / 3  # speech without a pause is cut at this length, since no cut leaves less than a third
LATE_PIECE_SECONDS = (
    2.0  # a model that follows in chunks cannot go back, so its cut is within so much of the end
)


class Speech(NamedTuple):
    """One utterance. Its times are in seconds from the start of the stream."""

    samples: np.ndarray  # [N], with the quiet around it, in which the detector may have missed a word
    start: float
    end: float
    probability: float  # of speech, where that is highest


class Endpointer:
    """Places are counted in samples from the start of the stream. It holds one utterance's audio."""

    def __init__(self, engine: Engine, rate: int, pause_seconds: float | None, in_chunks: bool) -> None:
        """With no `pause_seconds`, all is speech, and it stays whole for as long as a file would."""
        self._engine, self._rate, self._pause_seconds, self._in_chunks = (
            engine,
            rate,
            pause_seconds,
            in_chunks,
        )
        segmenter = engine.segmenter
        frames = segmenter.whole if pause_seconds is None else LONGEST_PIECES * segmenter.piece
        self._frame = engine.reader.frame_seconds * rate
        self._longest = round(frames * self._frame)
        late = min(round(LATE_PIECE_SECONDS / engine.reader.frame_seconds), segmenter.piece)
        self._piece = late if in_chunks else segmenter.piece  # in frames
        # Speech that is too long is cut within so much of its end.
        self._reach = round(LONGEST_PIECES * late * self._frame) if in_chunks else sys.maxsize
        # Of the quiet before speech. A model that decodes whole gets more, which is trimmed as in a file.
        self._lead = round((MARGIN_SECONDS if in_chunks else PAUSE_SECONDS) * rate)
        self._samples = bytearray()  # the latest, as float32; it grows and shrinks without being copied
        self._received = 0
        self._judged = 0  # in steps
        self._taken = 0  # what lies before this belongs to no later utterance
        self._start: int | None = None  # of the speech that has not ended yet
        self._end = 0  # of the latest speech
        self._probability = 0.0  # the highest in the speech that has not ended yet

    @property
    def speaking_since(self) -> float | None:
        return None if self._start is None else self._seconds(self._start)

    def feed(self, samples: np.ndarray) -> Iterator[Speech]:
        """The utterances that end within these samples [N]."""
        self._samples += samples.tobytes()
        self._received += len(samples)
        while self._place(self._judged + self._hop + STEPS_AFTER) <= self._received:
            yield from self._judge_hop()

    def finish(self) -> Iterator[Speech]:
        while self._place(self._judged) < self._received:
            yield from self._judge_hop()
        if self._start is not None:
            yield self._take(self._received)

    def so_far(self) -> Speech | None:
        """The utterance that has not ended yet."""
        return None if self._start is None else self._speech(self._taken, self._received)

    def settled(self, skipped: int) -> Speech | None:
        """The same without its first samples, and without those that might yet go to the next utterance."""
        if self._start is None:
            return None
        stop = min(self._received, self._start + self._longest - self._reach)
        if self._pause_seconds is not None:
            stop = min(stop, self._end + int(self._pause_seconds * self._rate))
        return self._speech(self._taken + skipped, stop)._replace(end=self._seconds(stop))

    @property
    def _hop(self) -> int:
        """The steps to judge next. A model that follows in chunks needs no verdict until speech could end."""
        if not self._in_chunks or self._start is None or self._pause_seconds is None:
            return HOP_STEPS
        earliest = int((self._end / self._rate + self._pause_seconds) / STEP_SECONDS)
        return min(max(earliest - STEPS_AFTER - self._judged, HOP_STEPS), STEPS_BEFORE)

    def _judge_hop(self) -> Iterator[Speech]:
        hop = self._hop
        places = [min(self._place(self._judged + step), self._received) for step in range(hop + 1)]
        for first, last, probability in zip(places, places[1:], self._hear(places), strict=False):
            if probability >= MAYBE_SPEECH and first < last:
                self._probability = (
                    probability if self._start is None else max(self._probability, probability)
                )
                self._start, self._end = first if self._start is None else self._start, last
                if self._end - self._start > self._longest:
                    yield self._take(self._quiet_place(max(self._start, self._end - self._reach)))
            elif self._start is None:
                self._taken = max(self._taken, last - self._lead)
            elif self._pause_seconds is not None and last - self._end >= self._pause_seconds * self._rate:
                yield self._take(last)
        self._judged += hop
        needed = min(self._taken, self._place(max(self._judged - STEPS_BEFORE, 0)))
        del self._samples[: self._offset(needed)]

    def _hear(self, places: list[int]) -> list[float]:
        """The probability of speech in each step of the next hop, which lie between these places."""
        hop = len(places) - 1
        if self._pause_seconds is None:
            return [1.0] * hop
        if not self._engine.options.vad:  # as in a file, all that is not constant counts as speech
            return [float(np.diff(self._read(*places[n : n + 2])).any()) for n in range(hop)]
        before = min(self._judged, STEPS_BEFORE)
        first, last = self._judged - before, self._judged + hop + STEPS_AFTER
        window = torch.from_numpy(self._read(self._place(first), self._place(last)))
        return detect_speech(window, self._rate)[before:].tolist()

    def _quiet_place(self, start: int) -> int:
        """Where the first piece of this speech would end in a file."""
        reader, segmenter = self._engine.reader, self._engine.segmenter
        sources = open_sources(as_input(self._read(start, self._end), "", self._rate, reader), reader)
        cuts = replace(segmenter, vad=False, whole=self._piece, piece=self._piece).cut(sources)
        return start + round(cuts[0].span.stop * self._frame) if cuts else self._end

    def _take(self, stop: int) -> Speech:
        speech = self._speech(self._taken, stop)
        self._taken, self._start = stop, stop if stop < self._end else None
        return speech

    def _speech(self, first: int, stop: int) -> Speech:
        start, end = self._seconds(self._start or 0), self._seconds(min(self._end, stop))
        return Speech(self._read(first, stop), start, end, self._probability)

    def _read(self, first: int, last: int) -> np.ndarray:
        return np.frombuffer(self._samples[self._offset(first) : self._offset(last)], np.float32)

    def _offset(self, place: int) -> int:
        return max(len(self._samples) - np.float32().itemsize * (self._received - place), 0)

    def _place(self, step: int) -> int:
        return round(step * STEP_SECONDS * self._rate)

    def _seconds(self, place: int) -> float:
        return round(place / self._rate, 3)
