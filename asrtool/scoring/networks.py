"""Aligning transcripts that hold alternatives or optional words."""

from array import array
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from asrtool.scoring.costs import (
    CORRECT,
    DELETION,
    INSERTION,
    KALDI,
    SCLITE,
    SUBSTITUTION,
    Costs,
    Step,
    single_precision,
)
from asrtool.scoring.markup import Choice, Item, Skippable

NULL_COST = single_precision(0.001)
SKIPPABLE_COST = 2


class Arc(NamedTuple):
    token: str  # "" for the start and for the null word
    after: list[int]  # the arcs that lead to this one
    gap: float  # the cost of pairing it with nothing
    skippable: bool = False


def align_networks(reference: Sequence[Item], hypothesis: Sequence[Item], costs: Costs) -> list[Step]:
    """The cheapest alignment of any path through the reference with any path through the hypothesis."""
    if costs == KALDI:
        # Kaldi has no rule for choosing between alternatives. Of the alignments with the fewest errors, take
        # one with the fewest substitutions, as sclite would: a wrong word then never lengthens the reference.
        gap = 2 * len(reference) + 2
        costs = Costs(gap, gap + 1, SCLITE.preference)
    rows, columns = [Arc("", [], 0)], [Arc("", [], 0)]
    last_rows = _add_arcs(rows, reference, [0], costs)
    last_columns = _add_arcs(columns, hypothesis, [0], costs)
    table = _fill_table(rows, columns, costs)

    def cheapest(these_rows: list[int], these_columns: list[int]) -> tuple[int, int] | None:
        return min(product(these_rows, these_columns), key=lambda at: table[at[0]][at[1]], default=None)

    steps = []
    cell = cheapest(last_rows, last_columns)
    while cell and cell != (0, 0):
        i, j = cell
        row, column = rows[i], columns[j]
        moves = {
            SUBSTITUTION: (cheapest(row.after, column.after), _pair_cost(row.token, column.token, costs)),
            DELETION: (cheapest(row.after, [j]), row.gap),
            INSERTION: (cheapest([i], column.after), column.gap),
        }
        for kind in costs.preference:
            cell, cost = moves[kind]
            if cell and single_precision(table[cell[0]][cell[1]] + cost) == table[i][j]:
                break
        said = "" if kind == INSERTION else row.token
        heard = "" if kind == DELETION else column.token
        forgiven = (kind == DELETION and row.skippable) or (kind == INSERTION and column.skippable)
        if said or heard:
            steps.append((CORRECT if forgiven or said == heard else kind, said, heard))
    return steps[::-1]


def _add_arcs(arcs: list[Arc], items: Sequence[Item], after: list[int], costs: Costs) -> list[int]:
    """Append the items' arcs, each after those that lead to it, and return the arcs that they end with."""
    for item in items:
        if isinstance(item, Choice):
            after = [end for path in item.alternatives for end in _add_arcs(arcs, path or [""], after, costs)]
            continue
        if isinstance(item, Skippable):
            arcs.append(Arc(item.token, after, SKIPPABLE_COST, skippable=True))
        else:
            arcs.append(Arc(item, after, costs.gap if item else NULL_COST))
        after = [len(arcs) - 1]
    return after


def _pair_cost(said: str, heard: str, costs: Costs) -> int:
    return 0 if said and said == heard else costs.substitution


def _fill_table(rows: list[Arc], columns: list[Arc], costs: Costs) -> list[Sequence[float]]:
    """table[i][j] is the least cost of paths that end with reference arc i and hypothesis arc j."""
    table: list[Sequence[float]] = []
    nowhere = [float("inf")] * len(columns)
    for said, rows_before, deletion, _ in rows:
        above = table[rows_before[0]] if rows_before else nowhere
        for other in rows_before[1:]:
            above = list(map(min, above, table[other]))
        row = array("f", [above[0] + deletion if table else 0])
        for (heard, columns_before, insertion, _), up in zip(columns[1:], above[1:], strict=True):
            best = up + deletion
            pair = _pair_cost(said, heard, costs)
            for before in columns_before:
                if (cost := above[before] + pair) < best:
                    best = cost
                if (cost := row[before] + insertion) < best:
                    best = cost
            row.append(best)
        table.append(row)
    return table
