"""Runs that are stopped, killed or short of disk end with the weights of an unbroken run, bit for bit."""

import errno
import os
import random
import resource
import signal
import time

import pytest
import torch

from asrtool.errors import Stopped
from asrtool.training.speech import SpeechTask
from tests.runs import before_step, finish, model_bytes, run_asrtool, start, wait_until

SAVE_EACH_STEP = "train.checkpoint_minutes=0"


def position(directory):
    progress = torch.load(directory / "checkpoints/latest.pt")["progress"]
    return progress["epoch"], progress["step"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGINT])
def test_a_signal_saves_and_exits(small_corpus, small_run, tmp_path, monkeypatch, number):
    handler = signal.getsignal(number)
    before_step(monkeypatch, 1, lambda _: signal.raise_signal(number))
    with pytest.raises(Stopped) as stopped:
        small_corpus.fit(tmp_path)
    assert stopped.value.signal == number
    assert position(tmp_path) == (1, 2)
    assert signal.getsignal(number) == handler
    small_corpus.fit(tmp_path)
    assert model_bytes(tmp_path) == model_bytes(small_run)


def test_a_signal_cuts_validation_short_and_it_is_done_again(small_corpus, small_run, tmp_path, monkeypatch):
    evaluate = SpeechTask.evaluate

    def signalled(self, batches):
        signal.raise_signal(signal.SIGTERM)
        return evaluate(self, batches)

    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(SpeechTask, "evaluate", signalled)
        small_corpus.fit(tmp_path)
    assert not (tmp_path / "log.jsonl").exists()
    small_corpus.fit(tmp_path)
    assert model_bytes(tmp_path) == model_bytes(small_run)
    logs = [(directory / "log.jsonl").read_text() for directory in (tmp_path, small_run)]
    assert logs[0].split('"seconds"')[0] == logs[1].split('"seconds"')[0]


@pytest.mark.parametrize("room", [0, 100, 30_000])
def test_a_failed_write_keeps_the_last_checkpoint(small_corpus, small_run, tmp_path, monkeypatch, room):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    before_step(monkeypatch, 2, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1])))
    try:
        with pytest.raises(OSError) as failed:
            small_corpus.fit(tmp_path, SAVE_EACH_STEP)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (failed.value.errno, failed.value.filename) == (
        errno.EFBIG,
        str(tmp_path / "checkpoints/latest.pt"),
    )
    assert position(tmp_path) == (1, 2)
    assert os.listdir(tmp_path / "checkpoints") == ["latest.pt"]
    small_corpus.fit(tmp_path)
    assert model_bytes(tmp_path) == model_bytes(small_run)


@pytest.mark.parametrize("kills", [2, pytest.param(int(os.getenv("KILLS", "6")), marks=pytest.mark.cluster)])
def test_sigkill_at_random_moments(small_corpus, tmp_path, kills):
    """Every other kill waits, from its moment on, for a file to be half written."""

    def train(directory):
        arguments = small_corpus.arguments(directory, SAVE_EACH_STEP, "train.epochs=4")
        process = start(run_asrtool, "train", *arguments)
        wait_until(directory.exists)
        return process

    def is_saving(directory):
        return any(directory.glob("**/.*.partial"))

    unbroken, began = train(tmp_path / "unbroken"), time.monotonic()
    assert finish(unbroken) == 0
    seconds, moments, places = time.monotonic() - began, random.Random(kills), []
    for attempt in range(10 * kills):
        directory, in_save = tmp_path / str(attempt), len(places) % 2 == 1
        process = train(directory)
        time.sleep(moments.uniform(0, seconds))
        while in_save and process.is_alive() and not is_saving(directory):
            time.sleep(0.0005)
        process.kill()
        if finish(process) != -signal.SIGKILL or (in_save and not is_saving(directory)):
            continue  # too late
        saved = (directory / "checkpoints/latest.pt").exists()
        places.append((position(directory) if saved else "no checkpoint", is_saving(directory)))
        assert finish(train(directory)) == 0
        assert model_bytes(directory) == model_bytes(tmp_path / "unbroken"), places
        if len(places) == kills:
            break
    print("killed at (epoch and step, during a save):", *places)
    assert len(places) == kills
