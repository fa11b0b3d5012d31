"""What an ARPA file is over: a model's tokens, another model's, or words."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from asrtool.errors import UserError, name_some
from asrtool.lm.arpa import UNSEEN
from asrtool.lm.cache import open_arpa
from asrtool.lm.ngrams import END, START, UNKNOWN, Corpus, Ngrams
from asrtool.lm.words import SPECIAL, WordLm
from asrtool.text.spelling import Speller, has_word_tokens
from asrtool.text.tokens import SPACE, WORD_START, Tokenizer

WORDS = "words"
WORD_STARTS = (WORD_START, "Ġ")  # the second is byte-level BPE's
SPACES = {SPACE, "|", "_"}  # as character models write one
MOST_JOINABLE = 0.001  # of a file's bigrams
SAMPLE_WORDS = 200
REMEDY = "train one for this model with `asrtool lm`"


class TokenNgrams(NamedTuple):
    ngrams: Ngrams
    columns: list[int]  # each token's word

    @classmethod
    def of(cls, ngrams: Ngrams, tokenizer: Tokenizer) -> Self:
        ids = {word: index for index, word in enumerate(ngrams.words)}
        return cls(ngrams, [ids[name if name in ids else UNSEEN] for name in token_names(tokenizer)])

    def log_prob(self, sentences: Sequence[Sequence[int]]) -> float:
        """Of all the sentences together."""
        ids = ([self.columns[token] for token in tokens] for tokens in sentences)
        return self.ngrams.score(Corpus.of(ids, *map(self.ngrams.words.index, (START, END)))).sum()


def token_names(tokenizer: Tokenizer) -> list[str]:
    """Each token's word in an ARPA file: its piece, or its id where ARPA could not hold the piece."""
    names, taken = [], {START, END, UNKNOWN.upper()}
    for index, piece in enumerate(tokenizer.pieces):
        fits = piece.split() == [piece] and "\0" not in piece and piece not in taken
        names.append(piece if fits else f"<token-{index}>")
        taken.add(piece)
    vocabulary = tokenizer.vocabulary
    names[vocabulary.blank] = names[vocabulary.start] = START  # so that nothing predicts them
    names[vocabulary.end] = END
    return names


def token_unit(tokenizer: Tokenizer) -> str:
    """Names this set of tokens in the files that are made for it."""
    names = sorted(set(token_names(tokenizer)))
    return f"{len(names)} tokens, sha256 {hashlib.sha256(' '.join(names).encode()).hexdigest()[:16]}"


def load_ngrams(path: Path, tokenizer: Tokenizer) -> TokenNgrams | WordLm:
    """A file that is of no use to this model is refused."""
    ngrams, unit = open_arpa(path)
    words, names = set(ngrams.words) - SPECIAL, token_names(tokenizer)
    if unit is None and _looks_like_tokens(words, tokenizer):
        _check_pieces(path, ngrams, words, set(names))
    elif unit in (None, WORDS):
        lm = WordLm(ngrams, tokenizer)
        if not has_word_tokens(tokenizer):
            _check_spelling(path, lm)
        return lm
    elif unit != token_unit(tokenizer):
        raise UserError(
            f"{path}: it was made for another model's tokens ({unit}), not this one's "
            f"({token_unit(tokenizer)}); {REMEDY}"
        )
    return TokenNgrams.of(ngrams, tokenizer)


def as_tokens(path: Path, lm: WordLm, tokenizer: Tokenizer) -> TokenNgrams:
    """For a model whose tokens are words."""
    names = token_names(tokenizer)
    known = [lm.id_of(name) != lm.unseen for name in names if name not in SPECIAL]
    if 2 * sum(known) < min(len(known), len(set(lm.ngrams.words) - SPECIAL)):
        raise UserError(f"{path}: it has only {sum(known)} of the model's {len(known)} words; {REMEDY}")
    return TokenNgrams(lm.ngrams, list(map(lm.id_of, names)))


def _looks_like_tokens(words: set[str], tokenizer: Tokenizer) -> bool:
    if _marks_words(words):
        return True
    # In a script without spaces nothing marks tokens, but nearly all the file's words are the model's.
    names = set(token_names(tokenizer)) - SPECIAL
    unspaced = not (has_word_tokens(tokenizer) or _marks_words(names))
    return unspaced and len(words & names) > 0.9 * len(words)


def _marks_words(pieces: set[str]) -> bool:
    """Whether these are parts of words, with a way to show where words begin."""
    letters = sum(len(piece) == 1 for piece in pieces) > 0.8 * len(pieces)
    starts = sum(piece.startswith(WORD_STARTS) for piece in pieces) > 0.1 * len(pieces)
    return starts or SPACE in pieces or WORD_START in pieces or (letters and bool(SPACES & pieces))


def _check_pieces(path: Path, ngrams: Ngrams, words: set[str], names: set[str]) -> None:
    alphabet, strangers = set("".join(name for name in names if name[0] != "<")), words - names
    # A tokenizer passes on, as they are, characters that it does not know.
    wrong = [word for word in strangers if word in SPACES or word == WORD_START or alphabet & set(word)]
    if wrong or 2 * len(strangers) > len(words):
        raise UserError(
            f"{path}: it was made for another model's tokens, as this model has no "
            f"{name_some(sorted(wrong or strangers))}; {REMEDY}"
        )
    if ngrams.order > 1 and (unused := names - words):
        # A smaller vocabulary can lie wholly inside this one. It then splits what this model writes as one.
        contexts, last = ngrams.split(ngrams.level(2))
        spelt = np.array(ngrams.words, object)
        joinable = [pair for pair in spelt[contexts - 1] + spelt[last] if pair in unused]
        if len(joinable) > 2 + MOST_JOINABLE * len(last):
            raise UserError(
                f"{path}: it was made for another model's tokens, as it splits this model's "
                f"{name_some(joinable)}; {REMEDY}"
            )


def _check_spelling(path: Path, lm: WordLm) -> None:
    sample, speller = lm.likeliest(SAMPLE_WORDS), Speller(lm.tokenizer)
    unspelt = [word for word in sample if speller.spell(word).lost]
    if 2 * len(unspelt) > len(sample):
        raise UserError(
            f"{path}: the model's tokens cannot spell most of its words, such as {name_some(unspelt)}; "
            f"it is for another language or another model's tokens; {REMEDY}"
        )
