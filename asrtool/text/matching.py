"""Matching a written text with what a model heard, where either may have passages that the other lacks.

Letters are compared, since a weak model gets most letters right and most words wrong. Anchors, at which
the two plainly agree, divide them into short blocks, so that the time grows linearly. Each block is then
aligned as biologists align sequences, with gaps whose cost does not depend on their length.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrtool.text.normalize import caseless
from asrtool.text.scripts import HAN_AND_KANA, ends_sentence

# Letters agree better than they would by chance while fewer than 60% of them are errors.
MATCH, ERROR = 6, 4
LOOSE_ERROR = 1  # digits and signs pair with any letter, and are read as words of many lengths
# What each end of a gap costs. Unrelated passages share a word here and there, so long gaps are found first.
LONG_GAP, SHORT_GAP = 30, 7
INSIDE_SENTENCE, INSIDE_HEARD_WORD = 3, 4  # a gap's end costs so much more there
NEVER = 10**8

SEED, CONTEXT, LEAST_SIMILARITY = 8, 40, 0.55  # an anchor has equal letters amid similar ones
MOST_REPEATS = 20  # of a seed are tried
BLOCK = 300  # letters between anchors, at least
LONGEST_BLOCK = 2000  # where both sides of a block are longer, only their ends are compared

UNHEARD, UNHEARD_A_SECOND = "?", 10  # stands for the letters of a piece in which nothing was heard
_LOOSE = re.compile(r"[\d%&#@$€£¥+=°]")
_SYLLABLE = re.compile(f"[{HAN_AND_KANA}]")


class Passage(NamedTuple):
    """Within one piece, written words and those that were heard in their place."""

    written: list[str]
    heard: list[str]
    agree: bool
    share: float  # of the whole gap, where that runs over several pieces


class _Letters(NamedTuple):
    """The letters of some words. Each array has an item for each letter, and `gap_costs` one more."""

    text: str
    codes: np.ndarray
    error_costs: np.ndarray
    gap_costs: np.ndarray  # of a gap's end before the letter
    middles: np.ndarray  # [words]: each one's middle letter, or else the one before

    @classmethod
    def of(cls, spellings: Sequence[str], between: Sequence[int], inside: int) -> "_Letters":
        """`between` is what a gap's end costs after each word, and `inside` within one."""
        text, lengths = "".join(spellings), np.array(list(map(len, spellings)), int)
        ends = lengths.cumsum()
        error_costs, gap_costs = np.full(len(text), ERROR), np.full(len(text) + 1, inside)
        error_costs[[sign.start() for sign in _LOOSE.finditer(text)]] = LOOSE_ERROR
        gap_costs[ends] = between
        gap_costs[[0, -1]] = 0
        codes = np.frombuffer(text.encode("utf-32-le"), np.int32)
        return cls(text, codes, error_costs, gap_costs, np.maximum(ends - 1 - lengths // 2, 0))


def match_text(
    written: Sequence[str], heard: Sequence[Sequence[str]], seconds: Sequence[float]
) -> list[list[Passage]]:
    """Each piece's passages, in order, given the words that were `heard` in it and its length."""
    found: list[tuple[int, str, str]] = []  # a piece, a word and its letters
    for piece, (words, length) in enumerate(zip(heard, seconds, strict=True)):
        found += [(piece, word, _letters(word)) for word in words]
        if not any(map(_letters, words)):
            found.append((piece, "", UNHEARD * (1 + round(UNHEARD_A_SECOND * length))))
    speech = _Letters.of([letters for *_, letters in found], [0] * len(found), INSIDE_HEARD_WORD)
    between = [0 if ends_sentence(word) else INSIDE_SENTENCE for word in written]
    text = _Letters.of(list(map(_letters, written)), between, NEVER)
    places, unwritten, unspoken = _match_letters(speech, text)

    # Both sides' words, by their places in the speech: (place, piece, in a gap, is written, word).
    piece_of = np.repeat([piece for piece, *_ in found], [len(letters) for *_, letters in found]).tolist()
    merged = [
        (places[middle], piece_of[round(places[middle])], unspoken[middle], True, word)
        for middle, word in zip(text.middles.tolist(), written, strict=True)
    ]
    merged += [
        (middle, piece, True, False, word)
        for middle, (piece, word, _) in zip(speech.middles.tolist(), found, strict=True)
        if word and unwritten[middle]
    ]
    passages: list[list[Passage]] = [[] for _ in heard]
    for in_gap, group in groupby(sorted(merged, key=lambda row: (row[1], row[0])), key=lambda row: row[2]):
        rows = list(group)
        counts = Counter(row[1] for row in rows)
        for piece, count in counts.items():
            own, rows = rows[:count], rows[count:]
            sides = [[word for *_, is_written, word in own if is_written == side] for side in (True, False)]
            passages[piece].append(Passage(sides[0], sides[1], not in_gap, count / counts.total()))
    return passages


def _letters(word: str) -> str:
    """A digit, a sign or a Chinese character takes as long to say as several letters, so it is repeated."""
    parts = unicodedata.normalize("NFKD", caseless(word))
    return "".join(
        part * (4 if _LOOSE.match(part) else 3 if _SYLLABLE.match(part) else part.isalnum()) for part in parts
    )


def _match_letters(speech: _Letters, text: _Letters) -> tuple[list[float], list[bool], list[bool]]:
    """Each written letter's place in the speech, and which heard and which written letters are in gaps."""
    heard, written = len(speech.text), len(text.text)
    unwritten, unspoken = np.ones(heard, bool), np.ones(max(written, 1), bool)
    pairs = [(-1, -1)]
    for (top, left), (bottom, right) in pairwise([(0, 0), *_anchors(speech, text), (heard, written)]):
        rows, columns = np.arange(top, bottom), np.arange(left, right)
        if len(rows) * len(columns) > LONGEST_BLOCK**2:
            half = LONGEST_BLOCK // 2
            rows, columns = (np.union1d(side[:half], side[-half:]) for side in (rows, columns))
        for gap_cost in (LONG_GAP, SHORT_GAP):
            rows, columns, paired = _align(speech, text, rows, columns, gap_cost)
        unwritten[rows], unspoken[columns] = False, False
        pairs += paired
    ys, xs = zip(*pairs, (heard, written), strict=True)
    places = np.interp(np.arange(len(unspoken)), xs, ys).clip(0, heard - 1)
    return places.tolist(), unwritten.tolist(), unspoken.tolist()


def _anchors(speech: _Letters, text: _Letters) -> list[tuple[int, int]]:
    """Places in both, in order, at which a written word starts."""
    heard, written, seeds = speech.text, text.text, defaultdict(list)
    if max(len(heard), len(written)) < 2 * BLOCK:
        return []
    for start in np.flatnonzero(text.gap_costs[:-SEED] < NEVER).tolist():
        seeds[written[start : start + SEED]].append(start)
    hits = []
    for place in range(len(heard)):
        starts = seeds.get(heard[place : place + SEED], [])
        first = max(bisect_left(starts, place * len(written) // len(heard)) - MOST_REPEATS // 2, 0)
        for start in reversed(starts[first : first + MOST_REPEATS]):
            before, after = min(CONTEXT, place, start), min(CONTEXT, len(written) - start)
            contexts = heard[place - before : place + after], written[start - before : start + after]
            if Levenshtein.normalized_similarity(*contexts) >= LEAST_SIMILARITY:
                hits.append((place, start))
    anchors: list[tuple[int, int]] = []
    for place, start in _longest_chain(hits):
        last_place, last_start = anchors[-1] if anchors else (0, 0)
        if max(place - last_place, start - last_start) >= BLOCK:
            anchors.append((place, start))
    return anchors


def _longest_chain(hits: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """The most hits whose places in the text increase, by patience sorting."""
    tails: list[int] = []  # the last hit of the best chain of each length
    previous, chain = [], []
    for index, (_, start) in enumerate(hits):
        length = bisect_left(tails, start, key=lambda tail: hits[tail][1])
        previous.append(tails[length - 1] if length else -1)
        tails[length : length + 1] = [index]
    index = tails[-1] if tails else -1
    while index >= 0:
        chain.append(hits[index])
        index = previous[index]
    return chain[::-1]


def _align(
    speech: _Letters, text: _Letters, rows: np.ndarray, columns: np.ndarray, gap_cost: int
) -> tuple[np.ndarray, np.ndarray, list[tuple[int, int]]]:
    """Of the heard letters `rows` and the written `columns`: those outside gaps, and those that pair up."""
    if np.array_equal(speech.codes[rows], text.codes[columns]):
        return rows, columns, list(zip(rows.tolist(), columns.tolist(), strict=True))
    if not len(rows) or not len(columns):
        return rows[:0], columns[:0], []
    # Cell [i, j] comes after i heard letters and j written ones. Each table is [rows + 1, columns + 1].
    error_costs = (
        speech.error_costs[np.append(rows[0], rows)],
        text.error_costs[np.append(columns[0], columns)],
    )
    errors = np.minimum.outer(*error_costs, dtype=np.int32)
    substitutions = np.where(errors[1:, 1:] == LOOSE_ERROR, np.int32(0), np.int32(-ERROR))
    pairing = np.where(speech.codes[rows, None] == text.codes[columns], MATCH, substitutions)
    gap_costs = np.append(speech.gap_costs[rows], 0), np.append(text.gap_costs[columns], 0)
    ends = gap_cost + np.add.outer(*gap_costs, dtype=np.int32)
    deleted = errors.cumsum(1, dtype=np.int32)
    best, in_gap = np.full((2, *errors.shape), -NEVER, np.int32)
    best[0, 0] = 0
    for i, row in enumerate(best):
        if i:
            np.subtract(best[i - 1], errors[i], out=row)
            np.maximum(row[1:], best[i - 1, :-1] + pairing[i - 1], out=row[1:])
        np.maximum.accumulate(np.maximum(in_gap[i - 1], row - ends[i]), out=in_gap[i])
        row[:] = np.maximum.accumulate(np.maximum(row, in_gap[i] - ends[i]) + deleted[i]) - deleted[i]

    i, j, pairs = len(rows), len(columns), []
    kept_rows, kept_columns = np.ones(i, bool), np.ones(j, bool)
    while i or j:
        if i and j and best[i, j] == best[i - 1, j - 1] + pairing[i - 1, j - 1]:
            i, j = i - 1, j - 1
            pairs.append((int(rows[i]), int(columns[j])))
        elif i and best[i, j] == best[i - 1, j] - errors[i, j]:
            i -= 1
        elif j and best[i, j] == best[i, j - 1] - errors[i, j]:
            j -= 1
        else:  # a gap ends here, and began where its score first appears
            top = int(np.searchsorted(in_gap[: i + 1, j], in_gap[i, j]))
            left = int(np.searchsorted(in_gap[top, : j + 1], in_gap[i, j]))
            kept_rows[top:i], kept_columns[left:j] = False, False
            i, j = top, left
    return rows[kept_rows], columns[kept_columns], pairs[::-1]
