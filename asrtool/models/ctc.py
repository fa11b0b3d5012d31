"""The CTC head."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.data.tokens import Vocabulary
from asrtool.tensors import Padded


class CtcConfig(Config):
    weight: float = Field(default=0.3, gt=0, le=1)  # its share of the loss, when there is another head


def frames_needed(tokens: Sequence[int]) -> int:
    """CTC takes a frame for each label, and a blank between equal neighbours."""
    return len(tokens) + sum(left == right for left, right in pairwise(tokens))


class CtcHead(nn.Module):
    def __init__(self, encoder_dim: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.blank = vocabulary.blank
        self.classifier = nn.Linear(encoder_dim, vocabulary.size)

    def forward(self, encoded: Padded) -> Padded:
        """Log-probabilities [B, T, V]."""
        return Padded(self.classifier(encoded.values).log_softmax(-1, dtype=torch.float32), encoded.lengths)

    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]: minus the log-probability of each transcript."""
        log_probs = self(encoded).values.transpose(0, 1)
        return F.ctc_loss(log_probs, targets.values, encoded.lengths, targets.lengths, self.blank, "none")
