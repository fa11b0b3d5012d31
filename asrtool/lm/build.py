"""From text to an n-gram model's file."""

import logging
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt

from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.lm.arpa import write_arpa
from asrtool.lm.kneser_ney import estimate
from asrtool.lm.ngrams import END, START, UNKNOWN, Corpus, Ngrams
from asrtool.lm.pruning import prune
from asrtool.lm.text import read_sentences
from asrtool.lm.units import WORDS, TokenNgrams, token_names, token_unit
from asrtool.lm.words import WordLm
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

RESERVED = (UNKNOWN, START, END)
WORD_ORDER = 3
GREATEST_DEFAULT_ORDER = 6  # KenLM reads no more, unless it is compiled to


class NgramConfig(Config):
    words: bool = False  # over words, not over the model's tokens
    order: int | None = Field(default=None, ge=1, le=20)  # by default from 3 for words to 6 for letters
    min_counts: tuple[PositiveInt, ...] = Field(default=(1,), min_length=1)  # by length; the last repeats
    prune: NonNegativeFloat = 0  # drop an n-gram if that raises the perplexity by less than this share


def build_ngrams(texts: Sequence[Path], tokenizer: Tokenizer, config: NgramConfig, out: Path) -> None:
    """From text files and data directories to an ARPA file."""
    write_ngrams(read_sentences(texts, tokenizer, words=config.words), tokenizer, config, out)


def write_ngrams(
    sentences: Sequence[str], tokenizer: Tokenizer, config: NgramConfig, out: Path
) -> TokenNgrams | WordLm:
    try:
        ngrams = (
            word_ngrams(sentences, config) if config.words else token_ngrams(sentences, tokenizer, config)
        )
    except MemoryError:
        raise UserError(
            f"out of memory while counting the n-grams of {len(sentences):,} sentences; "
            "lower the order, give less text, or use a machine with more memory"
        ) from None
    write_arpa(ngrams, out, WORDS if config.words else token_unit(tokenizer))
    counted = f"{ngrams.ends[-1] - 1:,} n-grams up to order {ngrams.order}"
    log.info(f"{out.name}: {counted}, of {len(sentences):,} sentences")
    return WordLm(ngrams, tokenizer) if config.words else TokenNgrams.of(ngrams, tokenizer)


def token_ngrams(sentences: Sequence[str], tokenizer: Tokenizer, config: NgramConfig) -> Ngrams:
    """Over all the model's tokens, also those that the text lacks."""
    names = token_names(tokenizer)
    ids = {word: index for index, word in enumerate(dict.fromkeys([*RESERVED, *names]))}
    vocabulary = tokenizer.vocabulary
    tokens, starts = Corpus.of(map(tokenizer.encode, sentences), vocabulary.start, vocabulary.end)
    tokens = np.array([ids[name] for name in names], np.int32)[tokens]
    tokens[starts] = ids[START]
    # By default it sees about as far back as a trigram of words.
    tokens_a_word = (len(tokens) - 2 * len(starts)) / sum(len(text.split()) for text in sentences)
    order = int(np.clip(round(WORD_ORDER * tokens_a_word), WORD_ORDER, GREATEST_DEFAULT_ORDER))
    never = [ids[START]] if UNKNOWN in names else [ids[START], ids[UNKNOWN]]
    return _pruned(*estimate(list(ids), Corpus(tokens, starts), config.order or order, never), config)


def word_ngrams(sentences: Sequence[str], config: NgramConfig) -> Ngrams:
    """A word that is rarer than the first of `min_counts` becomes <unk>."""
    counts = Counter(chain.from_iterable(map(str.split, sentences)))
    words = {word for word, count in counts.items() if count >= config.min_counts[0]}
    ids = {
        word: index for index, word in enumerate([*RESERVED, *sorted(words - {*RESERVED, UNKNOWN.upper()})])
    }
    encoded = ([ids.get(word, ids[UNKNOWN]) for word in sentence.split()] for sentence in sentences)
    corpus = Corpus.of(encoded, ids[START], ids[END])
    return _pruned(*estimate(list(ids), corpus, config.order or WORD_ORDER, [ids[START]]), config)


def _pruned(ngrams: Ngrams, counts: np.ndarray, config: NgramConfig) -> Ngrams:
    min_counts = config.min_counts + config.min_counts[-1:] * ngrams.order
    return prune(ngrams, counts, min_counts, config.prune) if config.prune or max(min_counts) > 1 else ngrams
