"""The routes, and the server that runs them."""

import logging
import socket
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Request, Response, WebSocket
from starlette.requests import ClientDisconnect, HTTPConnection

from asrtool.serving import realtime, uploads
from asrtool.serving.access import HEALTH, Guard
from asrtool.serving.errors import CLIENT_FAULTS, error_response
from asrtool.serving.service import Service

log = logging.getLogger(__name__)

MOST_MESSAGE_BYTES = 21 * 2**20  # OpenAI takes 15 MiB of audio in an event, which base64 makes a third longer


async def _held() -> AsyncIterator[AsyncExitStack]:
    async with AsyncExitStack() as stack:
        yield stack


Held = Annotated[AsyncExitStack, Depends(_held)]


async def _refuse(connection: HTTPConnection, error: Exception) -> Response:
    return error_response(error)


def build_app(service: Service, name: str, api_key: str | None) -> FastAPI:
    """`name` is what the list of models calls the one that is served."""
    app = FastAPI(openapi_url=None)
    app.add_middleware(Guard, api_key=api_key)
    for kind in (*CLIENT_FAULTS, ClientDisconnect, Exception):  # only the last is logged
        app.add_exception_handler(kind, _refuse)
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "asrtool"}

    @app.get(HEALTH)
    async def health() -> dict[str, Any]:
        return {"status": "ok", "requests": service.requests.used, "streams": service.streams.used}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [model]}

    @app.post("/v1/audio/transcriptions")
    async def transcriptions(request: Request, held: Held) -> Response:
        return await uploads.answer(service, request, held, translate=False)

    @app.post("/v1/audio/translations")
    async def translations(request: Request, held: Held) -> Response:
        return await uploads.answer(service, request, held, translate=True)

    @app.websocket("/v1/realtime")
    async def live(socket: WebSocket) -> None:
        await realtime.converse(service, socket)

    return app


def run(service: Service, name: str, listener: socket.socket, api_key: str | None) -> None:
    """Until SIGTERM or Ctrl-C, after which the requests that were accepted are still answered."""
    config = uvicorn.Config(
        build_app(service, name, api_key),
        lifespan="off",
        log_level="warning",
        ws_max_size=MOST_MESSAGE_BYTES,
        ws_per_message_deflate=False,
        ws_ping_timeout=None,  # the answer to a ping waits behind all the audio that was sent before it
    )
    host, port = listener.getsockname()[:2]
    log.info(f"serving {name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1")
    uvicorn.Server(config).run([listener])
