"""The ways to read each of a model's tokens as letters, and as gaps between words.

Most tokens have one reading. `北京` and the hyphen of `e-mail` have more, as a word may or may not end there.
"""

import re
import unicodedata
from collections.abc import Container
from itertools import islice, product

from asrtool.lm.token_texts import token_texts
from asrtool.text.normalize import caseless, punctuation_to_spaces
from asrtool.text.scripts import UNSPACED
from asrtool.text.tokens import Tokenizer

GAP = b" "
MOST_READINGS = 64  # of one token


def fold(text: str) -> str:
    """The form in which text is looked up: decomposed, since a token may hold part of a character."""
    return unicodedata.normalize("NFD", caseless(text.replace("’", "'")))


def token_readings(tokenizer: Tokenizer, alphabet: Container[str]) -> list[tuple[int, bytes]]:
    """Each token with each of its readings in UTF-8. `alphabet` has the characters of the folded words."""
    vocabulary, texts = tokenizer.vocabulary, list(map(fold, token_texts(tokenizer)))
    texts[vocabulary.blank] = ""
    has_spaces = any(" " in text for text in texts)

    def choices(character: str) -> list[str]:
        if punctuation_to_spaces(character, keep="'").isspace():
            return [" ", character] if character in alphabet else [" "]
        unspaced = not has_spaces or re.match(f"[{UNSPACED}]", character)
        may_begin_word = unspaced and not unicodedata.category(character).startswith("M")
        return [character, f" {character}"] if may_begin_word else [character]

    def readings(text: str) -> dict[str, None]:
        # Backwards, so that a token with too many readings keeps those with a gap at its start.
        every = islice(product(*map(choices, reversed(text))), MOST_READINGS)
        return dict.fromkeys(re.sub(" +", " ", "".join(reversed(chosen))) for chosen in every)

    never = {vocabulary.start, vocabulary.end} - {vocabulary.blank}
    return [
        (token, reading.encode(errors="surrogateescape"))
        for token, text in enumerate(texts)
        if token not in never
        for reading in readings(text)
    ]
