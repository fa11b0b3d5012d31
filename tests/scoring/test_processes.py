import os

import pytest

from asrtool.errors import UserError
from asrtool.scoring import processes
from asrtool.scoring.processes import map_parts


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(processes, "LEAST_PART", 2)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")


@pytest.mark.parametrize(("count", "used"), [(0, 0), (3, 1), (5, 2), (20_000, 3)])
def test_parts_come_back_in_order(count, used):
    results = map_parts(lambda part: [(n, os.getpid()) for n in range(count)[part]], count, 3)
    assert [n for n, _ in results] == list(range(count))
    assert len({process for _, process in results}) == used


def test_the_command_counts_every_part(write, counts):
    ref = write("ref", "".join(f"u{n} a b c\n" for n in range(7)))
    hyp = write("hyp", "".join(f"u{n} a x{' c d' * (n % 2)}\n" for n in range(7)))
    assert counts(ref, hyp) == (21, 7, 4, 3)


@pytest.mark.parametrize("faulty", [0, 6])
def test_a_fault_in_any_part_names_its_utterance(faulty, write, score):
    ref = write("ref", "".join(f"u{n} a {'{ b' * (n == faulty)}\n" for n in range(7)))
    with pytest.raises(UserError, match=f"at u{faulty}"):
        score(ref, ref, "--sclite")
