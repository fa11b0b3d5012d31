"""Greedy CTC decoding, and CTC prefix scores for beam search."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.search.beam import Hypothesis
from asrtool.tensors import Padded, reorder, running_logaddexp, zero_padding
from asrtool.text.tokens import Vocabulary

# Frame probabilities are floored here, so that a sum over frames cannot underflow in fp32.
LOG_FLOOR = -60.0
IMPOSSIBLE = -1e30  # stands for -inf where one score is taken from another


def greedy_ctc(log_probs: Padded, blank: int) -> list[Hypothesis]:
    """The best path through log-probabilities [B, T, V], with repeats merged and blanks dropped."""
    mask = log_probs.mask()
    best, path = log_probs.values.max(-1)
    emitted = mask & (path != blank) & (path != F.pad(path, (1, -1), value=blank))
    rows = zip(path.cpu(), emitted.cpu(), zero_padding(best, mask).sum(1).tolist(), strict=True)
    return [Hypothesis(tuple(tokens[chosen].tolist()), score) for tokens, chosen, score in rows]


class PrefixState(NamedTuple):
    """Place t of the T + 1 is the moment before frame t."""

    probs: Tensor  # [B, V, T], zero in the padding
    lengths: Tensor  # [B, 1, 1]
    after_blank: Tensor  # [B, K, T + 1]: the log-probability of the prefix, by paths that end in a blank
    after_any: Tensor  # [B, K, T + 1]: the same by all paths
    last: Tensor  # [B, K], the prefix's last label
    prefix_score: Tensor  # [B, K]: the log-probability of all outputs that begin with the prefix


@dataclass(frozen=True)
class CtcPrefixScorer:
    """Scores a label by the share of the prefix's probability that goes on with it, summed over frames."""

    head: Callable[[Padded], Padded]  # encoder frames -> log-probabilities [B, T, V]
    vocabulary: Vocabulary

    def start(self, encoded: Padded, beam: int) -> PrefixState:
        log_probs = self.head(encoded)
        probs = log_probs.values.transpose(1, 2).clone(memory_format=torch.contiguous_format)
        probs.clamp_(min=LOG_FLOOR).exp_().masked_fill_(~log_probs.mask()[:, None], 0)
        only_blanks = F.pad(_log(probs[:, None, self.vocabulary.blank]).cumsum(2), (1, 0)).expand(
            -1, beam, -1
        )
        lengths = encoded.lengths.to(probs.device)[:, None, None]
        last = torch.full((len(probs), beam), self.vocabulary.blank, device=probs.device)
        return PrefixState(
            probs, lengths, only_blanks, only_blanks, last, probs.new_zeros(last.shape).double()
        )

    def score(self, state: PrefixState, shortlist: Tensor | None) -> Tensor:
        weights, scale = _scaled(state.after_any, state.lengths)  # [B, K, T], [B, K, 1]
        if shortlist is None:
            tokens = torch.arange(state.probs.size(1), device=weights.device)
            sums = weights @ state.probs.transpose(1, 2)
        else:
            tokens = shortlist
            sums = (
                reorder(state.probs, shortlist.flatten(1)).unflatten(1, shortlist.shape[1:])
                * weights[:, :, None]
            ).sum(3)
        before = state.prefix_score[..., None].clamp(min=IMPOSSIBLE)
        scores = sums.log_() + (scale - before).float()

        # The last label can come again only after a blank.
        weights, scale = _scaled(state.after_blank, state.lengths)
        repeat = (weights * reorder(state.probs, state.last)).sum(2, keepdim=True).log() + scale - before
        whole = state.after_any.gather(2, state.lengths.expand(-1, scores.size(1), 1)) - before
        scores = torch.where(tokens == state.last[..., None], repeat.float(), scores)
        return torch.where(tokens == self.vocabulary.end, whole.float(), scores)

    def advance(self, state: PrefixState, parent: Tensor, token: Tensor) -> PrefixState:
        repeats = (token == reorder(state.last, parent))[..., None]
        ready = torch.where(repeats, reorder(state.after_blank, parent), reorder(state.after_any, parent))
        ready = _real_frames(ready, state.lengths)
        label, blank = _log(reorder(state.probs, token)), _log(state.probs[:, None, self.vocabulary.blank])
        after_label = F.pad(running_logaddexp(ready, label), (1, 0), value=-math.inf)
        after_blank = F.pad(running_logaddexp(after_label[..., :-1], blank), (1, 0), value=-math.inf)
        after_any, prefix_score = torch.logaddexp(after_label, after_blank), (ready + label).logsumexp(2)
        return PrefixState(state.probs, state.lengths, after_blank, after_any, token, prefix_score)


def _log(probs: Tensor) -> Tensor:
    return probs.double().log_().clamp_(min=LOG_FLOOR)


def _real_frames(places: Tensor, lengths: Tensor) -> Tensor:
    """[B, K, T + 1] -> [B, K, T]: the place before each frame, and -inf before a padding frame."""
    frames = torch.arange(places.size(2) - 1, device=places.device)
    return places[..., :-1].masked_fill(frames >= lengths, -math.inf)


def _scaled(places: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """Probabilities before each frame, as fp32 shares of their greatest, and that one's logarithm."""
    ready = _real_frames(places, lengths)
    scale = ready.amax(2, keepdim=True).clamp(min=IMPOSSIBLE)
    # On a CPU, exp is ten times as slow as exp2 where the result underflows, as most do here.
    return (ready - scale).float().div_(math.log(2)).exp2_(), scale
