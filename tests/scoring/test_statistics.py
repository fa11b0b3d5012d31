import re
import subprocess
from itertools import product
from math import comb

import numpy as np
import pytest

from asrtool.errors import UserError


@pytest.fixture
def system(write):
    """Writes utterances of ten words with the given numbers of errors."""

    def write_system(name, errors):
        return write(name, "".join(f"u{n} {'x ' * e}{'a ' * (10 - e)}\n" for n, e in enumerate(errors)))

    return write_system


def test_the_interval_matches_the_normal_one_and_repeats(score, system):
    errors = np.random.default_rng(0).binomial(10, 0.2, 500)
    arguments = system("ref", [0] * 500), system("hyp", errors), "--bootstrap"
    interval = score(*arguments)["interval"]
    margin = 1.96 * errors.std() / np.sqrt(500) * np.array([-1, 1])
    assert [interval["low"], interval["high"]] == pytest.approx(10 * (errors.mean() + margin), abs=0.06)
    assert score(*arguments)["interval"] == interval


def test_speakers_are_resampled_whole(score, system, write):
    arguments = "data", system("hyp", [0] * 100 + [4] * 100), "--bootstrap"
    system("data/text", [0] * 200)
    narrow = score(*arguments)["interval"]
    write("data/utt2spk", "".join(f"u{n} s{n // 20}\n" for n in range(200)))
    wide = score(*arguments)["interval"]
    assert (narrow["by"], narrow["blocks"]) == ("utterance", 200) and narrow["low"] > 16
    # Four points for each bad speaker drawn: the quantiles of a binomial(10, 1/2) are 2 and 8.
    assert wide == {"low": 8, "high": 32, "by": "speaker", "blocks": 10}

    write("data/utt2spk", "".join(f"u{n} alone\n" for n in range(200)))
    assert score(*arguments)["interval"] == narrow
    with pytest.raises(UserError, match="no speaker for u1"):
        score(*arguments, "--utt2spk", write("speakers", "u0 s\n"))


def test_the_p_value_matches_trying_every_swap(score, system):
    first, second = np.array([3, 1, 4, 1, 5, 9, 2, 6, 5, 3]), np.array([1, 1, 2, 2, 1, 8, 3, 3, 4, 3])
    swaps = np.array(list(product([-1, 1], repeat=10))) @ (second - first)
    _, other, same = score(
        system("ref", [0] * 10), system("a", first), system("b", second), "a", "--bootstrap"
    )
    assert other["comparison"]["difference"] == pytest.approx(-11)
    assert other["comparison"]["p_value"] == np.mean(abs(swaps) >= 11)
    assert same["comparison"]["p_value"] == 1


def test_drawn_swaps_give_the_sign_tests_p_value(score, system):
    files = system("ref", [0] * 20), system("a", [1] * 20), system("b", [0] * 14 + [2] * 6)
    expected = 2 * sum(comb(20, wins) for wins in range(14, 21)) / 2**20
    assert score(*files, "--bootstrap")[1]["comparison"]["p_value"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("count", "ending"),
    [
        (
            5,
            "p ≤ 0.0625.\n5 utterances are too few for p to fall below 0.05, however large the difference.\n",
        ),
        (6, "p ≤ 0.0312.\n"),
        (40, "p ≤ 0.0001.\n"),
    ],
)
def test_a_p_value_at_its_floor_says_so(command, system, count, ending):
    files = system("ref", [0] * count), system("a", [5] * count), system("b", [1] * count)
    assert command("score", *files, "--bootstrap").endswith(ending)


def test_a_few_blocks_get_students_interval(score, system):
    errors = np.array([4, 5, 5, 7])
    interval = score(system("ref", [0] * 4), system("hyp", errors), "--bootstrap")["interval"]
    margin = 3.182 * errors.std(ddof=1) / 2 * np.array([-1, 1])
    assert [interval["low"], interval["high"]] == pytest.approx(10 * (errors.mean() + margin), abs=0.4)


def test_one_utterance_has_no_interval(score, system):
    assert "interval" not in score(system("ref", [0]), system("hyp", [1]), "--bootstrap")


def test_the_interval_matches_kaldis(real_data, program, score):
    files = [real_data / f"hypotheses/test-clean.{name}" for name in ("ref", "rnnt.hyp")]
    command = [program("compute-wer-bootci"), "--replications=2000", *(f"ark:{file}" for file in files)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    interval = score(*files, "--bootstrap")["interval"]
    expected = [float(end) for end in re.search(r"\[ (\S+), (\S+) \]", output).groups()]
    assert [interval["low"], interval["high"]] == pytest.approx(expected, abs=0.03)
