"""The endpoints for files: /v1/audio/transcriptions and /v1/audio/translations."""

import asyncio
import json
import math
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from pydantic import ConfigDict
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from asrtool.audio.limits import limit_audio
from asrtool.audio.recordings import decode_bytes
from asrtool.data.audio import split_recording
from asrtool.errors import UserError
from asrtool.inference.engine import Engine, Result, Segmentation
from asrtool.inference.inputs import Waveform
from asrtool.inference.transcript import Transcript
from asrtool.inference.word_times import can_time_words
from asrtool.serving.errors import describe
from asrtool.serving.limits import MOST_CHANNELS, PATIENCE_SECONDS, Refusal
from asrtool.serving.responses import Heard, ResponseFormat, respond
from asrtool.serving.service import Hints, Service

LISTS = ("keywords", "languages", "timestamp_granularities")
MOST_FIELDS, MOST_FIELD_BYTES = 1100, 2**16


class Form(Hints):
    """Other fields, such as `model` and `temperature`, are passed over."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    file: UploadFile
    response_format: ResponseFormat = "json"
    timestamp_granularities: list[Literal["word", "segment"]] = []  # noqa: RUF012
    stream: bool = False

    @property
    def wants_words(self) -> bool:
        return self.response_format == "verbose_json" and "word" in self.timestamp_granularities


async def answer(service: Service, request: Request, held: AsyncExitStack, translate: bool) -> Response:
    """`held` is closed when the response has been sent, or the client has gone."""
    held.enter_context(service.requests.take())
    form = await _read_form(request, service.limits.upload_mb, held)
    return await _unless_dropped(request, _transcribe(service, form, held, translate))


async def _read_form(request: Request, most_mb: int, held: AsyncExitStack) -> Form:
    received = 0

    def check(size: int) -> None:
        if size > most_mb * 2**20:
            message = f"the request is larger than the limit of {most_mb} MB; compress or split the audio"
            raise Refusal(413, "request_too_large", message)

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        check(received)
        return message

    check(int(request.headers.get("content-length", 0)))
    reading = Request(request.scope, receive).form(
        max_files=1, max_fields=MOST_FIELDS, max_part_size=MOST_FIELD_BYTES
    )
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            fields = await held.enter_async_context(reading)
    except TimeoutError:
        raise Refusal(408, "timeout", f"the upload took more than {PATIENCE_SECONDS} seconds") from None
    if not isinstance(fields.get("file"), UploadFile):
        raise UserError("the request has no audio; upload it as the field 'file' of multipart/form-data")
    lists = {name: fields.getlist(name) + fields.getlist(f"{name}[]") for name in LISTS}
    return Form.model_validate({name: value for name, value in fields.items() if value != ""} | lists)


async def _unless_dropped(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """After the body, the only message left is that the client has gone."""
    working, dropped = asyncio.ensure_future(work), asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([working, dropped], return_when=asyncio.FIRST_COMPLETED)
        if not working.done():
            raise ClientDisconnect
        return working.result()
    finally:
        working.cancel()
        dropped.cancel()


async def _transcribe(service: Service, form: Form, held: AsyncExitStack, translate: bool) -> Response:
    if form.stream and form.response_format not in ("json", "text"):
        raise UserError(f"{form.response_format} cannot be streamed; ask for json, or leave out stream")
    if form.wants_words and not can_time_words(service.plain.system.model):
        raise UserError("this model cannot time words; ask for the timestamp granularity 'segment'")
    with service.batcher.expecting():
        engine, found = await asyncio.wrap_future(service.readers.submit(_prepare, service, form, translate))
        held.enter_context(service.queued_audio.take(math.floor(found.seconds)))
        futures = service.batcher.submit(engine, found.cuts)
    for future in futures:
        held.callback(future.cancel)
    if form.stream:
        return StreamingResponse(_events(engine, found, futures), media_type="text/event-stream")
    heard = _join(engine, found, [await _result(future) for future in futures])
    return respond(heard, form.response_format, form.wants_words, translate)


def _prepare(service: Service, form: Form, translate: bool) -> tuple[Engine, Segmentation]:
    """The file's name is not used, and its bytes are decoded with no access to files or the network."""
    engine = service.engine(form, translate, form.wants_words or form.response_format in ("srt", "vtt"))
    with limit_audio(service.limits.seconds):
        recording = decode_bytes(form.file.file.read(), None)
    if recording.channels > MOST_CHANNELS:
        raise UserError(f"the audio has {recording.channels} channels; send at most {MOST_CHANNELS}")
    seconds = recording.frames / recording.rate
    (found,) = engine.cut([Waveform("file", split_recording(recording, service.sample_rate), seconds)])
    if isinstance(found, UserError):
        raise found
    return engine, found


async def _result(future: Future[Result]) -> Transcript:
    if isinstance(result := await asyncio.wrap_future(future), UserError):
        raise result
    return result


def _join(engine: Engine, found: Segmentation, parts: list[Transcript]) -> Heard:
    by_cut = dict(zip(found.cuts, parts, strict=True))
    whole = engine.join(found, by_cut)
    assert isinstance(whole, Transcript)
    return Heard(engine, whole, by_cut)


async def _events(engine: Engine, found: Segmentation, futures: list[Future[Result]]) -> AsyncIterator[str]:
    """Server-sent events: each piece's text as soon as it is known, and then the whole."""

    def event(**fields: object) -> str:
        return f"data: {json.dumps(fields)}\n\n"

    parts, space = [], ""
    try:
        for future in futures:
            parts.append(await _result(future))
            if text := parts[-1].text:
                yield event(type="transcript.text.delta", delta=space + text)
                space = " "
    except UserError as error:
        yield event(error=describe(error)[1])
    else:
        yield event(type="transcript.text.done", text=_join(engine, found, parts).whole.text)
