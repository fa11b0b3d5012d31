"""The likeliest way in which known tokens fall on the frames of one utterance, by Viterbi's algorithm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class TokenSpan(NamedTuple):
    """A token's frames, from `start` up to `stop`."""

    start: int
    stop: int
    probability: float


class BestPath(NamedTuple):
    spans: list[TokenSpan]
    score: float  # its log-probability


def align_ctc(log_probs: np.ndarray, tokens: Sequence[int], blank: int) -> BestPath | None:
    """log_probs [T, V]. None when the frames are too few."""
    states = np.full(2 * len(tokens) + 1, blank)  # blank, token, blank, ...
    states[1::2] = tokens
    emissions = log_probs[:, states]
    # A blank may be skipped only between different tokens.
    skipping = np.where(states != np.pad(states, (2, 0), constant_values=blank)[:-2], 0, -np.inf)
    # best[t, s + 2] is for being in state s after t frames.
    best = np.full((len(emissions) + 1, len(states) + 2), -np.inf)
    best[0, 2] = 0
    for before, after, emission in zip(best, best[1:], emissions, strict=False):
        after[2:] = np.maximum(np.maximum(before[2:], before[1:-1]), before[:-2] + skipping) + emission
    if not best[-1, -2:].max() > -np.inf:
        return None

    state, path = len(states) - 2 + int(best[-1, -2:].argmax()), []
    for before in best[-2::-1]:
        path.append(state)
        ways = [before[state + 2], before[state + 1], before[state] + skipping[state]]
        state -= ways.index(max(ways))
    labels = np.arange(1, len(states), 2)
    starts, stops = np.searchsorted(path[::-1], [labels, labels + 1]).tolist()
    spans = [
        TokenSpan(start, stop, float(np.exp(emissions[start:stop, label].max())))
        for label, start, stop in zip(labels, starts, stops, strict=True)
    ]
    return BestPath(spans, float(best[-1, -2:].max()))


class Move(NamedTuple):
    """A way out of each cell of a transducer's lattice."""

    tokens: int  # 0 or 1
    frames: int
    scores: np.ndarray  # [T, U + 1]


def align_transducer(
    blank: np.ndarray, label: np.ndarray, durations: dict[int, np.ndarray]
) -> BestPath | None:
    """Each array is [T, U + 1]: the log-probability, in a cell, of the blank, the next token or a duration.

    Without `durations`, a blank moves on by one frame and a token by none.
    """
    frames, places = blank.shape
    moves = [Move(0, max(count, 1), blank + scores) for count, scores in durations.items()]
    moves += [Move(1, count, label + scores) for count, scores in durations.items()]
    moves = sorted(moves or [Move(0, 1, blank), Move(1, 0, label)], key=lambda move: move.frames)

    best = np.full((frames + max(move.frames for move in moves), places), -np.inf)
    best[0, 0] = 0
    for t in range(frames):
        for move in moves:
            if move.frames == 0:  # any number of tokens in one frame: a running maximum around a running sum
                total = np.concatenate([[0], move.scores[t, :-1].cumsum(dtype=float)])
                best[t] = total + np.maximum.accumulate(best[t] - total)
            else:
                reached = best[t + move.frames, move.tokens :]
                np.maximum(reached, (best[t] + move.scores[t])[: places - move.tokens], out=reached)
    if not best[frames:, -1].max() > -np.inf:
        return None

    t, u, spans = frames + int(best[frames:, -1].argmax()), places - 1, []
    while u:
        ways = [(t - move.frames, u - move.tokens, move) for move in moves if 0 <= t - move.frames < frames]
        t, u, move = max(ways, key=lambda way: best[way[:2]] + way[2].scores[way[:2]])
        if move.tokens:
            spans.append(TokenSpan(t, min(t + max(move.frames, 1), frames), float(np.exp(label[t, u]))))
    return BestPath(spans[::-1], float(best[frames:, -1].max()))
