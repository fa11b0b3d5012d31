"""Greedy transducer decoding, and transducer prefix scores for beam search. Both loop over labels.

J is the joint network's width.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.data.tokens import Vocabulary
from asrtool.search.beam import Hypothesis
from asrtool.search.ctc import IMPOSSIBLE
from asrtool.tensors import Padded, inherit, running_logaddexp

LOOK_AHEAD = 8  # frames for which the joint network is run at once
UNVISITED = -50.0  # the blank's log-probability at a frame that was pruned


class Transducer(Protocol):
    vocabulary: Vocabulary
    durations: tuple[int, ...]

    def project(self, encoded: Padded) -> Tensor: ...

    def predict(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]: ...

    def joint(self, frames: Tensor, predictions: Tensor) -> Tensor: ...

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
        window = inherit(frames, (now + ahead).clamp(max=frames.size(1) - 1))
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


@dataclass(frozen=True)
class _Cells:
    """The joint network's outputs. Hypotheses point into them, so dropping an utterance leaves them alone."""

    log_probs: Tensor  # [cells, V]; row 0 stands for every frame that was not visited


class PrefixState(NamedTuple):
    frames: Tensor  # [B, T, J]
    lengths: Tensor  # [B, 1, 1]
    predictor: Tensor  # [B, K, ...]
    present: Tensor  # [B, K, T]: the log-probability of being at frame t with the prefix emitted
    cell: Tensor  # [B, K, T], rows of `cells`
    cells: _Cells
    log_probs: Tensor  # [B, K, V]


@dataclass(frozen=True)
class TransducerPrefixScorer:
    """Scores a next label summed over the frames at which it could come, and so over alignments.

    The joint network runs only at frames that hold at least exp(-prune) of a prefix's probability.
    """

    head: Transducer
    prune: float = 6

    def start(self, encoded: Padded, beam: int) -> PrefixState:
        frames = self.head.project(encoded)
        token = torch.full((len(frames), beam), self.head.vocabulary.start, device=frames.device)
        arriving = F.pad(
            torch.zeros_like(token).double()[..., None], (0, frames.size(1) - 1), value=-math.inf
        )
        return self._visit(frames, encoded.lengths.to(frames.device)[:, None, None], arriving, token, None)

    def score(self, state: PrefixState, shortlist: Tensor | None) -> Tensor:
        return state.log_probs if shortlist is None else state.log_probs.gather(2, shortlist)

    def advance(self, state: PrefixState, parent: Tensor, token: Tensor) -> PrefixState:
        emission = state.cells.log_probs[inherit(state.cell, parent), token[..., None]]
        arriving = inherit(state.present, parent) + emission
        # Relative to the new prefix's own probability, which the search already has.
        arriving -= arriving.logsumexp(2, keepdim=True).clamp(min=IMPOSSIBLE)
        return self._visit(state.frames, state.lengths, arriving, token, inherit(state.predictor, parent))

    def _visit(
        self, frames: Tensor, lengths: Tensor, arriving: Tensor, token: Tensor, predictor: Tensor | None
    ) -> PrefixState:
        """Follow the blanks from where the last label arrived, [B, K, T], until little is left of them."""
        vocabulary, device = self.head.vocabulary, frames.device
        prediction, predictor = self.head.predict(token, predictor)
        real = torch.arange(frames.size(1), device=device) < lengths
        blank, cell = torch.zeros_like(arriving), torch.zeros_like(arriving, dtype=torch.long)
        outputs = [torch.full((1, vocabulary.size), -math.inf, device=device)]
        places = [cell.new_zeros(0, 3)]
        for doubling in range(frames.size(1)):
            # Unvisited frames pass everything on, so what reaches each frame is an upper bound.
            wanted = real & (cell == 0) & (running_logaddexp(arriving, blank) - blank > -self.prune)
            place = (wanted & (wanted.cumsum(2) <= LOOK_AHEAD << doubling)).nonzero()
            if not len(place):
                break
            b, k, t = place.unbind(1)
            log_probs = self.head.joint(frames[b, t], prediction[b, k])
            blank[b, k, t] = log_probs[:, vocabulary.blank].double()
            cell[b, k, t] = sum(map(len, outputs)) + torch.arange(len(place), device=device)
            outputs.append(log_probs)
            places.append(place)

        blank.masked_fill_(cell == 0, UNVISITED)
        leaving = running_logaddexp(arriving, blank)
        present, cells = leaving - blank, torch.cat(outputs)
        b, k, t = torch.cat(places).unbind(1)
        sums = cells.new_zeros(token.numel(), vocabulary.size)
        sums.index_add_(0, b * token.size(1) + k, (cells[1:] + present[b, k, t, None].float()).exp_())
        log_probs = sums.log_().unflatten(0, token.shape)
        log_probs[..., vocabulary.end] = leaving.gather(2, lengths.expand(*token.shape, 1) - 1)[..., 0]
        return PrefixState(frames, lengths, predictor, present, cell, _Cells(cells), log_probs)
