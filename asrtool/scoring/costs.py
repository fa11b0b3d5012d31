"""What an edit costs, and the shape of an alignment."""

from array import array
from collections.abc import Sequence
from typing import NamedTuple

CORRECT, SUBSTITUTION, DELETION, INSERTION = "CSDI"

# (kind, reference token, hypothesis token), with "" for a side that has none.
Step = tuple[str, str, str]
# (reference tokens, substitutions, deletions, insertions). A plain tuple: there is one for each utterance.
Counts = tuple[int, int, int, int]


class Costs(NamedTuple):
    gap: int  # an insertion or a deletion
    substitution: int
    # Among equally cheap alignments, the edits to prefer when walking back from the end.
    # This decides how the errors divide into kinds.
    preference: tuple[str, str, str]

    @property
    def weights(self) -> tuple[int, int, int]:
        """As rapidfuzz takes them."""
        return self.gap, self.gap, self.substitution


KALDI = Costs(1, 1, (INSERTION, DELETION, SUBSTITUTION))
SCLITE = Costs(3, 4, (SUBSTITUTION, INSERTION, DELETION))


def single_precision(number: float) -> float:
    """sclite holds costs and times in C floats, and their rounding decides some of its ties."""
    return array("f", [number])[0]


def count_steps(steps: Sequence[Step]) -> Counts:
    kinds = [step[0] for step in steps]
    insertions = kinds.count(INSERTION)
    return len(kinds) - insertions, kinds.count(SUBSTITUTION), kinds.count(DELETION), insertions
