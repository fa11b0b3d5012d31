"""Finding the same audio twice in a corpus, under any file name."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

from asrtool.data.datadir import Utterance

SAMPLE_BYTES = 256
LEAST_OVERLAP = 0.5  # of the shorter segment; neighbours often share a margin


def find_copies(utterances: Sequence[Utterance]) -> list[list[Utterance]]:
    """Groups of two or more utterances that have the same audio, or mostly the same span of it."""
    first_copy = {
        entry: group[0] for group in _equal_files({u.audio or "" for u in utterances}) for entry in group
    }
    sharing = defaultdict(list)
    for u in utterances:
        entry = u.audio or u.features or ""
        sharing[first_copy.get(entry, entry), u.channel, u.track].append(u)
    return [
        run for group in sharing.values() if len(group) > 1 for run in _overlapping(group) if len(run) > 1
    ]


def _equal_files(paths: Iterable[str]) -> list[list[str]]:
    groups = [sorted(paths)]
    # Each test costs more than the last, and only files that are alike so far take it.
    for fingerprint in (os.path.getsize, _middle, _digest):
        groups = [part for group in groups for part in _alike(group, fingerprint)]
    return groups


def _alike(paths: list[str], fingerprint: Callable[[str], Hashable]) -> list[list[str]]:
    parts = defaultdict(list)
    for path in paths:
        with suppress(OSError):  # a command, or a place in an archive
            parts[fingerprint(path)].append(path)
    return [part for part in parts.values() if len(part) > 1]


def _middle(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return os.pread(file.fileno(), SAMPLE_BYTES, os.fstat(file.fileno()).st_size // 2)


def _digest(path: str) -> bytes:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _overlapping(utterances: list[Utterance]) -> Iterator[list[Utterance]]:
    ordered = sorted(utterances, key=lambda u: (u.start, _end(u), u.id))
    run, furthest = [ordered[0]], ordered[0]
    for previous, u in pairwise(ordered):
        furthest = max(furthest, previous, key=_end)
        shared = min(_end(furthest), _end(u)) - u.start
        if shared < LEAST_OVERLAP * min(_end(furthest) - furthest.start, _end(u) - u.start):
            yield run
            run = []
        run.append(u)
    yield run


def _end(utterance: Utterance) -> float:
    return utterance.end or float("inf")
