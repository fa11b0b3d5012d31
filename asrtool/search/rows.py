"""Hypotheses as the rows of flat arrays, in which each utterance has as many as it needs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from asrtool.lm.lexicon import HASH_FACTOR

UTTERANCE_BITS = 16  # of a 64-bit hash


def map_columns(function: Callable[..., np.ndarray], *tables: Any) -> Any:
    """Apply `function` to the matching arrays of nested named tuples."""
    if isinstance(tables[0], np.ndarray):
        return function(*tables)
    return tables[0]._make(map_columns(function, *columns) for columns in zip(*tables, strict=True))


def join_ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in some ranges, end to end: which range each is in, and the number."""
    ranges = np.repeat(np.arange(len(counts)), counts)
    return ranges, np.arange(len(ranges)) + (firsts + counts - counts.cumsum())[ranges]


def greatest_of(utterance: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the greatest value that its utterance has."""
    greatest = np.full(utterance.max(initial=0) + 1, -np.inf)
    np.maximum.at(greatest, utterance, values)
    return greatest[utterance]


def lags_of(utterance: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How far each row is below its utterance's best."""
    return greatest_of(utterance, scores) - scores


def ranks_of(utterance: np.ndarray) -> np.ndarray:
    """Each row's place among its utterance's, for rows in the order of their utterances."""
    return np.arange(len(utterance)) - np.searchsorted(utterance, utterance)


def hash_rows(utterance: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """The utterance has bits of its own, so that no result depends on the batch."""
    key = np.zeros(len(utterance), np.uint64)
    for column in columns:
        key = (key ^ (key >> np.uint64(32)) ^ column.astype(np.uint64)) * np.uint64(HASH_FACTOR)
    return key >> np.uint64(UTTERANCE_BITS) | utterance.astype(np.uint64) << np.uint64(64 - UTTERANCE_BITS)


def first_alike(keys: np.ndarray) -> np.ndarray:
    """For each key, the first place that has it."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.ones(len(keys), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    first = np.empty_like(order)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[starts.cumsum() - 1]
    return first
