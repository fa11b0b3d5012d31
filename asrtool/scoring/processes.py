"""Sharing pure Python work between cores. Forked children read their input in place, which a pool cannot."""

import os
import pickle
from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

T = TypeVar("T")

LEAST_PART = 10_000  # fewer items do not repay a fork


def map_parts(work: Callable[[slice], list[T]], count: int, processes: int) -> list[T]:
    """`work` on consecutive parts of `count` items, joined."""
    parts = max(min(processes, count // LEAST_PART), 1)
    own, *others = (slice(*ends) for ends in pairwise(count * n // parts for n in range(parts + 1)))
    children = [_fork(work, part) for part in others]
    try:
        results = work(own)
    finally:
        answers = [wait() for wait in children]
    for part, answer in zip(others, answers, strict=True):
        # A part that failed is done again here, where its error can be raised.
        results += work(part) if answer is None else pickle.loads(answer)
    return results


def _fork(work: Callable[[slice], list[T]], part: slice) -> Callable[[], bytes | None]:
    """Start the work. The function returned waits for its pickled result, or None."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reading)
            with open(writing, "wb") as pipe:
                pickle.dump(work(part), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writing)

    def wait() -> bytes | None:
        with open(reading, "rb") as pipe:
            answer = pipe.read()
        return None if os.waitpid(child, 0)[1] else answer

    return wait
