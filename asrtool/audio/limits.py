"""Sizes far above real use. Past one, a file is refused before memory is spent on it."""

from asrtool.errors import UserError

MOST_AUDIO_HOURS = 24
SAMPLE_RATES = range(1_000, 768_001)


def check_audio_size(frames: float, rate: int) -> None:
    if rate not in SAMPLE_RATES:
        raise UserError(f"a sample rate of {rate} Hz is not believable; the header is damaged")
    if frames > MOST_AUDIO_HOURS * 3600 * rate:
        raise UserError(f"the audio is longer than the limit of {MOST_AUDIO_HOURS} hours; split it")
