"""The paths that a frame-synchronous search has kept, and the best transcripts among them."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np

NOTHING = -1


class Steps(NamedTuple):
    """One for each hypothesis after each frame. The steps of a search are numbered in the order made."""

    previous: np.ndarray
    token: np.ndarray  # that the step wrote, or NOTHING


class Detours(NamedTuple):
    """Steps that recombination dropped. Each can take the place of the step that beat it."""

    winner: np.ndarray
    previous: np.ndarray
    token: np.ndarray
    changes: np.ndarray  # [detours, parts]: what taking it adds to each part of the score


class Lattice:
    def __init__(self, steps: Sequence[Steps], detours: Sequence[Detours]) -> None:
        """Both are given a frame at a time. The detours are in the order of their winners."""
        self._steps = Steps(*map(np.concatenate, zip(*steps, strict=True)))
        self._detours = Detours(*map(np.concatenate, zip(*detours, strict=True))) if detours else None

    def paths(self, ends: np.ndarray, parts: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """The tokens and the score's parts of each path to the steps in `ends`, best first.

        Each path that is given leads to worse ones, which take one more detour before all of its own.
        """
        order = count()
        # A path waits as its last step before the detours, and the tokens after that.
        waiting: list[tuple[float, int, int, tuple[int, ...], np.ndarray]] = [
            (-total, next(order), step, (), row)
            for total, step, row in zip(parts.sum(1).tolist(), ends.tolist(), parts, strict=True)
        ]
        heapq.heapify(waiting)
        while waiting:
            _, _, last, after, own = heapq.heappop(waiting)
            steps = self._trace(last)
            written = self._steps.token[steps]
            tokens = (*written[written != NOTHING].tolist(), *after)
            yield tokens, own
            if not self._detours:
                continue
            winner, previous, token, changes = self._detours
            firsts, stops = np.searchsorted(winner, [steps, steps + 1])
            done = np.cumsum(written != NOTHING)
            for place in np.flatnonzero(stops > firsts).tolist():
                for row in range(firsts[place], stops[place]):
                    own_token = () if token[row] == NOTHING else (int(token[row]),)
                    changed = own + changes[row]
                    rest = own_token + tokens[done[place] :]
                    heapq.heappush(waiting, (-changed.sum(), next(order), int(previous[row]), rest, changed))

    def tokens(self, step: int) -> tuple[int, ...]:
        """Those of the best path to a step."""
        written = self._steps.token[self._trace(step)]
        return tuple(written[written != NOTHING].tolist())

    def _trace(self, step: int) -> np.ndarray:
        steps, before = [], self._steps.previous.item
        while step != NOTHING:
            steps.append(step)
            step = before(step)
        return np.array(steps[::-1], np.int64)
