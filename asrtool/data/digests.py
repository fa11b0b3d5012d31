"""Knowing an utterance by its sound, whatever its id and wherever its files lie.

A digest is of a few blocks of a file, and nothing is decoded, so a whole corpus takes seconds.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from asrtool.audio.commands import is_command, known_command
from asrtool.audio.recordings import split_offset
from asrtool.data.archives import matrix_span
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError

TRAINED_ON = "training_utterances.txt"  # in a model directory: digests, one a line
BLOCK_BYTES, BYTES_BETWEEN_BLOCKS, FEWEST_BLOCKS, MOST_BLOCKS = 4096, 1 << 17, 4, 256


def audio_digests(utterances: Iterable[Utterance]) -> list[str | None]:
    """Of each one's recording, span, channel and track, but not its speed. None if it has no file."""
    of_recording = cache(_digest_recording)
    return [
        _digest(recording, u.start, u.end, u.channel, u.track)
        if u.audio and (recording := of_recording(u.audio))
        else None
        for u in utterances
    ]


def feature_digests(utterances: Iterable[Utterance]) -> list[str | None]:
    """None for one without stored features that can be read."""
    return [_digest_matrix(u.features) if u.features else None for u in utterances]


def trained_on(model: Path, utterances: Sequence[Utterance]) -> list[str]:
    """The ids of those whose audio or features a model directory records as its training data."""
    record = read_training_record(model)
    digests = zip(utterances, audio_digests(utterances), feature_digests(utterances), strict=True)
    return [u.id for u, audio, features in digests if audio in record or features in record]


def read_training_record(model: Path) -> set[str]:
    path = model / TRAINED_ON
    return set(path.read_text("ascii", "replace").split()) if path.is_file() else set()


def _digest_recording(entry: str) -> str | None:
    path, offset = split_offset(entry)
    try:
        if is_command(entry):
            command = known_command(entry)
            if command is None:
                return None
            return _digest(_digest_file(command.file), [w for w in command.words[1:] if w != command.file])
        if offset is not None:  # its end in the archive is not known
            return _digest_span(path, offset, FEWEST_BLOCKS * BLOCK_BYTES)
        return _digest_file(entry)
    except OSError:
        return None


def _digest_matrix(entry: str) -> str | None:
    ranges = entry.rpartition("[")[2] if entry.endswith("]") else ""
    try:
        return _digest(_digest_span(*matrix_span(entry)), ranges)
    except UserError:
        return None


def _digest_file(path: str) -> str:
    return _digest_span(path, 0, os.path.getsize(path))


def _digest_span(path: str, start: int, size: int) -> str:
    count = min(FEWEST_BLOCKS + size // BYTES_BETWEEN_BLOCKS, MOST_BLOCKS)
    length, digest = min(size, BLOCK_BYTES), hashlib.sha256(str(size).encode())
    with open(path, "rb", buffering=0) as file:
        for block in range(count):
            digest.update(os.pread(file.fileno(), length, start + block * (size - length) // (count - 1)))
    return digest.hexdigest()


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]
