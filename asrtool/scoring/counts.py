"""Counting errors."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from rapidfuzz.distance import Levenshtein

Unit = Literal["word", "char"]


def _tokens(text: str, unit: Unit) -> list[str]:
    words = text.lower().split()
    return words if unit == "word" else list("".join(words))


def count_errors(references: Sequence[str], hypotheses: Sequence[str], unit: Unit) -> dict[str, float]:
    edits: Counter[str] = Counter()
    total = 0
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        tokens = _tokens(reference, unit)
        total += len(tokens)
        edits.update(edit.tag for edit in Levenshtein.editops(tokens, _tokens(hypothesis, unit)))
    errors = edits.total()
    return {
        "rate": 100 * errors / max(total, 1),
        "errors": errors,
        "total": total,
        "sub": edits["replace"],
        "del": edits["delete"],
        "ins": edits["insert"],
    }


def error_rate(references: Sequence[str], hypotheses: Sequence[str], unit: Unit) -> float:
    """The error rate in percent, pooled over utterances, with the defaults of `asrtool score`."""
    return count_errors(references, hypotheses, unit)["rate"]
