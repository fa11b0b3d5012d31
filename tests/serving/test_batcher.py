"""Requests share batches, and take turns."""

import threading
from typing import NamedTuple

import pytest

from asrtool.serving.batcher import Batcher


class Cut(NamedTuple):
    name: str
    seconds: float = 1e9  # so that one piece fills a round


class Engine:
    """Notes its batches, and holds the first until it is told to go on."""

    def __init__(self):
        self.seen, self.busy, self.go = [], threading.Event(), threading.Event()

    def padded_seconds(self, seconds):
        return seconds

    def batches(self, cuts):
        return [cuts]

    def decode(self, cuts):
        self.seen.append([cut.name for cut in cuts])
        self.busy.set()
        assert self.go.wait(30)
        if "fault" in self.seen[-1]:
            raise RuntimeError("shapes differ")
        return [name.upper() for name in self.seen[-1]]


@pytest.fixture
def batcher(monkeypatch):
    monkeypatch.setattr("asrtool.serving.batcher.ROUND_SECONDS", 0)
    yield (batcher := Batcher())
    batcher.close()


def test_short_requests_join_the_next_batch_of_a_long_one(batcher):
    engine = Engine()
    long = batcher.submit(engine, [Cut(f"long{n}") for n in range(3)])
    assert engine.busy.wait(30)
    short = [*batcher.submit(engine, [Cut("a")]), *batcher.submit(engine, [Cut("b")])]
    engine.go.set()
    assert [future.result() for future in short + long] == ["A", "B", "LONG0", "LONG1", "LONG2"]
    assert engine.seen == [["long0"], ["long1", "a", "b"], ["long2"]]


def test_a_fast_model_takes_many_pieces_of_a_request_at_once(batcher, monkeypatch):
    monkeypatch.setattr("asrtool.serving.batcher.ROUND_SECONDS", 1e6)
    (engine := Engine()).go.set()
    batcher.decode(engine, list(map(Cut, "abcd")))
    assert engine.seen == [["a"], ["b", "c", "d"]]


def test_other_options_have_other_batches_and_cancelled_pieces_have_none(batcher):
    first, second = Engine(), Engine()
    batcher.submit(first, [Cut("a")])
    assert first.busy.wait(30)
    dropped, kept = batcher.submit(first, [Cut("b"), Cut("c")])
    (other,) = batcher.submit(second, [Cut("d")])
    dropped.cancel()
    first.go.set(), second.go.set()
    assert (kept.result(), other.result(), first.seen, second.seen) == ("C", "D", [["a"], ["c"]], [["d"]])


def test_a_fault_of_our_own_does_not_stop_it(batcher):
    (engine := Engine()).go.set()
    with pytest.raises(RuntimeError, match="shapes differ"):
        batcher.decode(engine, [Cut("fault")])
    assert batcher.decode(engine, [Cut("a")]) == ["A"]


def test_a_round_waits_for_a_request_that_is_being_read(batcher, monkeypatch):
    monkeypatch.setattr(batcher, "_patience", 60)
    (engine := Engine()).go.set()
    with batcher.expecting():
        batcher.submit(engine, [Cut("a")])
        assert not engine.busy.wait(0.1)
        (second,) = batcher.submit(engine, [Cut("b")])
    assert (second.result(30), engine.seen) == ("B", [["a", "b"]])


def test_a_file_that_takes_long_to_read_holds_nobody_up(batcher):
    (engine := Engine()).go.set()
    with batcher.expecting():
        assert batcher.submit(engine, [Cut("a")])[0].result(30) == "A"
