"""Forced alignment of a text as people write it, whatever its case and punctuation."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

from rapidfuzz.distance import Levenshtein

from asrtool.checkpoints.model_dir import System
from asrtool.errors import UserError
from asrtool.inference.transcript import Word, join_words, split_words
from asrtool.inference.word_times import align_tokens, time_words
from asrtool.tensors import Padded
from asrtool.text.normalize import nfc
from asrtool.text.tokens import RESERVED, UNKNOWN, Tokenizer

_OUTER_PUNCTUATION = re.compile(r"^\W+|\W+$")


def deal_words(text: str, heard: Sequence[str]) -> list[list[str]]:
    """The words of `text` for each piece, given what was `heard` in each. Letters are matched, not words."""
    words = split_words(nfc(text))
    if words and not heard:
        raise UserError("the audio is silent, but the text has words; check that they belong together")
    given = [_letters(word) for word in words]
    found = ["".join(map(_letters, split_words(piece))) for piece in heard]
    piece_ends = list(accumulate(map(len, found)))
    places: list[int] = []  # for each letter of the text, its place in what was heard
    for block in Levenshtein.opcodes("".join(given), "".join(found)):
        step = block.tag != "delete"
        places += [block.dest_start + step * n for n in range(block.src_end - block.src_start)]

    dealt: list[list[str]] = [[] for _ in heard]
    for word, letters, end in zip(words, given, accumulate(map(len, given)), strict=True):
        middle = places[end - 1 - len(letters) // 2]
        dealt[bisect_right(piece_ends, min(middle, piece_ends[-1] - 1), hi=len(heard) - 1)].append(word)
    return dealt


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word.casefold())) + " "


def force_words(
    system: System, encoded: Padded | None, words: Sequence[str], seconds: float, start: float
) -> tuple[Word, ...]:
    """Time the words of one piece, which begins at `start`. `encoded` is None if it gives no frame."""
    tokenizer, capitals = system.tokenizer, "".join(words).isupper()
    spelt = [_spell(tokenizer, word, capitals) for word in words]
    tokens = tokenizer.encode(join_words(spelt))
    firsts = [min(len(tokenizer.encode(join_words(spelt[:n]))), len(tokens)) for n in range(len(spelt))]
    if not tokens:  # punctuation alone
        return tuple(Word(word, 0, 0, 0) for word in words)
    marks = align_tokens(system.model, encoded, tokens) if encoded else None
    if marks is None:
        raise UserError(
            f"the {len(words)} words from '{join_words(words[:5])}' to '{join_words(words[-5:])}' are too "
            f"many for the {seconds:.1f} s of audio at {start:.1f} s; remove what is not said"
        )
    return time_words(system, words, firsts, tokens, marks, seconds)


def _spell(tokenizer: Tokenizer, word: str, capitals: bool) -> str:
    """The nearest form of the word that has the fewest unknown tokens."""
    plain = word.replace("’", "'")
    bare = _OUTER_PUNCTUATION.sub("", plain)
    # To a model that knows both cases, a text all in capitals would look like abbreviations.
    cases = (str.lower, str.upper) if capitals else (str, str.lower, str.upper)
    forms = [case(form) for form in (word, plain, bare, re.sub(r"[-‐–—/]", " ", bare)) for case in cases]
    return min(forms, key=lambda form: tokenizer.decode(tokenizer.encode(form)).count(RESERVED[UNKNOWN]))
