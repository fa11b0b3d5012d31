"""The CTC head, and two more for training, over letters and over phones."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.models.head import Head
from asrtool.tensors import Padded, pad
from asrtool.text.pronunciations import Pronunciations, pronounce
from asrtool.text.tokens import Tokenizer, Vocabulary

LETTERS = 127  # classes for code points: enough to keep the letters of any one alphabet apart
UNKNOWN_WORD = 1  # the class after the blank, for a word that the lexicon lacks


class CtcConfig(Config):
    weight: float = Field(default=0.3, gt=0, le=1)  # its share of the loss, when there is another head
    spelling: NonNegativeFloat = 0  # the weight of a further loss, for spelling the transcript in letters


def frames_needed(tokens: Sequence[int]) -> int:
    """CTC takes a frame for each label, and a blank between equal neighbours."""
    return len(tokens) + sum(left == right for left, right in pairwise(tokens))


class CtcHead(Head):
    def __init__(self, encoder_dim: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.blank = vocabulary.blank
        self.classifier = nn.Linear(encoder_dim, vocabulary.size)

    def token_tables(self) -> list[nn.Module]:
        return [self.classifier]

    def forward(self, encoded: Padded) -> Padded:
        """Log-probabilities [B, T, V]."""
        return Padded(self.classifier(encoded.values).log_softmax(-1, dtype=torch.float32), encoded.lengths)

    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]: minus the log-probability of each transcript."""
        log_probs = self(encoded).values.transpose(0, 1)
        return F.ctc_loss(log_probs, targets.values, encoded.lengths, targets.lengths, self.blank, "none")


class SpellingHead(Head):
    """CTC over letters, for training alone. It shows that a rare token has the sounds of common ones."""

    spellings: Tensor  # [V, letters of the longest token], padded with 0, the blank

    def __init__(self, encoder_dim: int) -> None:
        super().__init__()
        self.output = nn.Linear(encoder_dim, LETTERS + 1)

    def learn_spellings(self, tokenizer: Tokenizer) -> None:
        texts = (tokenizer.decode([token]).lower() for token in range(tokenizer.vocabulary.size))
        rows = [[ord(letter) % LETTERS + 1 for letter in text if letter.isalnum()] for text in texts]
        table = pad([torch.tensor(row, dtype=torch.long) for row in rows]).values
        self.register_buffer("spellings", table.to(self.output.weight.device), persistent=False)

    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]. A transcript with more letters than frames counts for nothing here."""
        letters = self.spellings[targets.values]  # [B, U, letters]
        real = (letters > 0) & targets.mask()[..., None]
        log_probs = self.output(encoded.values).log_softmax(-1, dtype=torch.float32).transpose(0, 1)
        counts = real.sum((1, 2)).cpu()
        return F.ctc_loss(log_probs, letters[real], encoded.lengths, counts, 0, "none", zero_infinity=True)


class PhoneHead(Head):
    """CTC over phones, for training alone. It shows which sounds are alike, whatever their spelling."""

    def __init__(
        self, dim: int, tokenizer: Tokenizer, lexicon: Pronunciations, phones: Sequence[str], weight: float
    ) -> None:
        super().__init__()
        self.tokenizer, self.lexicon, self.weight = tokenizer, lexicon, weight
        self.classes = {phone: number for number, phone in enumerate(phones, UNKNOWN_WORD + 1)}
        self.output = nn.Linear(dim, UNKNOWN_WORD + 1 + len(phones))

    def labels(self, tokens: Sequence[int]) -> list[int]:
        words = pronounce(self.tokenizer.decode(tokens), self.lexicon)
        return [self.classes.get(phone, UNKNOWN_WORD) for phones in words for phone in phones or [""]]

    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]. A transcript with more phones than frames counts for nothing here."""
        rows = zip(targets.values.tolist(), targets.lengths.tolist(), strict=True)
        labels = pad([torch.tensor(self.labels(row[:length]), dtype=torch.long) for row, length in rows])
        log_probs = self.output(encoded.values).log_softmax(-1, dtype=torch.float32).transpose(0, 1)
        values = labels.values.to(log_probs.device)
        return F.ctc_loss(log_probs, values, encoded.lengths, labels.lengths, 0, "none", zero_infinity=True)
