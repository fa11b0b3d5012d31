"""Interpolated modified Kneser-Ney smoothing (Chen and Goodman 1998)."""

import logging
from typing import NamedTuple

import numpy as np

from asrtool.lm.ngrams import NEVER, ROOT, Corpus, Ngrams, Nodes

log = logging.getLogger(__name__)

FIXED_DISCOUNTS = (0.5, 1.0, 1.5)  # for counts of one, two, and more


class _Level(NamedTuple):
    """The distinct n-grams of one length. Contexts and suffixes are places in the level below."""

    contexts: np.ndarray
    words: np.ndarray
    suffixes: np.ndarray
    counts: np.ndarray


def estimate(words: list[str], corpus: Corpus, order: int, never: list[int]) -> Ngrams:
    """Every word gets a probability after every context, seen or not, except those in `never`."""
    levels = _count(corpus, len(words), order)
    possible = np.ones(len(words), bool)
    possible[never] = False
    levels[0].counts[never] = 0
    ngrams, shorter, fixed = Ngrams.empty(words), np.array([1 / possible.sum()]), []
    for length, level in enumerate(levels, 1):
        counts = level.counts
        if length < len(levels):
            # What counts is how many words an n-gram has followed. One that starts a sentence follows none.
            followed = np.bincount(levels[length].suffixes, minlength=len(counts))
            counts = np.where(followed > 0, followed, counts)
        discounts = _discounts(counts)
        if discounts is None and length > 1:  # single tokens are hardly ever rare
            fixed.append(str(length))
        taken = np.array([0, *(discounts or FIXED_DISCOUNTS)])[counts.clip(max=3)]
        totals = np.bincount(level.contexts, counts, len(shorter))
        spared = np.bincount(level.contexts, taken, len(shorter))
        backoffs = np.divide(spared, totals, out=np.ones(len(totals)), where=totals > 0)
        shorter = (counts - taken) / totals[level.contexts] + backoffs[level.contexts] * shorter[
            level.suffixes
        ]

        below = ngrams.level(length - 1).start if length > 1 else ROOT
        if length > 1:
            ngrams.nodes.backoffs[below:] = np.log(backoffs)
        keys = ngrams.key(below + level.contexts, level.words)
        ngrams = ngrams.with_level(Nodes(keys, np.log(shorter), np.zeros(len(keys)), below + level.suffixes))
    ngrams.nodes.log_probs[ngrams.level(1)][never] = NEVER
    if fixed:
        log.info("too few rare n-grams to estimate discounts of order %s; using fixed ones", ", ".join(fixed))
    return ngrams


def _count(corpus: Corpus, size: int, order: int) -> list[_Level]:
    """Fewer than `order` levels when no sentence is that long."""
    ids, starts = corpus
    roots = np.zeros(size, np.int64)
    levels = [_Level(roots, np.arange(size), roots, np.bincount(ids, minlength=size))]
    ending = ids.astype(np.int64)  # the place in its level of the n-gram that ends at each word, or -1
    for _ in range(order - 1):
        before = np.roll(ending, 1)
        before[starts] = -1
        inside = before >= 0
        if not inside.any():
            break
        keys, places, counts = np.unique(
            before[inside] * size + ids[inside], return_inverse=True, return_counts=True
        )
        suffixes = np.empty(len(keys), np.int64)
        suffixes[places] = ending[inside]
        levels.append(_Level(keys // size, keys % size, suffixes, counts))
        ending[:], ending[inside] = -1, places
    return levels


def _discounts(counts: np.ndarray) -> list[float] | None:
    """From the counts of counts. A tiny or regular text gives none that are valid."""
    seen = np.bincount(counts.clip(max=5), minlength=6)  # how many n-grams have each count
    if not seen[1:5].all():
        return None
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    discounts = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return discounts if min(discounts) > 0 else None
