"""How far a rate, or a difference between two, can be trusted.

One speaker's errors are not independent, so whole speakers are resampled when they are known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asrtool.scoring.scores import Score

DRAWS = 10_000
DRAWS_AT_ONCE = 250
SEED = 0


@dataclass(frozen=True)
class Interval:
    """A 95% percentile bootstrap interval, in percent."""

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


def rate_interval(score: Score, speakers: Mapping[str, str]) -> Interval | None:
    """None for a single utterance, which says nothing about the spread."""
    if len(score.ids) < 2:
        return None
    return _bootstrap(*_blocks(score.ids, [score], speakers))


def compare(score: Score, baseline: Score, speakers: Mapping[str, str]) -> Comparison | None:
    ids = sorted(set(score.ids) & set(baseline.ids))
    if len(ids) < 2:
        return None
    blocks, by = _blocks(ids, [score, baseline], speakers)
    p_value = _permutation_test(blocks[:, 0, 0] - blocks[:, 1, 0])
    return Comparison(baseline.name, float(_statistic(blocks.sum(0))), _bootstrap(blocks, by), p_value)


def _blocks(
    ids: Sequence[str], scores: Sequence[Score], speakers: Mapping[str, str]
) -> tuple[np.ndarray, str]:
    """Sums for each speaker or utterance: [blocks, systems, (errors, reference tokens)]."""
    by_speaker = len({speakers.get(key) for key in ids}) > 1
    names, block_of = np.unique([speakers[key] for key in ids] if by_speaker else ids, return_inverse=True)
    blocks = np.zeros((len(names), len(scores), 2), np.int64)
    for system, score in enumerate(scores):
        counts_of = dict(zip(score.ids, score.counts, strict=True))
        counts = np.array([counts_of[key] for key in ids])
        np.add.at(blocks[:, system], block_of, np.stack([counts[:, 1:].sum(1), counts[:, 0]], axis=1))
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
    return Interval(float(low), float(high), by, len(blocks))


def _permutation_test(differences: np.ndarray) -> float:
    """How often swapping the two systems in random blocks gives a difference as large, either way.

    Unlike a p-value from the bootstrap, this one holds for a handful of speakers.
    """
    random = np.random.default_rng(SEED)
    sums = np.zeros(DRAWS, np.int64)
    for size, number in zip(*np.unique(np.abs(differences), return_counts=True), strict=True):
        sums += size * (2 * random.binomial(number, 0.5, DRAWS) - number)
    return (1 + int((np.abs(sums) >= abs(differences.sum())).sum())) / (1 + DRAWS)
