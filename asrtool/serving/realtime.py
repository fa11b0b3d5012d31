"""The endpoint for live audio, /v1/realtime: a WebSocket with one transcription session."""

import asyncio
import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any
from uuid import uuid4

import soundfile
from fastapi import WebSocket, WebSocketDisconnect
from pydantic import ValidationError

from asrtool.errors import UserError
from asrtool.inference.stream import Event, Stream
from asrtool.serving.errors import describe
from asrtool.serving.limits import PATIENCE_SECONDS, Refusal
from asrtool.serving.realtime_events import (
    CLIENT_EVENT,
    Append,
    AudioInput,
    Clear,
    Commit,
    Identified,
    Update,
)
from asrtool.serving.responses import usage
from asrtool.serving.service import Service
from asrtool.text.scripts import join_words, split_words

ServerEvent = dict[str, Any]

TRANSCRIPTION = "conversation.item.input_audio_transcription"
G711 = {"audio/pcmu": "ULAW", "audio/pcma": "ALAW"}


async def converse(service: Service, socket: WebSocket) -> None:
    """A message is read only when the last has been dealt with, which holds back a hasty client."""
    with service.streams.take(), suppress(WebSocketDisconnect):
        await socket.accept()
        session = await asyncio.wrap_future(service.listeners.submit(Session, service))
        await socket.send_json(session.describe("session.created"))
        while message := await _receive(socket):
            events = session.answer(message)
            # The generator's work is done in a thread, one event at a time.
            while event := await asyncio.wrap_future(service.listeners.submit(next, events, None)):
                await socket.send_json(event)


async def _receive(socket: WebSocket) -> str | bytes | None:
    """None when the client has gone, or has long been idle."""
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            message = await socket.receive()
    except TimeoutError:
        await socket.close(reason=f"no message for {PATIENCE_SECONDS} seconds")
        return None
    if message["type"] == "websocket.disconnect":
        return None
    return message.get("text") or message.get("bytes") or " "


def _new_id(kind: str) -> str:
    return f"{kind}_{uuid4().hex}"


def _event(type: str, **fields: object) -> ServerEvent:
    return {"type": type, "event_id": _new_id("event"), **fields}


def _shared_words(first: str, second: str) -> str:
    pairs = zip(split_words(first), split_words(second), strict=False)
    return join_words(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


@dataclass
class Turn:
    """The audio and text of one item of the conversation."""

    start: float  # in the session's current stream
    id: str = field(default_factory=partial(_new_id, "item"))
    final: str = ""
    partial: str = ""  # the latest, with the final text before it
    sent: str = ""  # in deltas


class Session:
    """Turns the client's events into the server's."""

    def __init__(self, service: Service) -> None:
        self._service, self._id = service, _new_id("sess")
        self._seconds = 0.0  # of all audio so far
        self._previous_id: str | None = None
        self._restart(AudioInput())

    def describe(self, type: str) -> ServerEvent:
        settings = self._settings.model_dump()
        if self._settings.format.type in G711:
            del settings["format"]["rate"]
        session = {"type": "transcription", "object": "realtime.transcription_session", "id": self._id}
        return _event(type, session=session | {"audio": {"input": settings}})

    def answer(self, message: str | bytes) -> Iterator[ServerEvent]:
        """A bad event is answered with an error, and the session goes on."""
        try:
            match CLIENT_EVENT.validate_json(message):
                case Update(session=session):
                    yield from self._update(self._settings.updated(session.audio.input))
                case Append(audio=audio):
                    yield from self._append(audio)
                case Commit():
                    yield from self._commit()
                case Clear():
                    self._restart(self._settings)
                    yield _event("input_audio_buffer.cleared")
        except (UserError, ValidationError) as error:
            cause = Identified()
            with suppress(ValidationError):
                cause = Identified.model_validate_json(message)
            yield _event("error", error=describe(error)[1] | cause.model_dump())

    def _restart(self, settings: AudioInput) -> None:
        """Begin a new stream, without the audio that is left in the old one."""
        engine, detection = self._service.engine(settings.transcription), settings.turn_detection
        self._stream = Stream(
            engine,
            settings.format.sample_rate,
            pause_seconds=detection.silence_duration_ms / 1000 if detection else None,
            partials=settings.transcription.is_live,
            decode=partial(self._service.batcher.decode, engine),
        )
        self._settings, self._stream_start = settings, self._seconds
        self._turn: Turn | None = None

    def _update(self, settings: AudioInput) -> Iterator[ServerEvent]:
        if settings.model_dump() != self._settings.model_dump():
            self._service.engine(settings.transcription)  # refuses bad hints before anything changes
            try:
                yield from self._flush()
            finally:
                self._restart(settings)
        yield self.describe("session.updated")

    def _append(self, audio: bytes) -> Iterator[ServerEvent]:
        format = self._settings.format
        if audio and format.type in G711:
            raw = {"format": "RAW", "subtype": G711[format.type], "samplerate": 8000, "channels": 1}
            audio = soundfile.read(io.BytesIO(audio), dtype="int16", **raw)[0].tobytes()
        self._seconds += len(audio) / 2 / format.sample_rate
        yield from self._follow(self._stream.feed(audio))
        if self._settings.turn_detection:
            yield from self._move_to(self._stream.speaking_since)

    def _commit(self) -> Iterator[ServerEvent]:
        if not self._now:
            raise Refusal(400, "input_audio_buffer_commit_empty", "the buffer is empty; append audio first")
        previous_id = self._previous_id
        try:
            yield from self._flush()
            if self._previous_id == previous_id:  # the client waits for an item, even if nobody spoke
                yield from self._end_turn(Turn(0), self._now)
        finally:
            self._restart(self._settings)

    def _flush(self) -> Iterator[ServerEvent]:
        yield from self._follow(self._stream.finish())
        if self._turn:
            yield from self._end_turn(self._turn, self._now)

    @property
    def _now(self) -> float:
        return self._seconds - self._stream_start

    def _follow(self, results: list[Event]) -> Iterator[ServerEvent]:
        """With turn detection each utterance is a turn. Without it, all of them are one until the commit."""
        for result in results:
            if self._settings.turn_detection:
                yield from self._move_to(result.start)
            turn = self._turn = self._turn or Turn(0)
            text = f"{turn.final} {result.text}".strip()
            if not result.final:
                # A delta cannot be taken back, so it has only the words on which two results agree.
                agreed, turn.partial = _shared_words(turn.partial, text), text
                yield from self._deltas(turn, agreed)
                continue
            turn.final = text
            if self._settings.turn_detection:
                yield from self._end_turn(turn, result.end)
            else:
                yield from self._deltas(turn, text)

    def _move_to(self, start: float | None) -> Iterator[ServerEvent]:
        """Make the open turn the one that began at `start`. One that had no words ends without a result."""
        if self._turn and self._turn.start != start:
            yield from self._end_turn(self._turn, self._now if start is None else start)
        if start is not None and not self._turn:
            self._turn = turn = Turn(start)
            yield _event("input_audio_buffer.speech_started", item_id=turn.id, audio_start_ms=self._ms(start))

    def _end_turn(self, turn: Turn, end: float) -> Iterator[ServerEvent]:
        if turn is self._turn and self._settings.turn_detection:
            yield _event("input_audio_buffer.speech_stopped", item_id=turn.id, audio_end_ms=self._ms(end))
        yield _event("input_audio_buffer.committed", item_id=turn.id, previous_item_id=self._previous_id)
        yield from self._deltas(turn, turn.final)
        fields = {"item_id": turn.id, "content_index": 0, "usage": usage(end - turn.start)}
        yield _event(f"{TRANSCRIPTION}.completed", transcript=turn.final, **fields)
        self._turn, self._previous_id = None, turn.id

    def _deltas(self, turn: Turn, text: str) -> Iterator[ServerEvent]:
        """What `text` has beyond the deltas so far. If it has changed their words, their number counts."""
        if text.startswith(turn.sent):
            delta = text.removeprefix(turn.sent)
        else:
            delta = f" {join_words(split_words(text)[len(split_words(turn.sent)) :])}".rstrip()
        if delta:
            turn.sent += delta
            yield _event(f"{TRANSCRIPTION}.delta", item_id=turn.id, content_index=0, delta=delta)

    def _ms(self, seconds: float) -> int:
        return round(1000 * (self._stream_start + seconds))
