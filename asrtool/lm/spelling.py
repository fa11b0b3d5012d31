"""Writing a word as a model would."""

import re
import unicodedata
from functools import cache
from typing import NamedTuple

from asrtool.text.normalize import nfc
from asrtool.text.tokens import Tokenizer, UnitTokenizer


def fold(word: str) -> str:
    return nfc(word.casefold())


def _plain_apostrophes(word: str) -> str:
    """At a word's edge the same mark closes a quotation."""
    return re.sub(r"(?<=\w)’(?=\w)", "'", word)


def without_punctuation(word: str) -> str:
    """Marks become spaces, except apostrophes inside a word."""
    word = _plain_apostrophes(word)
    spaced = "".join(" " if c != "'" and unicodedata.category(c)[0] == "P" else c for c in word)
    return " ".join(filter(None, (part.strip("'") for part in spaced.split())))


def has_word_tokens(tokenizer: Tokenizer) -> bool:
    return isinstance(tokenizer, UnitTokenizer) and len(tokenizer.units("a-b")) == 1


class Spelling(NamedTuple):
    text: str  # empty for mere punctuation
    lost: tuple[str, ...] = ()  # its characters, or words, that the tokens cannot spell


class Speller:
    """Finds the nearest form of a word that the tokens spell: in another case, or without punctuation."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer, self.by_words = tokenizer, has_word_tokens(tokenizer)
        self.space = " " if " " in tokenizer.decode(tokenizer.encode("a a")) else ""
        self._unit = cache(self._spell_unit)

    def spell(self, word: str) -> Spelling:
        if whole := self._in_some_case(word):
            return Spelling(whole)
        if self.by_words:
            units, joint = without_punctuation(word).split(), " "
        else:
            units, joint = list(word if self._unit("’").text == "’" else _plain_apostrophes(word)), ""
        parts = list(map(self._unit, units))
        text = self.space.join(joint.join(part.text for part in parts).split())
        return Spelling(text, tuple(lost for part in parts for lost in part.lost))

    def _spell_unit(self, unit: str) -> Spelling:
        if spelt := self._in_some_case(unit):
            return Spelling(spelt)
        if without_punctuation(unit):
            return Spelling(unit, (unit,))
        return Spelling("" if unit == "'" else " ")

    def _in_some_case(self, text: str) -> str | None:
        forms, tokenizer = dict.fromkeys([text, text.upper(), text.lower()]), self.tokenizer
        return next((form for form in forms if tokenizer.decode(tokenizer.encode(form)) == nfc(form)), None)
