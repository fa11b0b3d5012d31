"""The one thread that runs the model, on the pieces of all requests and streams together."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple

from asrtool.inference.engine import Engine, Result
from asrtool.inference.segmenting import Cut

ROUND_SECONDS = 2.0  # a round is filled up with more pieces of long requests while it takes less than this
# A round waits for the requests that are being read: at most as long as the last one took, within these.
GATHER_SECONDS = (0.25, 2.0)


class Work(NamedTuple):
    engine: Engine
    cut: Cut
    future: Future[Result]


class Batcher:
    """Works in rounds. Each has a piece of every request, so a long request cannot starve a short one."""

    def __init__(self) -> None:
        self._requests: list[deque[Work]] = []
        self._coming: list[float] = []  # when each request that is being read began, in that order
        self._changed = threading.Condition()
        self._closed = False
        self._speed = 0.0  # seconds of audio a second, in the last round
        self._patience = GATHER_SECONDS[0]
        self._thread = threading.Thread(target=self._run, name="batcher")
        self._thread.start()

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """A request is being read, and will be submitted in this block. The next round waits a little for it.

        Otherwise the first of several clients gets a round to itself, and the batches stay small.
        """
        with self._changed:
            self._coming.append(began := time.monotonic())
        try:
            yield
        finally:
            with self._changed:
                self._coming.remove(began)
                self._changed.notify()

    def submit(self, engine: Engine, cuts: Sequence[Cut]) -> list[Future[Result]]:
        """Each cut's result. One that is cancelled in time is not decoded."""
        request = [Work(engine, cut, Future()) for cut in cuts]
        with self._changed:
            self._requests += [deque(request)] if request else []
            self._changed.notify()
        return [work.future for work in request]

    def decode(self, engine: Engine, cuts: Sequence[Cut]) -> list[Result]:
        return [future.result() for future in self.submit(engine, cuts)]

    def close(self) -> None:
        """Waits for the work that has not been cancelled."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        while self._wait():
            self._run_round(self._take_round())

    def _wait(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._requests or self._closed)
            now = ready = time.monotonic()
            # A long file, which is still being read after that time, holds up no later round.
            while self._coming and (left := min(ready, self._coming[-1]) + self._patience - now) > 0:
                self._changed.wait(left)
                now = time.monotonic()
            return bool(self._requests)

    def _take_round(self) -> list[Work]:
        taken: list[Work] = []
        with self._changed:
            while self._requests and _seconds(taken) <= ROUND_SECONDS * self._speed:
                heads = [request.popleft() for request in self._requests]
                taken += [work for work in heads if work.future.set_running_or_notify_cancel()]
                self._requests = list(filter(None, self._requests))
        return taken

    def _run_round(self, works: list[Work]) -> None:
        started = time.perf_counter()
        futures = {work.cut: work.future for work in works}
        for engine in {id(work.engine): work.engine for work in works}.values():
            batches = engine.batches([work.cut for work in works if work.engine is engine])
            for batch in reversed(batches):  # the shortest first
                try:
                    results = engine.decode(batch)
                except Exception as error:  # a fault of our own must not stop the server
                    for cut in batch:
                        futures[cut].set_exception(error)
                else:
                    for cut, result in zip(batch, results, strict=True):
                        futures[cut].set_result(result)
        took, (least, most) = time.perf_counter() - started, GATHER_SECONDS
        self._speed, self._patience = _seconds(works) / took, min(max(took, least), most)


def _seconds(works: Sequence[Work]) -> float:
    return sum(work.engine.padded_seconds(work.cut.seconds) for work in works)
