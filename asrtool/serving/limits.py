"""How much the server takes on, and how it refuses the rest."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from asrtool.errors import UserError

MOST_CHANNELS = 16
QUEUED_RECORDINGS = 4  # the queue holds as much audio as so many of the longest requests
PATIENCE_SECONDS = 300  # for a whole upload, and for a live stream's next message


@dataclass(frozen=True)
class Limits:
    upload_mb: int = 100
    seconds: int = 3600  # of the audio in one request
    requests: int = 64  # that are being read, are waiting or are being decoded
    streams: int = 32


class Refusal(UserError):
    """A fault of a request that has an HTTP status of its own. Any other `UserError` has 400."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status, self.code = status, code


class Capacity:
    """Something of which the server has only so much. Only the event loop uses it, so it needs no lock."""

    def __init__(self, most: int, unit: str) -> None:
        self.most, self.unit, self.used = most, unit, 0

    @contextmanager
    def take(self, amount: int = 1) -> Iterator[None]:
        if self.used + amount > self.most:
            message = f"the server is at its limit of {self.most} {self.unit}; try again shortly"
            raise Refusal(429, "rate_limit_exceeded", message)
        self.used += amount
        try:
            yield
        finally:
            self.used -= amount
