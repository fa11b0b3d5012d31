"""Writing a user's text as a model would."""

import re
from functools import cache
from typing import NamedTuple

from asrtool.text.normalize import MAYBE_SPOKEN_MARK, bare_words, fold_case, nfc, punctuation_to_spaces
from asrtool.text.tokens import Tokenizer, UnitTokenizer

_INNER_APOSTROPHE = re.compile(r"(?<=\w)’(?=\w)")  # at a word's edge the same mark closes a quotation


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
            units, joint = bare_words(word), " "
        else:
            units, joint = list(word if self._spells("’") else _INNER_APOSTROPHE.sub("'", word)), ""
        parts = list(map(self._unit, units))
        text = self.space.join(joint.join(part.text for part in parts).split())
        return Spelling(text, tuple(lost for part in parts for lost in part.lost))

    def count_tokens(self, phrase: str) -> int:
        """The fewest tokens that spell the phrase in some case, or 0 if none do."""

        def count(*forms: str) -> int:
            return min((len(self.tokenizer.encode(form)) for form in forms if self._spells(form)), default=0)

        words = punctuation_to_spaces(phrase, MAYBE_SPOKEN_MARK).split()
        counts = [count(fold_case(word), word.upper(), word.capitalize()) or count(word) for word in words]
        return sum(counts) if all(counts) else count(*_cases(phrase))

    def _spell_unit(self, unit: str) -> Spelling:
        if spelt := self._in_some_case(unit):
            return Spelling(spelt)
        if bare_words(unit):
            return Spelling(unit, (unit,))
        return Spelling("" if unit == "'" else " ")

    def _in_some_case(self, text: str) -> str | None:
        return next(filter(self._spells, _cases(text)), None)

    def _spells(self, text: str) -> bool:
        return self.tokenizer.decode(self.tokenizer.encode(text)) == nfc(text)


def _cases(text: str) -> list[str]:
    return list(dict.fromkeys([text, text.upper(), fold_case(text)]))
