"""Greedy transducer decoding, and transducer prefix scores for beam search. Both loop over labels.

J is the joint network's width.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.search.beam import Hypothesis
from asrtool.search.ctc import IMPOSSIBLE
from asrtool.tensors import Padded, reorder, running_logaddexp
from asrtool.text.tokens import Vocabulary

LOOK_AHEAD = 8  # frames for which the joint network is run at once
UNVISITED = -50.0  # the blank's log-probability at a frame that was pruned


class Transducer(Protocol):
    vocabulary: Vocabulary
    durations: tuple[int, ...]

    def project(self, encoded: Padded) -> Tensor: ...

    def predict(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]: ...

    def joint(self, frames: Tensor, predictions: Tensor) -> Tensor: ...

    def duration_logits(self, frames: Tensor, predictions: Tensor) -> Tensor: ...

    def frames_to_move(self, frames: Tensor, predictions: Tensor) -> Tensor: ...


def greedy_transducer(encoded: Padded, head: Transducer, max_tokens: Tensor) -> list[Hypothesis]:
    """Each round takes every utterance to its next label, or past LOOK_AHEAD blank frames.

    A head that predicts durations says itself how far to move, so it looks at one frame a round.
    """
    frames, blank = head.project(encoded), head.vocabulary.blank
    device = frames.device
    lengths, max_tokens = encoded.lengths.to(device)[:, None], max_tokens.to(device)[:, None]
    now, count, total = (
        torch.zeros_like(lengths),
        torch.zeros_like(lengths),
        torch.zeros(len(frames), device=device),
    )
    prediction, state = head.predict(torch.full_like(now, head.vocabulary.start), None)
    ahead, rounds = torch.arange(1 if head.durations else LOOK_AHEAD, device=device), []
    while (live := (now < lengths) & (count < max_tokens)).any():
        window = reorder(frames, (now + ahead).clamp(max=frames.size(1) - 1))
        best, tokens = head.joint(window, prediction).max(-1)  # [B, LOOK_AHEAD]
        real = live & (now + ahead < lengths)
        tokens = tokens.masked_fill(~real, blank)
        blanks = ((tokens != blank).cumsum(1) == 0).sum(1, keepdim=True)  # before the first label
        token = F.pad(tokens, (0, 1), value=blank).gather(1, blanks)
        emitted = token != blank
        total += best.masked_fill(~real | (ahead > blanks), 0).sum(1)
        moved = head.frames_to_move(window, prediction).maximum(blanks) if head.durations else blanks
        now, count = now + moved, count + emitted
        next_prediction, next_state = head.predict(token, state)
        prediction = torch.where(emitted[..., None], next_prediction, prediction)
        state = torch.where(emitted.view(-1, *[1] * (state.dim() - 1)), next_state, state)
        rounds.append(token)
    rows = zip(
        torch.cat(rounds, 1).tolist(), total.tolist(), (count >= max_tokens)[:, 0].tolist(), strict=True
    )
    return [Hypothesis(tuple(t for t in tokens if t != blank), score, cut) for tokens, score, cut in rows]


class _Lattice:
    """Runs the joint network at chosen frames of each hypothesis, and keeps its outputs."""

    def __init__(self, head: Transducer, frames: Tensor, predictions: Tensor) -> None:
        self.head, self.frames, self.predictions = head, frames, predictions
        self.cell = frames.new_zeros(*predictions.shape[:2], frames.size(1), dtype=torch.long)  # [B, K, T]
        self.blank = torch.zeros_like(self.cell, dtype=torch.float64)  # its log-probability
        self.durations = self.blank.new_zeros(*self.cell.shape, len(head.durations))  # their probabilities
        self.outputs = [torch.full((1, head.vocabulary.size), -math.inf, device=frames.device)]
        self.places = [self.cell.new_zeros(0, 3)]

    def visit(self, wanted: Tensor) -> bool:
        """wanted is [B, K, T]. Says whether there was any."""
        place = wanted.nonzero()
        if not len(place):
            return False
        b, k, t = place.unbind(1)
        inputs = self.frames[b, t], self.predictions[b, k]
        log_probs = self.head.joint(*inputs)
        self.blank[b, k, t] = log_probs[:, self.head.vocabulary.blank].double()
        if self.head.durations:
            self.durations[b, k, t] = self.head.duration_logits(*inputs).softmax(1, dtype=torch.float64)
        self.cell[b, k, t] = sum(map(len, self.outputs)) + torch.arange(len(place), device=place.device)
        self.outputs.append(log_probs)
        self.places.append(place)
        return True


@dataclass(frozen=True)
class _Cells:
    """The joint network's outputs. Hypotheses point into them, so dropping an utterance leaves them alone."""

    log_probs: Tensor  # [cells, V]; row 0 stands for every frame that was not visited


class PrefixState(NamedTuple):
    frames: Tensor  # [B, T, J]
    lengths: Tensor  # [B, 1, 1]
    predictor: Tensor  # [B, K, ...]
    present: Tensor  # [B, K, T]: the log-probability of being at frame t with the prefix emitted
    durations: Tensor  # [B, K, T, durations]: the probability of each
    cell: Tensor  # [B, K, T], rows of `cells`
    cells: _Cells
    log_probs: Tensor  # [B, K, V]


@dataclass(frozen=True)
class TransducerPrefixScorer:
    """Scores a next label summed over the frames at which it could come, and so over alignments.

    The joint network runs only at frames that hold at least exp(-prune) of a prefix's probability.
    With durations, a label moves on by its own, a blank by at least one frame, and past the last is the end.
    """

    head: Transducer
    prune: float = 6

    def start(self, encoded: Padded, beam: int) -> PrefixState:
        frames = self.head.project(encoded)
        if self.head.durations:  # room to land in
            frames = F.pad(frames, (0, 0, 0, max(1, *self.head.durations)))
        token = torch.full((len(frames), beam), self.head.vocabulary.start, device=frames.device)
        arriving = F.pad(
            torch.zeros_like(token).double()[..., None], (0, frames.size(1) - 1), value=-math.inf
        )
        return self._state(frames, encoded.lengths.to(frames.device)[:, None, None], arriving, token, None)

    def score(self, state: PrefixState, shortlist: Tensor | None) -> Tensor:
        return state.log_probs if shortlist is None else state.log_probs.gather(2, shortlist)

    def advance(self, state: PrefixState, parent: Tensor, token: Tensor) -> PrefixState:
        emission = state.cells.log_probs[reorder(state.cell, parent), token[..., None]]
        arriving = reorder(state.present, parent) + emission
        # Relative to the new prefix's own probability, which the search already has.
        arriving -= arriving.logsumexp(2, keepdim=True).clamp(min=IMPOSSIBLE)
        if self.head.durations:
            arriving = _jump(arriving.exp(), reorder(state.durations, parent), self.head.durations).log()
        return self._state(state.frames, state.lengths, arriving, token, reorder(state.predictor, parent))

    def _state(
        self, frames: Tensor, lengths: Tensor, arriving: Tensor, token: Tensor, predictor: Tensor | None
    ) -> PrefixState:
        """Follow the blanks from where the last label arrived, [B, K, T], until little is left of them."""
        prediction, predictor = self.head.predict(token, predictor)
        lattice = _Lattice(self.head, frames, prediction)
        follow = self._follow_jumps if self.head.durations else self._follow_steps
        present, ended = follow(lattice, arriving, lengths)

        cells, (b, k, t) = torch.cat(lattice.outputs), torch.cat(lattice.places).unbind(1)
        sums = cells.new_zeros(token.numel(), cells.size(1))
        sums.index_add_(0, b * token.size(1) + k, (cells[1:] + present[b, k, t, None].float()).exp_())
        log_probs = sums.log_().unflatten(0, token.shape)
        log_probs[..., self.head.vocabulary.end] = ended
        return PrefixState(
            frames, lengths, predictor, present, lattice.durations, lattice.cell, _Cells(cells), log_probs
        )

    def _follow_steps(self, lattice: _Lattice, arriving: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The log-probabilities of being at each frame, [B, K, T], and of ending, [B, K]."""
        real, blank = torch.arange(arriving.size(2), device=arriving.device) < lengths, lattice.blank
        for doubling in range(arriving.size(2)):
            # Unvisited frames pass everything on, so what reaches each frame is an upper bound.
            wanted = real & (lattice.cell == 0) & (running_logaddexp(arriving, blank) - blank > -self.prune)
            if not lattice.visit(wanted & (wanted.cumsum(2) <= LOOK_AHEAD << doubling)):
                break
        blank = blank.masked_fill(lattice.cell == 0, UNVISITED)
        leaving = running_logaddexp(arriving, blank)
        return leaving - blank, leaving.gather(2, lengths.expand(-1, leaving.size(1), 1) - 1)[..., 0]

    def _follow_jumps(self, lattice: _Lattice, arriving: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """The same with durations, which have no closed form: each round takes one more blank."""
        real = torch.arange(arriving.size(2), device=arriving.device) < lengths
        steps = [max(duration, 1) for duration in self.head.durations]
        waiting, passed = arriving.exp(), torch.zeros_like(arriving)
        while (wanted := real & (waiting > math.exp(-self.prune))).any():
            lattice.visit(wanted & (lattice.cell == 0))
            moving = waiting * (lattice.cell > 0)
            passed += moving
            waiting = waiting - moving + _jump(moving * lattice.blank.exp(), lattice.durations, steps)
        ended = waiting.masked_fill(real, 0).sum(2).log()
        # Even when pruning leaves no way to the end, the length limit must be able to force it.
        return (passed + waiting).log(), ended.maximum(UNVISITED * lengths[..., 0])


def _jump(probs: Tensor, shares: Tensor, steps: Sequence[int]) -> Tensor:
    """Move probs [B, K, T] on by each of `steps` frames, in the shares [B, K, T, steps]."""
    moved = torch.zeros_like(probs)
    for step, share in zip(steps, shares.unbind(3), strict=True):
        moved += F.pad(probs * share, (step, -step))
    return moved
