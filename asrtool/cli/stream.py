import json
import signal
import sys
import wave
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from io import BufferedReader
from typing import Annotated, cast

import typer

from asrtool.cli.model_options import (
    DecodeOverrides,
    Device,
    Hotwords,
    Language,
    Lm,
    ModelDir,
    NoLm,
    Precision,
    TrustCode,
    choose_lm,
    decode_overrides,
)
from asrtool.errors import UserError

READ_SECONDS = 0.5  # at most, at a time
CONTAINERS = (b"fLaC", b"OggS", b"ID3", b"NIST", b"FORM", b"\x1a\x45\xdf\xa3")
REMEDY = "pipe in 16-bit mono PCM, as from `ffmpeg -i FILE -f s16le -ac 1 -ar 16000 -`"


def stream(
    model: ModelDir,
    rate: Annotated[int, typer.Option(help="The samples' rate in Hz, unless a WAV header gives it.")] = 16000,
    pause: Annotated[float, typer.Option(help="Seconds without speech that end an utterance.")] = 0.8,
    partials: Annotated[bool, typer.Option(help="Also give the text of an unfinished utterance.")] = True,
    chunk_seconds: Annotated[
        float | None, typer.Option(help="The length of a streaming model's chunks. [default: about 0.64]")
    ] = None,
    lm: Lm = None,
    no_lm: NoLm = False,
    hotwords: Hotwords = None,
    language: Language = None,
    overrides: DecodeOverrides = None,
    precision: Precision = "auto",
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Transcribe live 16-bit mono PCM from standard input.

    Each result is a line of JSON with text, final, start and end.
    """
    if sys.stdin.isatty():
        raise UserError(f"standard input is a terminal; {REMEDY}")
    from asrtool.inference.recognizer import Recognizer
    from asrtool.inference.stream import Event, Stream

    def show(events: list[Event]) -> None:
        for event in events:
            print(json.dumps(asdict(event), ensure_ascii=False), flush=True)

    engine = Recognizer.load(model, device, precision, trust_code).engine(
        overrides=decode_overrides(overrides),
        lm=choose_lm(lm, no_lm),
        hotwords=hotwords,
        language=language,
        chunk_seconds=chunk_seconds,
    )
    source = cast(BufferedReader, sys.stdin.buffer)
    rate = _read_header(source) or rate
    live = Stream(engine, rate, pause, partials)
    with suppress(KeyboardInterrupt):  # Ctrl-C is how a microphone's stream ends
        while data := source.read1(round(2 * READ_SECONDS * rate)):
            with _interrupt_deferred():
                show(live.feed(data))
    show(live.finish())


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect afterwards, so that it cannot lose an utterance that is being decoded."""
    caught: list[int] = []
    before = signal.signal(signal.SIGINT, lambda number, _: caught.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if caught:
        raise KeyboardInterrupt


def _read_header(source: BufferedReader) -> int | None:
    """The rate in a WAV header, which recorders write unless they are told not to."""
    head = source.peek(8)
    if head.startswith(CONTAINERS) or head[4:8] == b"ftyp":
        raise UserError(
            f"standard input is an audio file, not its samples; use `asrtool decode`, or {REMEDY}"
        )
    if not head.startswith(b"RIFF"):
        return None
    with suppress(wave.Error, EOFError), wave.open(source) as header:
        if (header.getnchannels(), header.getsampwidth()) == (1, 2):
            return header.getframerate()
    raise UserError(f"standard input is a WAV file of another kind; {REMEDY}")
