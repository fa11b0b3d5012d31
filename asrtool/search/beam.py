"""Beam search over a weighted sum of scorers, batched over utterances and hypotheses.

All hypotheses grow by one token a step. S is the size of the shortlist, and N of the n-best list.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.tensors import Padded, map_tensors, reorder
from asrtool.text.tokens import Vocabulary

SHORTLIST_RATIO = 1.5  # candidates for each hypothesis, as a multiple of the beam
LEAST_SHORTLIST = 8
# A mean score can always rise, so a hypothesis lives while its sum is within this of the best mean's.
MEAN_MARGIN = 2.0


class Scorer(Protocol):
    """Gives the log-probability of a next token, the end included.

    A state is tensors in nested tuples and lists, each with the utterances on its first axis, so that
    the search can drop those that are finished.
    """

    def start(self, encoded: Padded, beam: int) -> Any: ...

    def score(self, state: Any, shortlist: Tensor | None) -> Tensor:
        """[B, K, S] for the tokens in shortlist [B, K, S], or [B, K, V] without one."""

    def advance(self, state: Any, parent: Tensor, token: Tensor) -> Any:
        """The state in which hypothesis k is parent[b, k] followed by token[b, k]. The old one is spent."""


class Weighted(NamedTuple):
    scorer: Scorer
    weight: float
    candidates: int | None = None  # it scores only so many tokens: those that the scorers before it put first
    stands_in: float = (
        0  # weight that it has only until the shortlists are made, for a scorer that comes later
    )
    headroom: float = 0  # how far it may yet raise a hypothesis's score
    encoded: Padded | None = None  # what it starts from, if that is not the search's own


def shortlist_size(beam: int) -> int:
    return max(int(SHORTLIST_RATIO * beam), LEAST_SHORTLIST)


class Segment(NamedTuple):
    """Encoder frames, from `start` up to `stop`, in which a decoder says that so many tokens are spoken."""

    start: int
    stop: int
    tokens: int


@dataclass(frozen=True)
class Hypothesis:
    tokens: tuple[int, ...]
    score: float
    truncated: bool = False  # it was ended by the length limit
    language: str | None = None  # that the decoder was told
    segments: tuple[Segment, ...] = ()  # in order, if the decoder gives times


class _Beams(NamedTuple):
    """The utterances that are still being searched."""

    place: Tensor  # [B], in the input
    min_tokens: Tensor  # [B]
    max_tokens: Tensor  # [B]
    scores: Tensor  # [B, K]; -inf marks an empty slot
    tokens: Tensor  # [B, K, steps]
    ended_scores: Tensor  # [B, N], best first
    ended_tokens: Tensor  # [B, N, steps], padded with the end token


def beam_search(
    encoded: Padded,
    scorers: Sequence[Weighted],
    vocabulary: Vocabulary,
    min_tokens: Tensor,
    max_tokens: Tensor,
    beam: int,
    nbest: int = 1,
    penalty: float = 0,
    per_token: bool = False,
    text_ids: int | None = None,
) -> list[list[Hypothesis]]:
    """Each utterance's best hypotheses, best first. The limits are [B]; `penalty` is added for each token.

    The scorers of every token come first, and then the others, with ever fewer `candidates`.
    With `per_token`, a finished hypothesis has its mean score for a token and the end, not its sum.
    That mean counts no token from `text_ids` up, such as a timestamp.
    """
    batch, device, end = len(encoded.lengths), encoded.values.device, vocabulary.end
    beams = _Beams(
        torch.arange(batch, device=device),
        min_tokens.to(device),
        max_tokens.to(device),
        F.pad(torch.zeros(batch, 1, device=device), (0, beam - 1), value=-math.inf),
        torch.zeros(batch, beam, 0, dtype=torch.long, device=device),
        torch.full((batch, nbest), -math.inf, device=device),
        torch.zeros(batch, nbest, 0, dtype=torch.long, device=device),
    )
    states = [w.scorer.start(w.encoded or encoded, beam) for w in scorers]
    headroom = sum(w.headroom for w in scorers)
    results: list[list[Hypothesis]] = [[] for _ in range(batch)]
    while True:
        length = beams.tokens.size(2)
        candidates, scores = _next_tokens(scorers, states, vocabulary, beam)
        forbidden = torch.where(
            candidates == end,
            length < beams.min_tokens[:, None, None],
            length >= beams.max_tokens[:, None, None],
        )
        scores = torch.where(candidates == end, scores, scores + penalty).masked_fill(forbidden, -math.inf)
        scores, place = (beams.scores[..., None] + scores).flatten(1).topk(beam)
        parent, token = place // candidates.size(2), candidates.flatten(1).gather(1, place)
        beams = beams._replace(scores=scores, tokens=reorder(beams.tokens, parent))
        counts = (beams.tokens < (text_ids or vocabulary.size)).sum(2) + 1 if per_token else 1
        beams = _extend(beams, token, end, counts)

        if per_token:
            hopes = (beams.scores + MEAN_MARGIN * ~_repeats(beams.tokens)) / counts
            may_win = hopes.amax(1) > beams.ended_scores[:, 0]
            done = ~(may_win | ((beams.scores / counts).amax(1) > beams.ended_scores[:, -1]))
        else:
            # No log-probability raises a score, so without a scorer of bonuses this bound is exact.
            hope = beams.scores.amax(1) + (max(penalty, 0) * (beams.max_tokens - length - 1) + headroom)
            done = ~(hope > beams.ended_scores[:, -1])  # true for NaN too
        if done.any():
            _collect(_take(beams, done), end, results)
            if done.all():
                return results
            beams, states, parent, token = _take((beams, states, parent, token), ~done)
        states = [w.scorer.advance(state, parent, token) for w, state in zip(scorers, states, strict=True)]


def _next_tokens(
    scorers: Sequence[Weighted], states: list[Any], vocabulary: Vocabulary, beam: int
) -> tuple[Tensor, Tensor]:
    """A shortlist of tokens [B, K, S] that ends with the end token, and their weighted scores."""
    leader = scorers[0]
    leading = leader.scorer.score(states[0], None)
    scores = (leader.weight + leader.stands_in) * leading
    later = []
    for weighted, state in zip(scorers[1:], states[1:], strict=True):
        if weighted.candidates:
            later.append((weighted.candidates, weighted, state))
        else:
            scores.add_(weighted.scorer.score(state, None), alpha=weighted.weight)

    ending = scores[..., vocabulary.end, None].clone()
    for special in {vocabulary.blank, vocabulary.start, vocabulary.end}:
        scores[..., special] = -math.inf
    scores, shortlist = scores.topk(min(later[0][0] if later else beam, vocabulary.size))
    scores, shortlist = torch.cat([scores, ending], 2), F.pad(shortlist, (0, 1), value=vocabulary.end)
    for size, weighted, state in later:
        if size < shortlist.size(2) - 1:
            kept = F.pad(scores[..., :-1].topk(size).indices, (0, 1), value=shortlist.size(2) - 1)
            scores, shortlist = scores.gather(2, kept), shortlist.gather(2, kept)
        scores.add_(weighted.scorer.score(state, shortlist), alpha=weighted.weight)
    if leader.stands_in:
        scores.sub_(leading.gather(2, shortlist).nan_to_num_(neginf=0), alpha=leader.stands_in)
    return shortlist, scores


def score_transcripts(scorer: Scorer, encoded: Padded, transcripts: Padded, end: int) -> Tensor:
    """[B]: the sum that a search would get from this scorer for each transcript [B, U] and its end."""
    tokens = F.pad(transcripts.values, (0, 1))
    tokens = tokens.masked_fill(~Padded(tokens, transcripts.lengths).mask(), end)
    state, itself, steps = scorer.start(encoded, 1), torch.zeros_like(tokens[:, :1]), []
    for token in tokens.split(1, dim=1):
        steps.append(scorer.score(state, token[..., None])[:, 0])
        state = scorer.advance(state, itself, token)
    return Padded(torch.cat(steps, 1), transcripts.lengths + 1).zero_padding().sum(1)


def _extend(beams: _Beams, token: Tensor, end: int, divisor: Tensor | int) -> _Beams:
    """Take the step, and move the hypotheses that end from the beam to the n-best list."""
    scores, tokens = beams.scores, torch.cat([beams.tokens, token[..., None]], 2)
    ending = token == end
    contenders = torch.cat([beams.ended_scores, scores.masked_fill(~ending, -math.inf) / divisor], 1)
    ended_scores, place = contenders.topk(beams.ended_scores.size(1))
    ended_tokens = reorder(torch.cat([F.pad(beams.ended_tokens, (0, 1), value=end), tokens], 1), place)
    scores = scores.masked_fill(ending, -math.inf)
    return beams._replace(scores=scores, tokens=tokens, ended_scores=ended_scores, ended_tokens=ended_tokens)


def _repeats(tokens: Tensor) -> Tensor:
    """[B, K]: whether the last two tokens have come together before. A loop's mean would rise for ever."""
    return ((tokens[..., :-2] == tokens[..., -2:-1]) & (tokens[..., 1:-1] == tokens[..., -1:])).any(2)


def _take(state: Any, chosen: Tensor) -> Any:
    rows = chosen.nonzero()[:, 0]
    return map_tensors(lambda tensor: tensor.index_select(0, rows), state)


def _collect(beams: _Beams, end: int, results: list[list[Hypothesis]]) -> None:
    columns = (beams.place, beams.max_tokens, beams.ended_scores, beams.ended_tokens)
    for index, limit, scores, rows in zip(*(column.tolist() for column in columns), strict=True):
        for score, row in zip(scores, rows, strict=True):
            if score > -math.inf:
                tokens = tuple(row[: row.index(end)])
                results[index].append(Hypothesis(tokens, score, truncated=len(tokens) >= limit))
