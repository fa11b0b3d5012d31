"""Work on many utterances in threads. Decoders, resamplers and numpy release the interpreter's lock."""

from __future__ import annotations

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice, tee
from typing import TYPE_CHECKING, TypeVar

from asrtool.audio.faults import NoTemporarySpace
from asrtool.errors import UserError, raise_faults

if TYPE_CHECKING:  # scoring needs only `cores`, and starts sooner without this
    from asrtool.data.datadir import Utterance

logger = logging.getLogger(__name__)

S = TypeVar("S")
T = TypeVar("T")

CHUNK = 8


def cores() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    function: Callable[[S], T], items: Iterable[S], workers: int, ahead: int | None = None
) -> Iterator[T]:
    """`map` in threads, at most `ahead` items before the consumer. With no workers, plain `map`."""
    if workers < 1:
        yield from map(function, items)
        return
    pending: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(workers)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (2 * workers if ahead is None else ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def try_each(
    function: Callable[[S], T], items: Iterable[S], workers: int | None = None
) -> Iterator[T | UserError]:
    """Each item's result, or the UserError that it raised, in order."""

    def attempt(item: S) -> T | UserError:
        try:
            return function(item)
        except NoTemporarySpace:
            raise
        except UserError as error:
            return error.with_traceback(None)  # which would hold on to the audio

    remaining = iter(items)
    chunks = iter(lambda: list(islice(remaining, CHUNK)), [])
    workers = cores() if workers is None else workers
    results = ordered_map(lambda chunk: list(map(attempt, chunk)), chunks, workers if workers > 1 else 0)
    return chain.from_iterable(results)


def try_utterances(
    function: Callable[[Utterance], T],
    utterances: Iterable[Utterance],
    faults: list[str],
    workers: int | None = None,
) -> Iterator[tuple[Utterance, T]]:
    """Each utterance with its result, in order. One that raises a UserError goes to `faults` instead."""
    ahead, behind = tee(utterances)
    for result, utterance in zip(try_each(function, ahead, workers), behind, strict=True):
        if isinstance(result, UserError):
            faults.append(f"{utterance.id}: {str(result).removeprefix(f'{utterance.id}: ')}")
        else:
            yield utterance, result


def map_utterances(
    function: Callable[[Utterance], T],
    utterances: Iterable[Utterance],
    skip_bad: bool,
    workers: int | None = None,
) -> Iterator[tuple[Utterance, T]]:
    """`try_utterances`, whose faults are raised together at the end or, with `skip_bad`, logged."""
    faults: list[str] = []
    yield from try_utterances(function, utterances, faults, workers)
    settle_faults(faults, skip_bad)


def settle_faults(faults: list[str], skip_bad: bool) -> None:
    if skip_bad and faults:
        logger.warning("\n  ".join([f"skipped {len(faults)} bad:", *faults]))
        return
    try:
        raise_faults(faults)
    except UserError as error:
        raise UserError(f"{error}\n--skip-bad goes on without what cannot be read") from None
