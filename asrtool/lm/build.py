"""From sentences to an n-gram model."""

from collections.abc import Sequence

import numpy as np

from asrtool.data.tokens import Tokenizer
from asrtool.lm.kneser_ney import estimate
from asrtool.lm.ngrams import END, START, UNKNOWN, Corpus, Ngrams
from asrtool.lm.units import token_names

RESERVED = (UNKNOWN, START, END)
WORD_ORDER = 3
GREATEST_DEFAULT_ORDER = 6  # KenLM reads no more, unless it is compiled to


def token_ngrams(sentences: Sequence[str], tokenizer: Tokenizer, order: int | None = None) -> Ngrams:
    """Over all the model's tokens, also those that the text lacks."""
    names = token_names(tokenizer)
    ids = {word: index for index, word in enumerate(dict.fromkeys([*RESERVED, *names]))}
    vocabulary = tokenizer.vocabulary
    tokens, starts = Corpus.of(map(tokenizer.encode, sentences), vocabulary.start, vocabulary.end)
    corpus = Corpus(np.array([ids[name] for name in names], np.int32)[tokens], starts)
    corpus.ids[starts] = ids[START]
    if order is None:  # about as far back as a trigram of words sees
        tokens_a_word = (len(tokens) - 2 * len(starts)) / sum(len(text.split()) for text in sentences)
        order = int(np.clip(round(WORD_ORDER * tokens_a_word), WORD_ORDER, GREATEST_DEFAULT_ORDER))
    never = [ids[START]] if UNKNOWN in names else [ids[START], ids[UNKNOWN]]
    return estimate(list(ids), corpus, order, never)


def word_ngrams(sentences: Sequence[str], order: int | None = None) -> Ngrams:
    words = {word for sentence in sentences for word in sentence.split()}
    ids = {
        word: index for index, word in enumerate([*RESERVED, *sorted(words - {*RESERVED, UNKNOWN.upper()})])
    }
    encoded = ([ids.get(word, ids[UNKNOWN]) for word in sentence.split()] for sentence in sentences)
    return estimate(list(ids), Corpus.of(encoded, ids[START], ids[END]), order or WORD_ORDER, [ids[START]])
