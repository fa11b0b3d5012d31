"""What an edit costs, and the shape of an alignment."""

from array import array
from collections.abc import Sequence

CORRECT, SUBSTITUTION, DELETION, INSERTION = "CSDI"

# (kind, reference token, hypothesis token), with "" for a side that has none.
Step = tuple[str, str, str]
# (reference tokens, substitutions, deletions, insertions). A plain tuple: there is one for each utterance.
Counts = tuple[int, int, int, int]


SHADES = 2**12  # to a unit of cost: more than the substitutions of any line that is aligned whole


class Costs:
    def __init__(self, gap: int, substitution: int, preference: tuple[str, str, str]) -> None:
        self.gap, self.substitution = gap, substitution  # a gap is an insertion or a deletion
        # Among equally cheap alignments, the edits to prefer when walking back from the end.
        # This decides how the errors divide into kinds.
        self.preference = preference
        # As rapidfuzz takes them; and in shades, with a substitution one shade dearer or cheaper.
        self.weights = gap, gap, substitution
        self.dearer = SHADES * gap, SHADES * gap, SHADES * substitution + 1
        self.cheaper = SHADES * gap, SHADES * gap, SHADES * substitution - 1


KALDI = Costs(1, 1, (INSERTION, DELETION, SUBSTITUTION))
SCLITE = Costs(3, 4, (SUBSTITUTION, INSERTION, DELETION))


def single_precision(number: float) -> float:
    """sclite holds costs and times in C floats, and their rounding decides some of its ties."""
    return array("f", [number])[0]


def count_steps(steps: Sequence[Step]) -> Counts:
    kinds = [step[0] for step in steps]
    insertions = kinds.count(INSERTION)
    return len(kinds) - insertions, kinds.count(SUBSTITUTION), kinds.count(DELETION), insertions
