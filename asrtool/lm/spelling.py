"""Writing a word as a model would."""

import unicodedata

from asrtool.data.tables import nfc
from asrtool.data.tokens import Tokenizer, UnitTokenizer


def fold(word: str) -> str:
    return nfc(word.casefold())


def without_punctuation(word: str) -> str:
    """Marks become spaces, except apostrophes inside a word."""
    word = word.replace("’", "'")
    spaced = "".join(" " if c != "'" and unicodedata.category(c)[0] == "P" else c for c in word)
    return " ".join(filter(None, (part.strip("'") for part in spaced.split())))


def has_word_tokens(tokenizer: Tokenizer) -> bool:
    return isinstance(tokenizer, UnitTokenizer) and len(tokenizer.units("a-b")) == 1


def respell(word: str, tokenizer: Tokenizer) -> str | None:
    """The nearest form that the tokens spell: in another case, or without punctuation, so perhaps empty."""

    def in_some_case(text: str) -> str | None:
        forms = dict.fromkeys([text, text.upper(), text.lower()])
        return next((form for form in forms if tokenizer.decode(tokenizer.encode(form)) == nfc(form)), None)

    if whole := in_some_case(word):
        return whole
    bare = without_punctuation(word)
    spelt = in_some_case(bare)
    return in_some_case(bare.replace("'", "")) if spelt is None else spelt
