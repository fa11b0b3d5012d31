"""Counting and aligning errors, with ties broken as Kaldi or sclite breaks them.

rapidfuzz finds edit distances quickly but breaks ties its own way, so it is only ever asked for costs.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, product
from typing import cast

from rapidfuzz.distance import Indel, Levenshtein

from asrtool.scoring.costs import (
    CORRECT,
    DELETION,
    INSERTION,
    SHADES,
    SUBSTITUTION,
    Costs,
    Counts,
    Step,
    count_steps,
)
from asrtool.scoring.markup import Item, Network, few_paths
from asrtool.scoring.networks import align_networks

LONG_LINE = 1000  # tokens; a longer line is aligned in sections
SHORT_LINE = 40  # tokens; beyond it, two distances at unit costs are quicker than one with weights
CUT_EVERY = 200  # steps of an alignment
_KIND_OF_TAG = {"equal": CORRECT, "replace": SUBSTITUTION, "delete": DELETION, "insert": INSERTION}

Tokens = Sequence[Item]


def count_edits(reference: Tokens, hypothesis: Tokens, costs: Costs) -> Counts:
    """The counts of `align`, which is run only when equally cheap alignments may have different counts."""
    if len(reference) > LONG_LINE or len(hypothesis) > LONG_LINE:
        counts = None
    elif type(reference) is Network or type(hypothesis) is Network:
        counts = _forced_counts_of_networks(reference, hypothesis, costs)
    else:
        counts = _forced_counts(reference, hypothesis, costs)
    return counts or count_steps(align(reference, hypothesis, costs))


def _forced_counts(reference: Tokens, hypothesis: Tokens, costs: Costs) -> Counts | None:
    """The counts that all the cheapest alignments share, if they do."""
    length, excess = len(reference), len(reference) - len(hypothesis)
    if reference is hypothesis:
        return length, 0, 0, 0
    # The difference in length takes that many gaps. The other errors are all substitutions,
    # unless an alignment with more gaps can match more tokens.
    gaps = abs(excess)
    if length > SHORT_LINE:
        substitutions = Levenshtein.distance(reference, hypothesis) - gaps
        if Indel.distance(reference, hypothesis) == gaps + 2 * substitutions:
            return length, substitutions, (gaps + excess) // 2, (gaps - excess) // 2
    # Making substitutions a shade dearer, then cheaper, finds the fewest and the most at the least cost.
    cost, substitutions = divmod(Levenshtein.distance(reference, hypothesis, weights=costs.dearer), SHADES)
    most_gaps = (cost - substitutions * costs.substitution) // costs.gap
    if most_gaps > gaps:
        cheaper = Levenshtein.distance(reference, hypothesis, weights=costs.cheaper)
        if substitutions != cost * SHADES - cheaper:
            return None
    return length, substitutions, (most_gaps + excess) // 2, (most_gaps - excess) // 2


def _forced_counts_of_networks(reference: Tokens, hypothesis: Tokens, costs: Costs) -> Counts | None:
    """The same, by trying each pair of paths when there are few."""
    pairs = list(product(few_paths(reference), few_paths(hypothesis)))
    prices = [Levenshtein.distance(*pair, weights=costs.weights) for pair in pairs]
    least = min(prices, default=0)
    counts = {
        _forced_counts(*pair, costs) for pair, price in zip(pairs, prices, strict=True) if price == least
    }
    return counts.pop() if len(counts) == 1 else None


def align(reference: Tokens, hypothesis: Tokens, costs: Costs) -> list[Step]:
    has_markup = isinstance(reference, Network) or isinstance(hypothesis, Network)
    align_section = align_networks if has_markup else _align_plain
    if max(len(reference), len(hypothesis)) <= LONG_LINE:
        return align_section(reference, hypothesis, costs)
    return [step for section in _cut(reference, hypothesis) for step in align_section(*section, costs)]


def _as_strings(reference: Tokens, hypothesis: Tokens) -> tuple[str, str]:
    """One character for each token: rapidfuzz reads a string in place, but hashes a list on every call."""
    code = {token: chr(number) for number, token in enumerate(dict.fromkeys(chain(reference, hypothesis)))}
    return "".join(map(code.__getitem__, reference)), "".join(map(code.__getitem__, hypothesis))


def _align_plain(reference: Tokens, hypothesis: Tokens, costs: Costs) -> list[Step]:
    """Walk back from the end, taking the first preferred edit after which the rest costs what it should."""
    said, heard = cast(Sequence[str], reference), cast(Sequence[str], hypothesis)
    left, right = _as_strings(said, heard)
    weights, gap, distance = costs.weights, costs.gap, Levenshtein.distance
    cost = distance(left, right, weights=weights)
    i, j = len(left), len(right)
    steps = []
    while cost and i and j:
        same = left[i - 1] == right[j - 1]
        for kind in costs.preference:
            if kind == SUBSTITUTION:
                to_i, to_j, rest = i - 1, j - 1, cost if same else cost - costs.substitution
                if same:  # pairing equal tokens never costs more
                    kind = CORRECT
                    break
            else:
                to_i, to_j, rest = i - (kind == DELETION), j - (kind == INSERTION), cost - gap
            if (
                abs(to_i - to_j) * gap <= rest
                and distance(left[:to_i], right[:to_j], weights=weights) == rest
            ):
                break
        steps.append((kind, said[to_i] if to_i < i else "", heard[to_j] if to_j < j else ""))
        i, j, cost = to_i, to_j, rest
    if not cost:
        return [(CORRECT, token, token) for token in said[:i]] + steps[::-1]
    return (
        [(DELETION, token, "") for token in said[:i]]
        + [(INSERTION, "", token) for token in heard[:j]]
        + steps[::-1]
    )


def _cut(reference: Tokens, hypothesis: Tokens) -> Iterator[tuple[Tokens, Tokens]]:
    """Cut a long pair in the middle of its longest correct stretches.

    The cuts lie on an alignment with the fewest errors, so at unit costs the sections add up to that number.
    """
    blocks = Levenshtein.opcodes(*_as_strings(reference, hypothesis), score_hint=LONG_LINE)
    path = "".join(
        _KIND_OF_TAG[block.tag] * max(block.src_end - block.src_start, block.dest_end - block.dest_start)
        for block in blocks
    )
    errors_as_spaces = str.maketrans(SUBSTITUTION + DELETION + INSERTION, "   ")
    start = i = j = 0
    for offset in range(CUT_EVERY, len(path) - CUT_EVERY, CUT_EVERY):
        window = path[offset : offset + CUT_EVERY]
        stretch = max(window.translate(errors_as_spaces).split(), key=len, default="")
        end = offset + window.find(stretch) + len(stretch) // 2
        i_end = i + end - start - path.count(INSERTION, start, end)
        j_end = j + end - start - path.count(DELETION, start, end)
        yield reference[i:i_end], hypothesis[j:j_end]
        start, i, j = end, i_end, j_end
    yield reference[i:], hypothesis[j:]
