"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998)."""

import logging
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from asrtool.lm.ngrams import NEVER, ROOT, Corpus, Ngrams, Nodes

log = logging.getLogger(__name__)

FIXED_DISCOUNTS = (0.5, 1.0, 1.5)  # for counts of one, two, and more
COUNTED_AT_ONCE = 2**22  # n-grams; sorting takes many times their own memory


class _Level(NamedTuple):
    """The distinct n-grams of one length. Contexts and suffixes are places in the level below."""

    contexts: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray
    counts: np.ndarray


def estimate(words: list[str], corpus: Corpus, order: int, never: list[int]) -> tuple[Ngrams, np.ndarray]:
    """The model, and each of its nodes' count in the text.

    Every word gets a probability after every context, seen or not, except those in `never`.
    """
    levels = _count(corpus, len(words), order)
    levels[0].counts[never] = 0
    seen = np.concatenate([np.zeros(1, np.int32), *(level.counts for level in levels)])
    ngrams, fixed = Ngrams.empty(words), []
    probs = np.array([1 / (len(words) - len(never))], np.float32)
    for length in range(1, len(levels) + 1):
        contexts, last, suffixes, counts = levels.pop(0)
        if levels:
            # What counts is how many words an n-gram has followed. One that starts a sentence follows none.
            followed = np.bincount(levels[0].suffixes, minlength=len(counts))
            counts = np.where(followed > 0, followed, counts)
        discounts = _discounts(counts)
        if discounts is None and length > 1:  # single tokens are hardly ever rare
            fixed.append(str(length))
        probs, backoffs = _interpolate(
            contexts, counts, discounts or FIXED_DISCOUNTS, probs[suffixes], len(probs)
        )

        below = ngrams.level(length - 1).start if length > 1 else ROOT
        if length > 1:
            ngrams.nodes.backoffs[below:] = np.log(backoffs)
        keys, no_backoffs = ngrams.key(below + contexts, last), np.zeros(len(last), np.float32)
        ngrams = ngrams.with_level(Nodes(keys, np.log(probs), no_backoffs, below + suffixes))
    ngrams.nodes.log_probs[ngrams.level(1)][never] = NEVER
    if fixed:
        log.info("too few rare n-grams to estimate discounts of order %s; using fixed ones", ", ".join(fixed))
    return ngrams, seen


def _interpolate(
    contexts: np.ndarray, counts: np.ndarray, discounts: Sequence[float], shorter: np.ndarray, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's probability, given its suffix's; and the back-off weights of the `size` contexts."""
    taken = np.array([0, *discounts], np.float32)[counts.clip(max=3)]
    totals, spared = (np.bincount(contexts, part, size).astype(np.float32) for part in (counts, taken))
    backoffs = np.divide(spared, totals, out=np.ones_like(totals), where=totals > 0)
    return (counts.astype(np.float32) - taken) / totals[contexts] + backoffs[contexts] * shorter, backoffs


def _count(corpus: Corpus, size: int, order: int) -> list[_Level]:
    """Fewer than `order` levels when no sentence is that long."""
    ids, starts = corpus
    roots, counts = np.zeros(size, np.int32), np.bincount(ids, minlength=size).astype(np.int32)
    levels = [_Level(roots, np.arange(size, dtype=np.int32), roots, counts)]
    ending = ids.copy()  # the place in its level of the n-gram that ends at each word, or -1
    for _ in range(order - 1):
        before = np.roll(ending, 1)
        before[starts] = -1
        if before.max() < 0:
            break
        shares = levels[-1].counts.cumsum() // COUNTED_AT_ONCE
        bounds = [0, *(np.flatnonzero(np.diff(shares)) + 1).tolist(), len(shares)]
        parts, counted = [], 0
        for first, stop in pairwise(bounds):
            inside = np.flatnonzero((before >= first) & (before < stop))
            keys = before[inside].astype(np.int64) * size + ids[inside]
            keys, places, seen = np.unique(keys, return_inverse=True, return_counts=True)
            suffixes = np.empty(len(keys), np.int32)
            suffixes[places], ending[inside] = ending[inside], counted + places
            parts.append(np.array([*np.divmod(keys, size), suffixes, seen], np.int32))
            counted += len(keys)
        ending[before < 0] = -1
        levels.append(_Level(*map(np.concatenate, zip(*parts, strict=True))))
    return levels


def _discounts(counts: np.ndarray) -> list[float] | None:
    """From the counts of counts. A tiny or regular text gives none that are valid."""
    seen = np.bincount(counts.clip(max=5), minlength=6)  # how many n-grams have each count
    if not seen[1:5].all():
        return None
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    discounts = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return discounts if min(discounts) > 0 else None
