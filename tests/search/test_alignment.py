"""Viterbi alignments against trying every path."""

import itertools

import numpy as np
import pytest

from asrtool.search.alignment import align_ctc, align_transducer


def random_scores(seed, *shape):
    return np.log(np.random.default_rng(seed).dirichlet(np.ones(shape[-1]), shape[:-1]))


def runs_of(path):
    """(token, start, stop) of each run of a token that is not the blank."""
    runs = [(token, [t for t, _ in run]) for token, run in itertools.groupby(enumerate(path), lambda x: x[1])]
    return [(token, frames[0], frames[-1] + 1) for token, frames in runs if token]


@pytest.mark.parametrize("tokens", [(), (1,), (1, 2), (1, 1), (2, 1, 1), (1, 1, 1), (1, 2, 1, 2, 1)])
@pytest.mark.parametrize("frames", [1, 3, 6])
def test_ctc_takes_the_best_path_that_spells_the_tokens(tokens, frames):
    scores = random_scores(frames, frames, 3)
    paths = [
        p for p in itertools.product(range(3), repeat=frames) if tuple(r[0] for r in runs_of(p)) == tokens
    ]
    found = align_ctc(scores, tokens, blank=0)
    if not paths:
        assert found is None
        return
    best = max(paths, key=lambda path: scores[range(frames), path].sum())
    assert found.spans == [(a, b, pytest.approx(np.exp(scores[a:b, t].max()))) for t, a, b in runs_of(best)]
    assert found.score == pytest.approx(scores[range(frames), best].sum())


def transducer_paths(blank, label, durations, t=0, u=0):
    """Each path's score, and the frames of its tokens."""
    frames, places = blank.shape
    if t >= frames:
        yield from [(0, [])] * (u == places - 1)
        return
    moves = [(0, max(d, 1), blank[t, u] + s[t, u]) for d, s in durations.items()] or [(0, 1, blank[t, u])]
    if u < places - 1:
        moves += [(1, d, label[t, u] + s[t, u]) for d, s in durations.items()] or [(1, 0, label[t, u])]
    for tokens, step, score in moves:
        for rest, starts in transducer_paths(blank, label, durations, t + step, u + tokens):
            yield score + rest, [t] * tokens + starts


@pytest.mark.parametrize("durations", [(), (0, 1, 2), (1, 3)])
@pytest.mark.parametrize(("frames", "tokens"), [(1, 2), (4, 0), (4, 3), (5, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_a_transducer_takes_the_best_path(durations, frames, tokens, seed):
    blank, label, *rest = np.moveaxis(random_scores(seed, frames, tokens + 1, 2 + len(durations)), 2, 0)
    lattice = blank, label, dict(zip(durations, rest, strict=True))
    found, best = align_transducer(*lattice), max(transducer_paths(*lattice), default=None)
    if best is None:
        assert found is None
        return
    assert [span.start for span in found.spans] == best[1] and found.score == pytest.approx(best[0])
    assert [span.probability for span in found.spans] == pytest.approx(np.exp(label[best[1], range(tokens)]))
