"""How a transcript becomes the tokens that are compared."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from asrtool.data.tables import read_table
from asrtool.errors import UserError
from asrtool.scoring.costs import KALDI, SCLITE, Costs
from asrtool.scoring.markup import Item, Network, may_hold_markup, parse_markup
from asrtool.text.normalize import nfc

Unit = Literal["word", "char", "char-space", "mixed"]

# unit: (the rate's label, what is counted)
UNITS = {
    "word": ("WER", "words"),
    "char": ("CER", "characters without spaces"),
    "char-space": ("CER", "characters with spaces"),
    "mixed": ("MER", "CJK characters and other words"),
}

# These patterns are compiled on first use, which most runs never reach.
# Han with its radicals and iteration marks, kana, bopomofo, Hangul, and full-width punctuation.
_CJK = (
    "\u2e80-\u2fdf\u3001-\u9fff\uac00-\ud7a3\uf900-\ufaff"
    "\uff01-\uff0f\uff1a-\uff1f\uff61-\uffdc\U00020000-\U0003ffff"
)
_MIXED_TOKEN = f"[{_CJK}]|[^{_CJK}]+"
_SINGLE_QUOTES = r"(?<!\w)['‘](\w.{0,500}?)(?<=\S)'(?!\w)"
# A word's apostrophe, a mark inside a number and signs that are read aloud all change what was said.
_SIGN = r"(?P<spoken>(?<=\w)'|'(?=\w)|(?<=\d)[.,:](?=\d)|[%&#@])|[^\w\s]|_"


def fold_case(text: str) -> str:
    """Lower case. `str.casefold` would also merge words that differ, such as Maße and Masse."""
    return text.lower() if text.isascii() else nfc(text.replace("İ", "i").lower())


def drop_punctuation(text: str) -> str:
    def replace(sign: re.Match[str]) -> str:
        return " " if unicodedata.category(sign[0]).startswith("P") and not sign["spoken"] else sign[0]

    return re.sub(_SIGN, replace, re.sub(_SINGLE_QUOTES, r" \1 ", text.replace("’", "'")))


@dataclass(frozen=True)
class WordMap:
    name: str
    replacements: dict[str, str]

    @classmethod
    def read(cls, path: Path, case_sensitive: bool) -> "WordMap":
        replacements: dict[str, str] = {}
        for entry in read_table(path).items():
            word, replacement = entry if case_sensitive else map(fold_case, entry)
            if replacements.setdefault(word, replacement) != replacement:
                raise UserError(f"{path}: {entry[0]} is also mapped in another case; remove one line")
        return cls(path.name, replacements)

    def apply(self, text: str, normalize: bool) -> str:
        words = []
        for word in text.split():
            if word in self.replacements or not normalize:
                words.append(word)
            else:
                # `uh-huh,` is mapped whole if it can be, or else in the parts that its punctuation leaves.
                bare = word.rstrip(".,;:?!")
                words += [bare] if bare in self.replacements else drop_punctuation(word).split()
        return " ".join(self.replacements.get(word, word) for word in words)


@dataclass(frozen=True)
class Rules:
    unit: Unit = "word"
    case_sensitive: bool = False
    normalize: bool = False
    word_map: WordMap | None = None
    sclite: bool = False

    @property
    def costs(self) -> Costs:
        return SCLITE if self.sclite else KALDI

    @property
    def label(self) -> str:
        return UNITS[self.unit][0]

    @property
    def plain_words(self) -> bool:
        return self.unit == "word" and not self.normalize and not self.word_map

    def describe(self) -> list[str]:
        return [
            UNITS[self.unit][1],
            "case kept" if self.case_sensitive else "case folded",
            "punctuation dropped" if self.normalize else "punctuation kept",
            *([f"words mapped by {self.word_map.name}"] if self.word_map else []),
            "sclite's costs" if self.sclite else "unit costs",
        ]

    def splitter(self, markup: bool) -> Callable[[str], Sequence[Item]]:
        """The function from a transcript, whose case is already dealt with, to its tokens."""
        split = str.split if self.plain_words else self._split

        def split_markup(text: str) -> Sequence[Item]:
            if not may_hold_markup(text):
                return split(text)
            if self.unit != "char-space":
                return parse_markup(text, split, self.sclite)
            items = parse_markup(text, str.split, self.sclite)
            if isinstance(items, Network):
                raise UserError("alternatives and optional words have no fixed spaces; use --unit char")
            return split(" ".join(map(str, items)))

        return split_markup if markup else split

    def _split(self, text: str) -> Sequence[str]:
        if self.word_map:
            text = self.word_map.apply(text, self.normalize)
        words = (drop_punctuation(text) if self.normalize else text).split()
        if self.unit == "mixed":
            return [token for word in words for token in re.findall(_MIXED_TOKEN, word)]
        if self.unit == "word":
            return words
        return ("" if self.unit == "char" else " ").join(words)
