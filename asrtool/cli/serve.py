import signal
import sys
from importlib.util import find_spec
from typing import Annotated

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
from asrtool.serving.limits import Limits

EXTRA = ("fastapi", "python_multipart", "uvicorn", "websockets")


def serve(
    model: ModelDir,
    host: Annotated[str, typer.Option(help="Any address but loopback needs an API key.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
    api_key: Annotated[
        str | None, typer.Option(envvar="ASRTOOL_API_KEY", help="The key that clients must send.")
    ] = None,
    max_upload_mb: Annotated[int, typer.Option(min=1, help="The largest request.")] = Limits.upload_mb,
    max_seconds: Annotated[int, typer.Option(min=1, help="The longest audio in a request.")] = Limits.seconds,
    max_requests: Annotated[int, typer.Option(min=1, help="Requests in the queue.")] = Limits.requests,
    max_streams: Annotated[int, typer.Option(min=0, help="Open live streams.")] = Limits.streams,
    lm: Lm = None,
    no_lm: NoLm = False,
    hotwords: Hotwords = None,
    language: Language = None,
    overrides: DecodeOverrides = None,
    precision: Precision = "auto",
    device: Device = "auto",
    trust_code: TrustCode = False,
) -> None:
    """Serve a model with OpenAI's transcription API, for files and for live audio."""
    if not all(map(find_spec, EXTRA)):
        raise UserError("the server needs more packages; install them with pip install 'asrtool[serve]'")
    # The server takes these signals over, answers the requests that it has, and then passes them on.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit(0))
    from asrtool.serving.access import listen

    with listen(host, port, api_key) as listener:
        from asrtool.inference.recognizer import Recognizer
        from asrtool.serving.app import run
        from asrtool.serving.service import Service

        given = {"lm": choose_lm(lm, no_lm), "hotwords": hotwords, "language": language}
        options = decode_overrides(overrides) | {
            key: value for key, value in given.items() if value is not None
        }
        limits = Limits(max_upload_mb, max_seconds, max_requests, max_streams)
        recognizer = Recognizer.load(model, device, precision, trust_code)
        with Service(recognizer, options, limits) as service:
            run(service, model.name, listener, api_key)
