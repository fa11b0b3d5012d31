"""Live audio in, partial and final results out."""

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from asrtool.audio.limits import SAMPLE_RATES
from asrtool.errors import UserError
from asrtool.inference.chunks import obstacle_to_chunks
from asrtool.inference.endpoints import Endpointer, Speech
from asrtool.inference.engine import Engine, Result, cuts_of
from asrtool.inference.inputs import as_floats, as_input
from asrtool.inference.live import LiveUtterance
from asrtool.inference.segmenting import Cut

ENDPOINT_SECONDS = 0.8  # a pause of this length ends an utterance
LONGEST_ENDPOINT_SECONDS = 10
PARTIAL_SECONDS = 0.5  # of new speech, at least, between two partial results
BUSY_SHARE = 0.5  # a partial result waits until the work so far has taken only this share of real time


@dataclass(frozen=True)
class Event:
    """The text of one utterance. It replaces the partial results since the last final one."""

    text: str
    final: bool
    start: float  # in seconds from the start of the stream
    end: float


class Stream:
    """One live recording. `Recognizer.stream` makes it.

    Final results depend only on the samples. A streaming model gives a partial one after each chunk. Any
    other model decodes the utterance from its start for each, as often as the machine has time for that.
    """

    def __init__(
        self,
        engine: Engine,
        sample_rate: int,
        pause_seconds: float | None = ENDPOINT_SECONDS,
        partials: bool = True,
        decode: Callable[[Sequence[Cut]], list[Result]] | None = None,
    ) -> None:
        """`decode` takes the place of the engine's, so that several streams can share their batches."""
        engine.reader.audio_config()  # refuses a model that takes no audio
        if sample_rate not in SAMPLE_RATES:
            raise UserError(f"a sample rate of {sample_rate} is not believable; give it in Hz, such as 16000")
        if pause_seconds is not None and not 0 < pause_seconds <= LONGEST_ENDPOINT_SECONDS:
            raise UserError(f"a pause must be above 0 and at most {LONGEST_ENDPOINT_SECONDS} seconds")
        self._engine, self._rate, self._partials = engine, sample_rate, partials
        self._decode = decode or engine.decode
        self._in_chunks = not obstacle_to_chunks(engine.system, engine.options)
        self._utterance: LiveUtterance | None = None  # the one that a streaming model is following
        self._endpointer = Endpointer(engine, sample_rate, pause_seconds, self._in_chunks)
        self._half_sample = b""
        self._shown = ""  # the partial text that no final result has replaced yet
        self._decoded_until = 0.0
        self._debt = 0.0  # seconds of work that the audio so far has not made time for
        self._finished = False

    @property
    def speaking_since(self) -> float | None:
        """The start of the utterance that has not ended yet."""
        return self._endpointer.speaking_since

    def feed(self, samples: np.ndarray | Tensor | bytes) -> list[Event]:
        """Take any number of mono samples: floats in -1..1, signed integers, or the bytes of 16-bit PCM."""
        if self._finished:
            raise UserError("this stream is finished; start another with `Recognizer.stream`")
        started, floats = time.monotonic(), self._as_mono(samples)
        self._debt = max(self._debt - BUSY_SHARE * len(floats) / self._rate, 0)
        events = self._finals(list(self._endpointer.feed(floats)))  # all are cut, even if one fails
        if self._in_chunks:
            events += self._follow()
        elif self._partials and not self._debt:
            events += self._partial()
        self._debt += time.monotonic() - started
        return events

    def finish(self) -> list[Event]:
        """End the stream, and with it the last utterance."""
        self._finished = True
        return self._finals(self._endpointer.finish())

    def _as_mono(self, samples: np.ndarray | Tensor | bytes) -> np.ndarray:
        """float32 [N]. It is a copy, since sound libraries fill the same buffer again."""
        if isinstance(samples, bytes | bytearray):
            data = self._half_sample + samples
            samples = np.frombuffer(data, "<i2", len(data) // 2)
            self._half_sample = data[samples.nbytes :]
        floats = as_floats(samples)
        if floats.size != len(floats):
            raise UserError(f"a stream takes one channel, not {floats.shape[1]}; open a stream for each")
        if not np.isfinite(floats).all():
            raise UserError("the audio has NaN or infinite samples; check what makes it")
        return floats.astype(np.float32).ravel()

    def _finals(self, utterances: Iterable[Speech]) -> list[Event]:
        events = []
        for speech in utterances:
            text = self._conclude(speech) if self._in_chunks else self._transcribe(speech)
            if text or self._shown:
                events.append(Event(text, True, speech.start, speech.end))
            self._shown = ""
        return events

    def _follow(self) -> list[Event]:
        """Give a streaming model what has come of the open utterance."""
        speech = self._endpointer.settled(self._utterance.heard if self._utterance else 0)
        if speech is None:
            return []
        utterance = self._utterance = self._utterance or LiveUtterance(self._engine, self._rate)
        return (
            self._show(utterance.so_far(), speech)
            if utterance.hear(speech.samples) and self._partials
            else []
        )

    def _conclude(self, speech: Speech) -> str:
        utterance, self._utterance = self._utterance or LiveUtterance(self._engine, self._rate), None
        return utterance.finish(speech)

    def _partial(self) -> list[Event]:
        speech = self._endpointer.so_far()
        if speech is None or speech.end - max(speech.start, self._decoded_until) < PARTIAL_SECONDS:
            return []
        text, self._decoded_until = self._transcribe(speech), speech.end
        return self._show(text, speech)

    def _show(self, text: str, speech: Speech) -> list[Event]:
        if text in ("", self._shown):
            return []
        self._shown = text
        return [Event(text, False, speech.start, speech.end)]

    def _transcribe(self, speech: Speech) -> str:
        engine = self._engine
        segmentations = engine.cut([as_input(speech.samples, "the stream", self._rate, engine.reader)])
        cuts = cuts_of(segmentations)
        heard = dict(zip(cuts, self._decode(cuts), strict=True)) if cuts else {}
        if isinstance(result := engine.join(segmentations[0], heard), UserError):
            raise result
        return result.text
