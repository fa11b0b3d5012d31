"""The scripts that are written without spaces, and what counts as a word in them."""

import re
import unicodedata
from collections.abc import Iterable

# Each is the inside of a regular expression's [...].
HAN_AND_KANA = "\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff"
SOUTHEAST_ASIAN = "\u0e00-\u109f\u1780-\u17ff"  # Thai, Lao, Tibetan, Burmese and Khmer
UNSPACED = HAN_AND_KANA + SOUTHEAST_ASIAN
HANGUL = "\u1100-\u11ff\uac00-\ud7a3"
_WIDE_PUNCTUATION = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff1f\uff61-\uff65"
# What a mixed error rate counts by characters: also radicals, bopomofo, and Hangul's syllables and letters.
CJK = HAN_AND_KANA + _WIDE_PUNCTUATION + "\u2e80-\u2fdf\u3100-\u33ff\uac00-\ud7a3\uffa0-\uffdc"

_CLOSING = "\"'”’»)」』"

LONGEST_WORD = 20  # in characters; a longer run of Thai is a phrase

# These patterns are compiled on first use, which most runs never reach.
_WORD = rf"[^\w\s]*[{HAN_AND_KANA}][^\w\s]*|[^\s{HAN_AND_KANA}]+"
_NEEDLESS_SPACE = rf"(?<=[{UNSPACED}{_WIDE_PUNCTUATION}]) (?=[{UNSPACED}])"
# A cluster goes on after a vowel that is written before its consonant, a sign that stacks the next consonant
# below, and a vowel that needs a final consonant.
_JOINS_NEXT = "[\u0e40-\u0e44\u0ec0-\u0ec4\u1039\u17d2\u0e31\u0e37\u0e47\u0eb1\u0ebb][\u0e48-\u0e4b]?$"
# It takes in vowels and repetition marks that follow their consonant, and a consonant marked as a final one.
_JOINS_LAST = "[\u0e2f\u0e30\u0e32\u0e33\u0e45\u0e46\u0eb0\u0eb2\u0eb3\u0ebd\u0ec6]|.[\u0e4c\u103a\u17cb]"
_BEGINS_CLUSTER = rf"(?=[{SOUTHEAST_ASIAN}])(?!{_JOINS_LAST})[^\W\d]"


def split_words(text: str) -> list[str]:
    """A Chinese character or a kana counts as a word, and so does each cluster of a phrase in Thai."""
    if text.isascii():
        return text.split()
    words = re.findall(_WORD, text)
    return [part for word in words for part in (_clusters(word) if len(word) > LONGEST_WORD else [word])]


def join_words(words: Iterable[str]) -> str:
    text = " ".join(words)
    return text if text.isascii() else re.sub(_NEEDLESS_SPACE, "", text)


def _clusters(phrase: str) -> list[str]:
    """Parts that no word boundary falls within. Finding the words themselves would take a dictionary."""
    clusters, start = [], 0
    for letter in re.finditer(_BEGINS_CLUSTER, phrase):
        cluster = phrase[start : letter.start()]
        if any(map(str.isalnum, cluster)) and not re.search(_JOINS_NEXT, cluster):
            clusters.append(cluster)
            start = letter.start()
    return [*clusters, phrase[start:]]


def ends_sentence(word: str) -> bool:
    return word.rstrip(_CLOSING).endswith(tuple(".?!。？！।؟။។"))


def ends_clause(word: str) -> bool:
    return word.rstrip(_CLOSING).endswith(tuple(",;:，、；：،၊"))


def display_width(text: str) -> int:
    """In columns: a wide character takes two, and a combining mark none."""
    if text.isascii():
        return len(text)
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in spacing)
