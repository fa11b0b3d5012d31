"""What an ARPA file is over: a model's tokens, another model's, or words."""

import hashlib
from pathlib import Path

import numpy as np

from asrtool.data.tokens import SPACE, WORD_START, Tokenizer
from asrtool.errors import UserError, name_some
from asrtool.lm.arpa import UNSEEN
from asrtool.lm.ngrams import END, START, UNKNOWN, Ngrams
from asrtool.lm.spelling import has_word_tokens, respell

WORDS = "words"
SPECIAL = {START, END, UNKNOWN, UNSEEN}
WORD_STARTS = (WORD_START, "Ġ")  # the second is byte-level BPE's
SPACES = {SPACE, "|", "_"}  # as character models write one
MOST_JOINABLE = 0.02  # of a file's bigrams
SAMPLE_WORDS = 200
REMEDY = "train one for this model with `asrtool lm`"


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


def check_unit(path: Path, unit: str, tokenizer: Tokenizer) -> None:
    if unit != token_unit(tokenizer):
        raise UserError(
            f"{path}: it was made for another model's tokens ({unit}), not this one's "
            f"({token_unit(tokenizer)}); {REMEDY}"
        )


def is_over_tokens(path: Path, ngrams: Ngrams, unit: str | None, tokenizer: Tokenizer) -> bool:
    """Whether it is over this model's tokens, or else over words. One that is of no use is refused."""
    if unit not in (None, WORDS):
        check_unit(path, unit, tokenizer)
        return True
    words, names = set(ngrams.words) - SPECIAL, set(token_names(tokenizer))
    if unit is None and not has_word_tokens(tokenizer):
        # In a script without spaces nothing marks tokens, but nearly all the file's words are the model's.
        unmarked = not _marks_words(names - SPECIAL) and len(words & names) > 0.9 * len(words)
        if unmarked or _marks_words(words):
            _check_pieces(path, ngrams, words, names)
            return True
    elif unit is None and _marks_words(words):
        raise UserError(f"{path}: it is over another model's tokens, and this one's are words; {REMEDY}")
    if not has_word_tokens(tokenizer):
        _check_spelling(path, ngrams, tokenizer)
    return False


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
        if len(joinable) > MOST_JOINABLE * len(last):
            raise UserError(
                f"{path}: it was made for another model's tokens, as it splits this model's "
                f"{name_some(joinable)}; {REMEDY}"
            )


def _check_spelling(path: Path, ngrams: Ngrams, tokenizer: Tokenizer) -> None:
    likeliest = np.argsort(-ngrams.nodes.log_probs[ngrams.level(1)], kind="stable")[:SAMPLE_WORDS]
    sample = [word for index in likeliest if (word := ngrams.words[index]) not in SPECIAL]
    unspelt = [word for word in sample if respell(word, tokenizer) is None]
    if 2 * len(unspelt) > len(sample):
        raise UserError(
            f"{path}: the model's tokens cannot spell most of its words, such as {name_some(unspelt)}; "
            f"it is for another language or another model's tokens; {REMEDY}"
        )
