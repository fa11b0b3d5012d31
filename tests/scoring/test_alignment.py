import random
from itertools import chain, product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from asrtool.scoring import alignment, error_rate
from asrtool.scoring.alignment import align, count_edits
from asrtool.scoring.costs import KALDI, SCLITE, count_steps
from asrtool.scoring.markup import Choice, Network

words = st.lists(st.sampled_from(["a", "bb", "cc"]), max_size=12)
choices = st.lists(st.lists(st.sampled_from("abc"), max_size=2).map(tuple), min_size=1, max_size=2)


@pytest.mark.parametrize("costs", [KALDI, SCLITE])
@given(reference=words, hypothesis=words)
def test_an_alignment_spells_both_sides_and_has_the_counts(costs, reference, hypothesis):
    steps = align(reference, hypothesis, costs)
    assert [said for _, said, _ in steps if said] == reference
    assert [heard for _, _, heard in steps if heard] == hypothesis
    assert all((kind == "C") == (said == heard) for kind, said, heard in steps)
    assert count_steps(steps) == count_edits(reference, hypothesis, costs)


@given(st.lists(choices, max_size=4), st.lists(choices, max_size=3))
def test_networks_give_the_fewest_errors_of_any_two_paths(reference, hypothesis):
    def paths(slots):
        return [list(chain(*path)) for path in product(*slots)]

    fewest = min(Levenshtein.distance(*pair) for pair in product(paths(reference), paths(hypothesis)))
    networks = [Network(Choice(tuple(slot)) for slot in slots) for slots in (reference, hypothesis)]
    assert sum(count_edits(*networks, KALDI)[1:]) == fewest
    for costs in (KALDI, SCLITE):
        assert count_edits(*networks, costs) == count_steps(align(*networks, costs))


@pytest.mark.parametrize(("vocabulary", "length"), [(3, 3000), (5000, 3000), (3, 10), (3, 0)])
def test_cutting_a_long_line_keeps_the_fewest_errors(vocabulary, length):
    rng = random.Random(0)
    one, other = ([f"w{rng.randrange(vocabulary)}" for _ in range(n)] for n in (2500, length))
    for reference, hypothesis in ((one, other), (other, one)):
        total, *errors = count_edits(reference, hypothesis, KALDI)
        assert (total, sum(errors)) == (len(reference), Levenshtein.distance(reference, hypothesis))


@pytest.mark.parametrize("costs", [KALDI, SCLITE])
def test_cutting_real_speech_changes_no_count(real_data, monkeypatch, costs):
    sides = [
        (real_data / f"hypotheses/earnings21.{side}").read_text().split()[:1200] for side in ("ref", "hyp")
    ]
    in_pieces = count_edits(*sides, costs)
    monkeypatch.setattr(alignment, "LONG_LINE", 10_000)
    assert in_pieces == count_edits(*sides, costs)


def test_a_long_line_may_hold_alternatives():
    text = [f"w{number}" for number in range(1100)]
    reference = Network([*text[:600], Choice((("um",), ())), *text[600:], Choice((("a",), ("b", "c")))])
    assert count_edits(reference, [*text[1:], "b", "c"], SCLITE) == (1102, 0, 1, 0)


def test_error_rate_is_pooled_and_has_the_commands_defaults():
    assert error_rate(["a", "B C D E F G H I É"], ["x", "b c d e f g h i e\u0301"], "word") == 10
    assert error_rate(["ab cd"], ["abc x"], "char") == 25
    assert error_rate([], [], "word") == 0
