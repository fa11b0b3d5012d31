"""What the word search reads in place of a lexicon, when it has no language model over words."""

import numpy as np

from asrtool.lm.lexicon import HASH_FACTOR, Prefixes
from asrtool.text.tokens import Tokenizer


class OpenVocabulary:
    """It has `Lexicon`'s methods. Any tokens may follow any, at no cost, and a token has one reading."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, vocabulary = tokenizer, tokenizer.vocabulary
        never = list({vocabulary.start, vocabulary.end} - {vocabulary.blank})
        self.tokens = self.distinct_tokens = np.setdiff1d(np.arange(vocabulary.size), never)
        self.token_log_priors = np.zeros(vocabulary.size)

    def start(self, count: int) -> Prefixes:
        return Prefixes(np.ones(count, np.uint64), *np.zeros((5, count), np.int64))

    def is_redundant(self, prefixes: Prefixes, readings: np.ndarray, unread: np.ndarray) -> np.ndarray:
        return np.zeros_like(unread)

    def read(self, prefixes: Prefixes, rows: np.ndarray, readings: np.ndarray) -> None:
        prefixes.text[rows] = prefixes.text[rows] * np.uint64(HASH_FACTOR) + readings.astype(np.uint64)

    def finish(self, prefixes: Prefixes) -> Prefixes:
        return prefixes

    def estimate(self, prefixes: Prefixes) -> np.ndarray:
        return prefixes.log_prob
