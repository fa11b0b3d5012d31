import re
import subprocess
from itertools import product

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
    assert other["comparison"]["p_value"] == pytest.approx(np.mean(abs(swaps) >= 11), abs=0.01)
    assert same["comparison"]["p_value"] == 1


def test_one_utterance_has_no_interval(score, system):
    assert "interval" not in score(system("ref", [0]), system("hyp", [1]), "--bootstrap")


def test_the_interval_matches_kaldis(real_data, program, score):
    files = [real_data / f"hypotheses/test-clean.{name}" for name in ("ref", "rnnt.hyp")]
    command = [program("compute-wer-bootci"), "--replications=2000", *(f"ark:{file}" for file in files)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    interval = score(*files, "--bootstrap")["interval"]
    expected = [float(end) for end in re.search(r"\[ (\S+), (\S+) \]", output).groups()]
    assert [interval["low"], interval["high"]] == pytest.approx(expected, abs=0.03)
