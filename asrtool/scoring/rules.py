"""How a transcript becomes the tokens that are compared."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from asrtool.errors import UserError
from asrtool.scoring.costs import KALDI, SCLITE, Costs
from asrtool.scoring.markup import Item, Network, may_hold_markup, parse_markup
from asrtool.scoring.normalizers import Normalizer, load_normalizer
from asrtool.scoring.word_map import WordMap
from asrtool.text.normalize import drop_punctuation
from asrtool.text.scripts import CJK

Unit = Literal["word", "char", "char-space", "mixed"]

# unit: (the rate's label, what is counted)
UNITS = {
    "word": ("WER", "words"),
    "char": ("CER", "characters without spaces"),
    "char-space": ("CER", "characters with spaces"),
    "mixed": ("MER", "CJK characters and other words"),
}

_MIXED_TOKEN = f"[{CJK}]|[^{CJK}]+"  # compiled on first use, which most runs never reach


@dataclass(frozen=True)
class Rules:
    unit: Unit = "word"
    case_sensitive: bool = False
    normalize: bool = False
    word_map: WordMap | None = None
    sclite: bool = False
    normalizer: Normalizer | None = None

    @property
    def costs(self) -> Costs:
        return SCLITE if self.sclite else KALDI

    @property
    def label(self) -> str:
        return UNITS[self.unit][0]

    @property
    def plain_words(self) -> bool:
        return self.unit == "word" and not (self.normalize or self.word_map or self.normalizer)

    def describe(self) -> list[str]:
        case = "case kept" if self.case_sensitive else "case folded"
        punctuation = "punctuation dropped" if self.normalize else "punctuation kept"
        return [
            UNITS[self.unit][1],
            *([f"Whisper's {self.normalizer} normalizer"] if self.normalizer else [case, punctuation]),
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
        if self.normalizer:
            text = load_normalizer(self.normalizer)(text)
        if self.word_map:
            text = self.word_map.apply(text, self.normalize)
        words = (drop_punctuation(text) if self.normalize else text).split()
        if self.unit == "mixed":
            return [token for word in words for token in re.findall(_MIXED_TOKEN, word)]
        if self.unit == "word":
            return words
        return ("" if self.unit == "char" else " ").join(words)
