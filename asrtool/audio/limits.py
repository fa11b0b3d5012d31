"""Sizes far above real use. Past one, a file is refused before memory is spent on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from asrtool.errors import UserError

MOST_AUDIO_HOURS = 24
SAMPLE_RATES = range(1_000, 768_001)

_most_seconds = ContextVar[float | None]("most_seconds", default=None)


class TooMuchAudio(UserError):
    """The audio is past the limit that `limit_audio` set."""


@contextmanager
def limit_audio(seconds: float) -> Iterator[None]:
    """In this thread, decoding stops at so much audio, or at the samples that it has in 48 kHz stereo."""
    token = _most_seconds.set(seconds)
    try:
        yield
    finally:
        _most_seconds.reset(token)


def check_audio_size(frames: float, rate: int, channels: int = 1) -> None:
    if rate not in SAMPLE_RATES:
        raise UserError(f"a sample rate of {rate} Hz is not believable; the header is damaged")
    if most := _most_seconds.get():
        most /= max(channels / 2, 1) * max(rate / 48_000, 1)
        if frames > most * rate:
            raise TooMuchAudio(f"the audio is longer than the limit of {most:g} seconds; split it")
    if frames > MOST_AUDIO_HOURS * 3600 * rate:
        raise UserError(f"the audio is longer than the limit of {MOST_AUDIO_HOURS} hours; split it")
