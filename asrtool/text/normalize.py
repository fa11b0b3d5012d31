"""Making texts that read the same compare equal: their Unicode form, case and punctuation."""

import re
import unicodedata
from collections.abc import Container, Iterable
from functools import cache

# Turkish and its relatives pair I with ı, and İ with i.
_TURKIC_LETTERS = frozenset("ıİğĞ")
_LETTERS = re.compile(r"\w+")

_SINGLE_QUOTES = re.compile(r"(?<!\w)['‘](\w.{0,500}?)(?<=\S)'(?!\w)")
# A word's apostrophe, a mark inside a number and signs that are read aloud all change what was said.
_SPOKEN_MARK = r"(?<=\w)'|'(?=\w)|(?<=\d)[.,:](?=\d)|[%&#@]"
MAYBE_SPOKEN_MARK = "['%&#@]"  # for a part of a word, whose neighbours are not known


def nfc(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def is_turkic(texts: Iterable[str]) -> bool:
    """Whether a corpus's language has the dotless ı. A few Turkish names in another language do not count."""
    joined = "".join(texts)
    return 10 * joined.count("ı") > joined.count("i") + joined.count("I")


def fold_case(text: str, turkic: bool = False) -> str:
    """Lower case. `I` becomes `ı` in a `turkic` text, and in any word that has a letter such as ı or ğ.

    `str.casefold` would also merge words that differ, such as Maße and Masse.
    """
    if turkic:
        return _lower(text.replace("I", "ı"))
    return text.lower() if text.isascii() else _fold_beside(text, ())


def fold_pair(reference: str, hypothesis: str) -> tuple[str, str]:
    """Both in lower case. Where a capital stands for either of two spellings, the other text says which."""
    if not hypothesis.isascii() and reference.isupper() and "ẞ" not in reference:
        # Capitals spell ß as SS and ı as I, and Turkish ones spell i as İ.
        hypothesis = (hypothesis.replace("i", "İ") if "İ" in reference else hypothesis).upper()
    both = reference + hypothesis
    if "I" not in both or not _has_turkic_letter(both):
        return _lower(reference), _lower(hypothesis)
    words = set(_LETTERS.findall(f"{fold_case(reference)} {fold_case(hypothesis)}"))
    return _fold_beside(reference, words), _fold_beside(hypothesis, words)


def _fold_beside(text: str, known_words: Container[str]) -> str:
    def spell_capital_i(word: re.Match[str]) -> str:
        dotless = word[0].replace("I", "ı")
        return dotless if _has_turkic_letter(word[0]) or _lower(dotless) in known_words else word[0]

    if "I" in text and (known_words or _has_turkic_letter(text)):
        text = _LETTERS.sub(spell_capital_i, text)
    return _lower(text)


def _has_turkic_letter(text: str) -> bool:
    return any(map(text.__contains__, _TURKIC_LETTERS))


def _lower(text: str) -> str:
    return nfc(text.replace("İ", "i").lower())


def caseless(text: str) -> str:
    """A key for looking text up in any case, which is the same for a word as for its parts joined.

    That takes merging letters that share a capital: ß with ss, and ı with i.
    """
    return nfc(text.replace("İ", "i").replace("ı", "i").casefold())


@cache
def _marks(keep: str) -> re.Pattern[str]:
    return re.compile(rf"(?P<kept>{keep})|[^\w\s]|_")


def punctuation_to_spaces(text: str, keep: str) -> str:
    """Each mark becomes a space unless it matches the pattern `keep`. Apostrophes become straight ones."""

    def replace(mark: re.Match[str]) -> str:
        return " " if unicodedata.category(mark[0]).startswith("P") and not mark["kept"] else mark[0]

    return _marks(keep).sub(replace, text.replace("’", "'"))


def drop_punctuation(text: str) -> str:
    """Only the marks that change what was said are left, as in `dogs'`, `3.5` and `5%`."""
    return punctuation_to_spaces(_SINGLE_QUOTES.sub(r" \1 ", text.replace("’", "'")), _SPOKEN_MARK)


def bare_words(text: str) -> list[str]:
    """The words as a vocabulary without punctuation has them: only an apostrophe inside one is left."""
    return [bare for word in punctuation_to_spaces(text, "'").split() if (bare := word.strip("'"))]
