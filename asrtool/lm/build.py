"""From sentences to an n-gram model's file."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asrtool.errors import UserError
from asrtool.lm.arpa import MARK, open_bytes, write_arpa
from asrtool.lm.kneser_ney import estimate
from asrtool.lm.ngrams import END, START, UNKNOWN, Corpus, Ngrams
from asrtool.lm.units import WORDS, token_names, token_unit
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

RESERVED = (UNKNOWN, START, END)
WORD_ORDER = 3
GREATEST_DEFAULT_ORDER = 6  # KenLM reads no more, unless it is compiled to


def check_output(path: Path) -> None:
    """Forgetting the output's name must not cost the last text, nor forgetting --evaluate an LM."""
    if path.is_dir():
        raise UserError(f"{path}: this is a directory; name the ARPA file to write, such as lm.arpa.gz")
    if path.is_file():
        with open_bytes(path) as file:
            head = file.read(len(MARK))
        if head and head != MARK.encode():
            raise UserError(
                f"{path}: `asrtool lm` did not write this file, and it would be lost; "
                "name a new output last, or add --evaluate to score the text with this one"
            )
    elif path.exists():
        raise UserError(f"{path}: this is not a regular file; name the ARPA file to write")


def write_ngrams(
    sentences: Sequence[str], tokenizer: Tokenizer | None, order: int | None, path: Path
) -> None:
    """Over words, when there is no tokenizer."""
    ngrams = token_ngrams(sentences, tokenizer, order) if tokenizer else word_ngrams(sentences, order)
    write_arpa(ngrams, path, token_unit(tokenizer) if tokenizer else WORDS)
    log.info(
        f"{path}: {ngrams.ends[-1] - 1:,} n-grams up to order {ngrams.order}, of {len(sentences):,} sentences"
    )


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
