"""How far a rate, or a difference between two, can be trusted.

One speaker's errors are not independent, so whole speakers are resampled when they are known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from asrtool.scoring.scores import ScoredSystem

DRAWS = 10_000
DRAWS_AT_ONCE = 250
SEED = 0
# The 97.5th percentile of Student's t for so many blocks.
STUDENT = {2: 12.706, 3: 4.303, 4: 3.182, 5: 2.776, 6: 2.571, 7: 2.447, 8: 2.365, 9: 2.306}


@dataclass(frozen=True)
class Interval:
    """A 95% bootstrap interval, in percent."""

    low: float
    high: float
    by: str  # "speaker" or "utterance"
    blocks: int  # how many of them there are


@dataclass(frozen=True)
class Comparison:
    baseline: str
    difference: float  # this system's rate less the baseline's, on the utterances that both have
    interval: Interval
    p_value: float
    p_floor: float  # the least p that the test can give, with so many blocks and draws


def rate_interval(system: ScoredSystem, speakers: Mapping[str, str]) -> Interval | None:
    """None for a single utterance, which says nothing about the spread."""
    if len(system.ids) < 2:
        return None
    interval = _bootstrap(*_blocks(system.ids, [system], speakers))
    return replace(interval, low=max(interval.low, 0.0))


def compare(system: ScoredSystem, baseline: ScoredSystem, speakers: Mapping[str, str]) -> Comparison | None:
    ids = sorted(set(system.ids) & set(baseline.ids))
    if len(ids) < 2:
        return None
    blocks, by = _blocks(ids, [system, baseline], speakers)
    p_value, p_floor = _permutation_test(blocks[:, 0, 0] - blocks[:, 1, 0])
    difference = float(_statistic(blocks.sum(0)))
    return Comparison(baseline.name, difference, _bootstrap(blocks, by), p_value, p_floor)


def _blocks(
    ids: Sequence[str], systems: Sequence[ScoredSystem], speakers: Mapping[str, str]
) -> tuple[np.ndarray, str]:
    """Sums for each speaker or utterance: [blocks, systems, (errors, reference tokens)]."""
    by_speaker = len({speakers.get(key) for key in ids}) > 1
    names, block_of = np.unique([speakers[key] for key in ids] if by_speaker else ids, return_inverse=True)
    blocks = np.zeros((len(names), len(systems), 2), np.int64)
    for index, system in enumerate(systems):
        counts_of = dict(zip(system.ids, system.counts, strict=True))
        counts = np.array([counts_of[key] for key in ids])
        np.add.at(blocks[:, index], block_of, np.stack([counts[:, 1:].sum(1), counts[:, 0]], axis=1))
    return blocks, "speaker" if by_speaker else "utterance"


def _statistic(sums: np.ndarray) -> np.ndarray:
    """[..., systems, 2] -> [...]: the first system's rate, less the second's if there is one."""
    rates = 100 * sums[..., 0] / np.maximum(sums[..., 1], 1)
    return rates[..., 0] - rates[..., 1:].sum(-1)


def _bootstrap(blocks: np.ndarray, by: str) -> Interval:
    # Blocks with equal sums are interchangeable, so a draw need only say how many of each kind it holds.
    kinds, numbers = np.unique(blocks, axis=0, return_counts=True)
    random = np.random.default_rng(SEED)
    values = []
    for _ in range(DRAWS // DRAWS_AT_ONCE):
        drawn = random.multinomial(len(blocks), numbers / len(blocks), DRAWS_AT_ONCE)  # [draws, kinds]
        values.append(_statistic(np.tensordot(drawn, kinds, 1)))
    low, high = np.percentile(values, [2.5, 97.5])
    if (count := len(blocks)) in STUDENT:
        # A few blocks understate their own spread, which Student's interval allows for.
        margin = STUDENT[count] * np.std(values) * np.sqrt(count / (count - 1))
        low, high = _statistic(blocks.sum(0)) + np.array([-margin, margin])
    return Interval(float(low), float(high), by, len(blocks))


def _permutation_test(differences: np.ndarray) -> tuple[float, float]:
    """How often swapping the two systems in some blocks gives a difference as large, and the floor of that.

    Unlike a p-value from the bootstrap, this one holds for a handful of speakers.
    """
    observed = abs(differences.sum())
    if 2 ** len(differences) <= DRAWS:
        sums = np.array(list(product([-1, 1], repeat=len(differences)))) @ differences
        return float(np.mean(np.abs(sums) >= observed)), 2 / len(sums)  # swapping none or all always does
    random = np.random.default_rng(SEED)
    sums = np.zeros(DRAWS, np.int64)
    for size, number in zip(*np.unique(np.abs(differences), return_counts=True), strict=True):
        sums += size * (2 * random.binomial(number, 0.5, DRAWS) - number)
    return (1 + int((np.abs(sums) >= observed).sum())) / (1 + DRAWS), 1 / (1 + DRAWS)
