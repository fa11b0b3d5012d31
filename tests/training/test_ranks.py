"""Several gloo ranks against one process. They meet through a file and talk on loopback."""

import json
import math
import os
import signal
import sys
from contextlib import nullcontext

import pytest
import torch
import torch.distributed as dist

from asrtool.errors import Stopped, UserError
from asrtool.training import experiment, records
from asrtool.training.fit import plan
from asrtool.training.ranks import Ranks
from tests.runs import EXACT, before_step, distance, finish, model_bytes, start


def run_rank(ranks, corpus, directory, overrides, meeting, prepare):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{meeting}", rank=ranks.rank, world_size=ranks.size)
    records.draw_curves = lambda *arguments: None
    experiment.joined = lambda device: nullcontext((ranks, torch.device(device)))
    if prepare and ranks.rank == 1:
        directory = prepare(directory) or directory
    try:
        corpus.fit(directory, *overrides)
    except Stopped as stopped:
        sys.exit(128 + stopped.signal)
    except UserError as error:
        meeting.with_name(f"error.{ranks.rank}").write_text(str(error))
        sys.exit(1)


@pytest.fixture
def together(small_corpus, tmp_path_factory):
    """Gives the ranks' exit statuses and errors. Rank 1 first calls `prepare`."""

    def run(size, directory, *overrides, prepare=None):
        meeting = tmp_path_factory.mktemp("ranks") / "meeting"
        arguments = (small_corpus, directory, overrides, meeting, prepare)
        processes = [start(run_rank, Ranks(rank, size), *arguments) for rank in range(size)]
        statuses = [finish(process) for process in processes]
        return statuses, [path.read_text() for path in meeting.parent.glob("error.*")]

    return run


def log_of(directory):
    lines = (directory / "log.jsonl").read_text().splitlines()
    return [json.loads(line) | {"seconds": 0} for line in lines]


@pytest.mark.parametrize(
    ("size", "accumulate", "batch_seconds", "batches"), [(2, 1, 7.5, 5), (2, 1, 9.5, 4), (3, 2, 5.5, 7)]
)
def test_ranks_have_the_weights_and_the_validation_of_one_process(
    small_corpus, together, tmp_path, size, accumulate, batch_seconds, batches
):
    settings = [*EXACT, f"train.batch_seconds={batch_seconds}"]
    assert len(plan(small_corpus.task(*settings), 1)) == batches
    small_corpus.fit(tmp_path / "one", *settings, f"train.accumulate={size * accumulate}")
    assert together(size, tmp_path / "many", *settings, f"train.accumulate={accumulate}") == ([0] * size, [])
    print("greatest difference:", distance(tmp_path / "many", tmp_path / "one"))
    assert distance(tmp_path / "many", tmp_path / "one") < 1e-5
    assert log_of(tmp_path / "many") == [
        pytest.approx(record, rel=1e-5) for record in log_of(tmp_path / "one")
    ]


def meet_a_nan(_):
    before_step(pytest.MonkeyPatch(), 1, lambda batches: batches[0].features.values.fill_(math.nan))


def get_a_signal(_):
    before_step(pytest.MonkeyPatch(), 1, lambda batches: signal.raise_signal(signal.SIGUSR1))


def see_an_empty_disk(directory):
    return directory / "elsewhere"


def test_a_nan_on_one_rank_is_skipped_on_all(together, tmp_path):
    assert together(2, tmp_path, prepare=meet_a_nan) == ([0, 0], [])
    assert [record["skipped_steps"] for record in log_of(tmp_path)] == [1, 0]
    assert math.isfinite(log_of(tmp_path)[-1]["dev_loss"])


def test_a_signal_to_one_rank_stops_all_and_they_resume_exactly(small_corpus, together, tmp_path):
    assert together(2, tmp_path / "stopped", prepare=get_a_signal) == ([128 + signal.SIGUSR1] * 2, [])
    statuses, errors = together(2, tmp_path / "stopped", prepare=see_an_empty_disk)
    assert statuses == [1, 1] and "rank 1 and rank 0 differ in checkpoint" in errors[0]
    with pytest.raises(UserError, match=r"train\.accumulate = 1 on 2 processes, not 1 on 1"):
        small_corpus.fit(tmp_path / "stopped")
    assert together(2, tmp_path / "stopped") == together(2, tmp_path / "unbroken") == ([0, 0], [])
    assert model_bytes(tmp_path / "stopped") == model_bytes(tmp_path / "unbroken")


def test_a_run_goes_on_with_fewer_processes_and_the_same_steps(small_corpus, together, tmp_path):
    together(2, tmp_path / "moved", *EXACT, prepare=get_a_signal)
    small_corpus.fit(tmp_path / "moved", *EXACT, "train.accumulate=2")
    small_corpus.fit(tmp_path / "one", *EXACT, "train.accumulate=2")
    assert distance(tmp_path / "moved", tmp_path / "one") < 1e-5
