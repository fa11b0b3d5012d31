"""Matching a text with what was heard, on made-up words with known faults."""

import random

import pytest

from asrtool.text import matching
from asrtool.text.matching import match_text


def words(count, seed):
    source = random.Random(seed)
    return ["".join(source.choices("etaoinshrdlu", k=source.randint(2, 7))) for _ in range(count)]


def misheard(said, rate):
    """In pieces of 50 words, with so many of the letters wrong or lost."""
    source = random.Random(0)

    def garble(word):
        return "".join(source.choice(["", *"etaoin"]) if source.random() < rate else c for c in word)

    return [list(filter(None, map(garble, said[n : n + 50]))) for n in range(0, len(said), 50)]


def match(written, heard):
    return match_text(written, heard, [20] * len(heard))


def test_words_go_to_the_piece_where_something_like_them_was_heard():
    heard = ["welcome dear listeners it was the best of", "", "thymes it was the", "wurst of"]
    text = "It was the best of times, it was the worst of"
    found = match(text.split(), list(map(str.split, heard)))
    assert [[(" ".join(p.written), " ".join(p.heard)) for p in piece] for piece in found] == [
        [("", "welcome dear listeners"), ("It was the best of", "")],
        [],
        [("times, it was the", "")],
        [("worst of", "")],
    ]


@pytest.mark.parametrize("rate", [0, 0.3])
@pytest.mark.parametrize("gap", [30, 500])
def test_passages_that_either_side_lacks_are_found(rate, gap):
    first, second, third, unspoken, unwritten = (
        words(n, seed) for seed, n in enumerate([150] * 3 + [gap] * 2)
    )
    written = unspoken + first + second + unspoken + third
    found = match(written, misheard(first + unwritten + second + unwritten[::-1] + third, rate))
    passages = [passage for piece in found for passage in piece]
    assert [word for passage in passages for word in passage.written] == written
    agreed = [passage.agree for passage in passages for _ in passage.written]
    truth = [False] * gap + [True] * 300 + [False] * gap + [True] * 150
    assert sum(a != b for a, b in zip(agreed, truth, strict=True)) <= 60 * rate
    assert sum(len(passage.heard) for passage in passages) == pytest.approx(2 * gap, abs=80 * rate)


def test_a_short_excerpt_is_found_in_a_long_recording():
    said = words(5000, 0)
    found = match(said[3010:3030], misheard(said, 0.2))
    assert [n for n, piece in enumerate(found) if any(p.written for p in piece)] == [60]


@pytest.mark.parametrize(
    ("written", "heard"),
    [
        (
            "In 1984, it cost $365 — or 5%.",
            "in nineteen eighty four it cost three hundred and sixty five dollars or five percent",
        ),
        ("in nineteen eighty four it ended", "In 1984 it ended."),
        ("他 2000 年 来 了。", "他 两 千 年 来 乐"),
    ],
)
def test_numbers_match_the_words_that_they_are_read_as(written, heard):
    [[passage]] = match(written.split(), [heard.split()])
    assert passage.agree


def test_the_work_grows_linearly_even_if_the_text_repeats(monkeypatch):
    cells, align = [], matching._align
    monkeypatch.setattr(matching, "_align", lambda *x: cells.append(len(x[2]) * len(x[3])) or align(*x))
    work = []
    for times in (1, 10):
        said = words(250, 0) * times
        found = match(said, misheard(said, 0.2))
        assert (
            sum(p.written != said[50 * n :][:50] for n, piece in enumerate(found) for p in piece) <= 2 * times
        )
        work.append(sum(cells) - sum(work))
    assert work[1] < 12 * work[0]
