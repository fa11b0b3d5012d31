"""A word-level n-gram model, which scores whole sentences."""

import logging
import math
import re
from collections.abc import Iterable, Sequence

import numpy as np

from asrtool.errors import name_some
from asrtool.lm.arpa import UNSEEN
from asrtool.lm.ngrams import END, START, UNKNOWN, Corpus, Ngrams
from asrtool.text.normalize import bare_words, caseless, fold_case
from asrtool.text.scripts import UNSPACED
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

LEAST_ALPHABET = 10
ENOUGH_WORDS_TO_JUDGE = 50
SPECIAL = {START, END, UNKNOWN, UNSEEN}


def letter_log_prob(words: Iterable[str]) -> float:
    """That of guessing one of their letters.

    An unknown word pays it for each of its own, or running words together would raise the score.
    """
    return -math.log(max(len(set("".join(words))), LEAST_ALPHABET))


class WordLm:
    def __init__(self, ngrams: Ngrams, tokenizer: Tokenizer) -> None:
        self.ngrams, self.tokenizer = ngrams, tokenizer
        likeliest_last = np.argsort(ngrams.nodes.log_probs[ngrams.level(1)], kind="stable").tolist()
        self._ids = {caseless(ngrams.words[index]): index for index in likeliest_last}
        self._ids |= {word: index for index, word in enumerate(ngrams.words)}
        self.unseen = self._ids.get(UNSEEN, self._ids[UNKNOWN])  # only a model read from a file has the first
        self._letter_log_prob = letter_log_prob(map(caseless, ngrams.words))
        self._warned = False

    def id_of(self, word: str) -> int:
        """The word as it is written or else in another case; `unseen` if the model has neither."""
        return next(
            (self._ids[form] for form in (word, fold_case(word), caseless(word)) if form in self._ids),
            self.unseen,
        )

    def likeliest(self, count: int) -> dict[str, float]:
        """So many words at most, with their unigram probabilities."""
        words, unigrams = self.ngrams.words, self.ngrams.nodes.log_probs[self.ngrams.level(1)]
        chosen = np.argsort(-unigrams, kind="stable")[:count]
        return {words[index]: math.exp(unigrams[index]) for index in chosen if words[index] not in SPECIAL}

    def split(self, sentence: str) -> list[str]:
        """A word keeps its punctuation only if the model knows it so."""
        return [
            part
            for word in sentence.split()
            for part in ([word] if self.id_of(word) != self.unseen else bare_words(word))
        ]

    def corpus(self, sentences: Sequence[Sequence[str]]) -> Corpus:
        ids = ([self.id_of(word) for word in words] for words in sentences)
        return Corpus.of(ids, self._ids[START], self._ids[END])

    def log_probs(self, sentences: Sequence[str]) -> list[float]:
        """Each sentence's natural log-probability, with its <s> and </s>."""
        if not sentences:
            return []
        split = [self.split(sentence) for sentence in sentences]
        corpus = self.corpus(split)
        log_probs = self.ngrams.score(corpus)
        unknown = [word for words in split for word in words if self.id_of(word) == self.unseen]
        log_probs[corpus.ids == self.unseen] += self._letter_log_prob * np.array(
            [len(word) for word in unknown]
        )
        return np.add.reduceat(log_probs, corpus.starts).tolist()

    def check_language(self, sentences: Iterable[str]) -> None:
        """Warn once if it lacks most of the words that a model has written."""
        spaced = (sentence for sentence in sentences if not re.search(f"[{UNSPACED}]", sentence))
        words = dict.fromkeys(word for sentence in spaced for word in self.split(sentence))
        unknown = [word for word in words if self.id_of(word) == self.unseen]
        if not self._warned and 2 * len(unknown) > len(words) >= ENOUGH_WORDS_TO_JUDGE:
            self._warned = True
            log.warning(
                "the language model lacks most words that the model writes, such as %s; check that it is "
                "for this language",
                name_some(unknown),
            )
