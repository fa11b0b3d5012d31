"""A language model as a scorer that does not favour short text."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from asrtool.search.beam import Scorer
from asrtool.tensors import Padded


@dataclass(frozen=True)
class ExcessSurprise:
    """Gives min(0, log p + H), where H is the entropy of the language model's next token.

    Plain log p charges even the right token H on average, so a search would save by leaving words out.
    """

    lm: Scorer

    def start(self, encoded: Padded, beam: int) -> Any:
        return self.lm.start(encoded, beam)

    def score(self, state: Any, shortlist: Tensor | None) -> Tensor:
        log_probs = self.lm.score(state, None)
        expected = log_probs.softmax(2).mul_(log_probs).sum(2, keepdim=True)
        chosen = log_probs if shortlist is None else log_probs.gather(2, shortlist)
        return (chosen - expected).clamp_(max=0)

    def advance(self, state: Any, parent: Tensor, token: Tensor) -> Any:
        return self.lm.advance(state, parent, token)
