"""Sizes far above real use. Past one, a file is refused before memory is spent on it."""

MOST_LINE_BYTES = 2**24
MOST_AUDIO_HOURS = 24
MOST_MATRIX_VALUES = 2**30
SAMPLE_RATES = range(1_000, 768_001)
