"""Batches of similar lengths, sized in padded seconds. A plan never opens audio."""

import heapq
from collections.abc import Sequence

import numpy as np

LENGTH_JITTER = 0.1


def _cut(order: list[int], seconds: Sequence[float], batch_seconds: float) -> list[list[int]]:
    batches: list[list[int]] = []
    longest = 0.0
    for index in order:
        longest = max(longest, seconds[index])
        if not batches or longest * (len(batches[-1]) + 1) > batch_seconds:
            batches.append([])
            longest = seconds[index]
        batches[-1].append(index)
    return batches


def sorted_batches(
    seconds: Sequence[float], batch_seconds: float, padded: Sequence[float] = ()
) -> list[list[int]]:
    """Indices in batches, longest first. An utterance longer than a batch is alone in its own."""
    return _cut(np.argsort(-np.asarray(seconds), kind="stable").tolist(), padded or seconds, batch_seconds)


def shuffled_batches(
    seconds: Sequence[float], batch_seconds: float, seed: int, epoch: int, padded: Sequence[float] = ()
) -> list[list[int]]:
    """One epoch's batches: a pure function of its arguments, so resuming needs only a position.

    With each utterance's `padded` seconds, batches that are padded to one length are equally large.
    """
    random = np.random.default_rng([seed, epoch])
    # Sorting by jittered lengths gives an utterance new neighbours each epoch, at little padding.
    jittered = np.asarray(seconds) * random.uniform(1 - LENGTH_JITTER, 1 + LENGTH_JITTER, len(seconds))
    batches = _cut(np.argsort(-jittered, kind="stable").tolist(), padded or seconds, batch_seconds)
    return [batches[index] for index in random.permutation(len(batches))]


def deal(seconds: Sequence[float], shards: int) -> list[list[int]]:
    """Each shard's batches, in their order. The longest batch left goes to the shard that has least."""
    hands: list[list[int]] = [[] for _ in range(shards)]
    loads = [(0.0, shard) for shard in range(shards)]
    for index in sorted(range(len(seconds)), key=lambda index: -seconds[index]):
        load, shard = loads[0]
        hands[shard].append(index)
        heapq.heapreplace(loads, (load + seconds[index], shard))
    return [sorted(hand) for hand in hands]
