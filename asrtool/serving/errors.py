"""Errors in OpenAI's form."""

from typing import Any

from fastapi.responses import JSONResponse
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from asrtool.audio.limits import TooMuchAudio
from asrtool.audio.samples import NoTemporarySpace
from asrtool.errors import UserError
from asrtool.serving.limits import Refusal

CLIENT_FAULTS = (UserError, ValidationError, HTTPException)
HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}


def describe(error: Exception) -> tuple[int, dict[str, Any]]:
    """The HTTP status, and the error object."""
    status, message, code, param = 400, str(error), None, None
    if isinstance(error, Refusal):
        status, code = error.status, error.code
    elif isinstance(error, TooMuchAudio):
        status, code = 413, "audio_too_long"
    elif isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, ValidationError):
        first = error.errors()[0]
        param = ".".join(map(str, first["loc"])) or None
        message = f"{param}: {first['msg']}" if param else first["msg"]
    elif isinstance(error, NoTemporarySpace):
        status, message = 507, "the server's temporary folder is full"
    elif not isinstance(error, UserError):
        status, message = 500, "the server failed on this request; its log has the cause"
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return status, {"message": message, "type": kind, "param": param, "code": code}


def error_response(error: Exception) -> JSONResponse:
    status, described = describe(error)
    return JSONResponse({"error": described}, status, HEADERS.get(status))
