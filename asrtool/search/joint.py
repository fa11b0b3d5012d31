"""The word searches of separate streams as one batch, for the length of a chunk."""

from collections.abc import Iterator, Sequence

import numpy as np

from asrtool.search.lattice import NOTHING, Detours, Steps
from asrtool.search.rows import map_columns
from asrtool.search.words import WordSearchState
from asrtool.tensors import join_states


def join_searches(states: Sequence[WordSearchState]) -> WordSearchState:
    """Each is of one utterance. The joint lattice starts afresh, with a step for each hypothesis."""
    live = map_columns(lambda *columns: np.concatenate(columns), *(state.hypotheses for state in states))
    count = len(live.step)
    live = live._replace(utterance=_owners(states), step=np.arange(count))
    first = Steps(*np.full((2, count), NOTHING, np.int32))
    return WordSearchState(
        len(states), live, (first,), (), count, join_states([s.predictions for s in states])
    )


def split_searches(joint: WordSearchState, states: Sequence[WordSearchState]) -> Iterator[WordSearchState]:
    """The `states` that were joined, each with what the joint search has done since."""
    owner = _owners(states)  # of each joint step
    first, number = len(owner), np.empty(joint.step_count, np.int32)  # of each in its owner's lattice
    number[:first] = np.concatenate([state.hypotheses.step for state in states])
    for frame in joint.steps[1:]:
        owner = np.concatenate([owner, owner[frame.previous]])
    steps = Steps(*map(np.concatenate, zip(*joint.steps, strict=True)))
    detours = [Detours(*map(np.concatenate, zip(*joint.detours, strict=True)))] if joint.detours else []

    for row, state in enumerate(states):
        new = first + np.flatnonzero(owner[first:] == row)
        number[new] = state.step_count + np.arange(len(new))
        own = [Detours(*(column[owner[d.winner] == row] for column in d)) for d in detours]
        rows = np.flatnonzero(joint.hypotheses.utterance == row)
        live = joint.hypotheses.take(rows)
        yield WordSearchState(
            batch=1,
            hypotheses=live._replace(utterance=np.zeros_like(rows), step=number[live.step]),
            steps=(*state.steps, Steps(number[steps.previous[new]], steps.token[new])),
            detours=(
                *state.detours,
                *(d._replace(winner=number[d.winner], previous=number[d.previous]) for d in own),
            ),
            step_count=state.step_count + len(new),
            predictions=tuple(part[rows] for part in joint.predictions),
        )


def _owners(states: Sequence[WordSearchState]) -> np.ndarray:
    """For each of their hypotheses, which state has it."""
    return np.repeat(np.arange(len(states)), [len(state.hypotheses.step) for state in states])
