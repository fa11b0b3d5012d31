"""How well a language model predicts a text. Each sentence's end counts as a token and as a word."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asrtool.lm.neural import NeuralLm
from asrtool.lm.ngrams import UNKNOWN
from asrtool.lm.units import TokenNgrams
from asrtool.lm.words import WordLm
from asrtool.text.tokens import Tokenizer


class Perplexity(NamedTuple):
    log_prob: float
    sentences: int
    words: int
    tokens: int | None = None  # None for a word-level model
    unknown: int = 0  # words that it lacks, which `log_prob` leaves out

    def __str__(self) -> str:
        counts = f"{self.sentences} sentences, {self.words} words"
        if self.tokens is None:
            return (
                f"{self._per(self.words - self.unknown)} a word ({counts}, {self.unknown} unknown left out)"
            )
        counts += f", {self.tokens} tokens"
        return f"{self._per(self.tokens)} a token, {self._per(self.words)} a word ({counts})"

    def _per(self, count: int) -> str:
        with np.errstate(over="ignore"):  # without spaces, a word is a whole sentence
            return f"{np.exp(-self.log_prob / (count + self.sentences)):.5g}"


def perplexity(
    lm: NeuralLm | TokenNgrams | WordLm, sentences: Sequence[str], tokenizer: Tokenizer
) -> Perplexity:
    if isinstance(lm, WordLm):
        return _of_words(lm, sentences)
    tokens, words = list(map(tokenizer.encode, sentences)), " ".join(sentences).split()
    return Perplexity(lm.log_prob(tokens), len(tokens), len(words), sum(map(len, tokens)))


def _of_words(lm: WordLm, sentences: Sequence[str]) -> Perplexity:
    corpus = lm.corpus(list(map(lm.split, sentences)))
    corpus.ids[corpus.ids == lm.unseen] = lm.id_of(UNKNOWN)
    known = corpus.ids != lm.id_of(UNKNOWN)
    words = len(corpus.ids) - 2 * len(sentences)
    return Perplexity(
        lm.ngrams.score(corpus)[known].sum(), len(sentences), words, unknown=int((~known).sum())
    )
