"""The text normalisers of Whisper's paper, with which most published error rates are now counted."""

from collections.abc import Callable
from functools import cache
from typing import Literal

Normalizer = Literal["english", "basic"]

# The package has added these rules to Whisper's. They would change the rate, and one makes `cause` `because`.
_ADDED_RULES = (r"\bcause\b", r"\bdunno\b", r"\bkinda\b", r"\bsorta\b")


@cache
def load_normalizer(name: Normalizer) -> Callable[[str], str]:
    # Most runs use neither, and start sooner without these.
    from whisper_normalizer.basic import BasicTextNormalizer
    from whisper_normalizer.english import EnglishTextNormalizer

    if name == "basic":
        return BasicTextNormalizer()
    english = EnglishTextNormalizer()
    for pattern in _ADDED_RULES:
        english.replacers.pop(pattern, None)
    return english
