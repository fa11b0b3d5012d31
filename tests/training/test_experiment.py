"""Whole runs in one process: what they write, when they go on, and what they refuse."""

import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from asrtool.data.tables import read_table
from asrtool.errors import UserError
from asrtool.files import exclusive_use
from asrtool.runtime.weights import load_weights
from asrtool.training.checkpoints import Progress
from asrtool.training.dataset import Dataset
from asrtool.training.speech import SpeechTask
from asrtool.training.updates import Updater
from tests.runs import model_bytes


def records(directory):
    return [json.loads(line) for line in (directory / "log.jsonl").read_text().splitlines()]


@pytest.fixture
def finished(small_run, tmp_path):
    return shutil.copytree(small_run, tmp_path / "finished")


def with_dev_losses(monkeypatch, *losses):
    scores = iter(losses)
    monkeypatch.setattr(SpeechTask, "evaluate", lambda *_: {"dev_loss": next(scores), "dev_error": 50.0})


def test_a_run_learns_and_records_each_epoch(small_run):
    first, second = records(small_run)
    assert (first["epoch"], second["epoch"]) == (1, 2)
    assert second["dev_loss"] < first["dev_loss"]
    assert second["dev_loss"] == pytest.approx(0.3 * second["dev_ctc"] + 0.7 * second["dev_decoder"])
    assert second["lr"] == pytest.approx(1e-3 * 0.01)
    assert (small_run / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_seed_decides_the_weights(small_corpus, small_run, tmp_path):
    assert model_bytes(small_corpus.fit(tmp_path / "same").parent) == model_bytes(small_run)
    assert model_bytes(small_corpus.fit(tmp_path / "other", "train.seed=2").parent) != model_bytes(small_run)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_two_epochs_and_then_two_more_are_four(small_corpus, tmp_path, optimizer):
    # This schedule does not depend on the run's length.
    settings = ["train.schedule={kind: warmup, steps: 3}", f"train.optimizer.kind={optimizer}"]
    small_corpus.fit(tmp_path / "whole", *settings, "train.epochs=4")
    small_corpus.fit(tmp_path / "parts", *settings)
    small_corpus.fit(tmp_path / "parts", *settings, "train.epochs=4")
    assert [record["epoch"] for record in records(tmp_path / "parts")] == [1, 2, 3, 4]
    assert model_bytes(tmp_path / "parts") == model_bytes(tmp_path / "whole")


def test_a_finished_run_trains_no_more(small_corpus, small_run, finished, monkeypatch):
    monkeypatch.setattr(Updater, "backward", None)
    small_corpus.fit(finished)
    assert model_bytes(finished) == model_bytes(small_run)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.encoder.dim=32", r"model\.encoder\.dim = 16, not 32"),
        ("train.optimizer.lr=0.1", r"train\.optimizer\.lr = 0\.001, not 0\.1"),
        ("train.accumulate=2", r"train\.accumulate = 1 on 1 processes, not 2 on 1"),
        ("train.epochs=1", r"past train\.epochs = 1"),
    ],
)
def test_other_settings_are_refused_by_name(small_corpus, small_run, finished, change, message):
    with pytest.raises(UserError, match=message):
        small_corpus.fit(finished, change)
    assert model_bytes(finished) == model_bytes(small_run)


def test_other_data_is_refused(small_corpus, finished):
    with pytest.raises(UserError, match="other training data"):
        small_corpus.fit(finished, train=small_corpus.dev)


def test_a_damaged_or_lost_checkpoint_never_restarts_the_run(small_corpus, small_run, finished):
    latest = finished / "checkpoints/latest.pt"
    latest.write_bytes(latest.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"latest\.pt: damaged"):
        small_corpus.fit(finished)
    latest.unlink()
    with pytest.raises(UserError, match="would be lost, and there is no checkpoint"):
        small_corpus.fit(finished)
    assert model_bytes(finished) == model_bytes(small_run)


def test_a_second_run_in_one_directory_is_refused(small_corpus, tmp_path):
    with exclusive_use(tmp_path), pytest.raises(UserError, match="another run is using"):
        small_corpus.fit(tmp_path)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_missing_gpu_is_an_error(small_corpus, command, tmp_path, monkeypatch, processes):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(UserError, match="sees 0 GPUs"):
        command("train", *small_corpus.arguments(tmp_path / "exp"), "--device", "cuda", "--nj", processes)
    assert not (tmp_path / "exp").exists()


def test_the_model_is_the_mean_of_the_best_epochs_and_patience_stops(small_corpus, tmp_path, monkeypatch):
    with_dev_losses(monkeypatch, 2.0, 3.0, 1.0, 4.0, 2.5, 1.5)
    small_corpus.fit(tmp_path, "train.epochs=9", "train.patience=2")
    assert len(records(tmp_path)) == 5
    kept = sorted((tmp_path / "checkpoints").glob("epoch-*"))
    assert [path.stem for path in kept] == ["epoch-1", "epoch-3"]
    first, third = map(load_weights, kept)
    for name, weight in load_weights(tmp_path / "model/model.safetensors").items():
        torch.testing.assert_close(weight, ((first[name] + third[name]) / 2).to(weight.dtype))


def test_an_epoch_whose_dev_loss_is_nan_is_the_worst():
    history = [{"epoch": n, "dev_loss": loss} for n, loss in enumerate([math.nan, 2, 1, math.nan, 2], 1)]
    assert Progress(history=history).ranking("dev_loss") == [3, 5, 2, 4, 1]


def test_fewer_epochs_than_asked_are_averaged_and_named(small_corpus, small_run, finished, caplog):
    small_corpus.fit(finished, "train.average=5")
    assert "averaging epochs 1, 2, chosen by dev_loss (5 asked for, 2 kept)" in caplog.text
    assert model_bytes(finished) == model_bytes(small_run)


def test_unusable_utterances_are_dropped_and_listed(small_corpus, tmp_path, caplog):
    # 11 encoder frames hold 11 labels, or 6 equal ones with the blanks between them.
    clips = {
        "empty": (0, "go"),
        "ten_ms": (0.01, "go"),
        "ten_minutes": (600, "go"),
        "fits": (0.5, "go up " * 5 + "go"),
        "too_many": (0.5, "go up " * 6),
        "repeats_fit": (0.5, "go " * 6),
        "repeats": (0.5, "go " * 7),
    }
    assert small_corpus.task().model.output_lengths(torch.tensor([48])).item() == 11
    utterances = read_data_dir(small_corpus.audio)[:3]
    for key, (seconds, text) in clips.items():
        soundfile.write(tmp_path / f"{key}.wav", np.zeros(round(seconds * 16000), np.int16), 16000)
        utterances.append(Utterance(key, key, text, str(tmp_path / f"{key}.wav")))
    write_data_dir(tmp_path / "data", utterances)
    small_corpus.fit(tmp_path / "exp", "train.epochs=1", train=tmp_path / "data")
    reasons = {key: why.split()[:2] for key, why in read_table(tmp_path / "exp/dropped_train.txt").items()}
    short, crowded = ["too", "short"], ["more", "tokens"]
    expected = {"empty": short, "ten_ms": short, "too_many": crowded, "repeats": crowded}
    assert reasons == expected | {"ten_minutes": ["longer", "than"]}
    assert caplog.text.index(
        "dropped 1, longer than train.max_seconds (40): ten_minutes"
    ) < caplog.text.index("epoch 1/1")
    assert records(tmp_path / "exp")[0]["skipped_steps"] == 0


def test_no_usable_utterance_is_an_error(small_corpus, tmp_path):
    with pytest.raises(UserError, match="no train utterance is usable"):
        small_corpus.fit(tmp_path, "train.max_seconds=0.1")


def test_the_largest_batch_comes_before_the_first_step(small_corpus, tmp_path, monkeypatch):
    sizes, step = [], Updater.step

    def noting(self, batches, rate, number=0):
        lengths = batches[0].features.lengths
        sizes.append((rate > 0, len(lengths) * int(lengths.max())))
        return step(self, batches, rate, number)

    monkeypatch.setattr(Updater, "step", noting)
    small_corpus.fit(tmp_path, "train.epochs=1")
    assert sizes == sorted(sizes, key=lambda size: size[0])
    assert max(size for counts, size in sizes if not counts) == max(size for counts, size in sizes if counts)


def poison(monkeypatch, is_poisoned):
    load = Dataset.load

    def poisoned(self, indices, seed=()):
        batch = load(self, indices, seed)
        if seed and any(is_poisoned(self.examples[index].utterance.id) for index in indices):
            batch.features.values[0, 0, 0] = math.nan
        return batch

    monkeypatch.setattr(Dataset, "load", poisoned)


def test_a_nan_step_is_skipped_counted_and_named(small_corpus, tmp_path, monkeypatch, caplog):
    poison(monkeypatch, lambda key: key == "f5-01")
    model = small_corpus.fit(tmp_path)
    assert [record["skipped_steps"] for record in records(tmp_path)] == [1, 1]
    assert ["f5-01" in message for message in caplog.messages if "not finite" in message] == [True, True]
    assert all(weight.isfinite().all() for weight in load_weights(model / "model.safetensors").values())


def test_a_run_of_nan_steps_stops_with_the_ids(small_corpus, tmp_path, monkeypatch):
    poison(monkeypatch, lambda key: True)
    with pytest.raises(UserError, match=r"steps in a row were NaN or infinite, on .*f5-01"):
        small_corpus.fit(tmp_path)
    assert not (tmp_path / "model").exists()


def test_tensorboard_has_the_logs_figures(small_corpus, tmp_path):
    small_corpus.fit(tmp_path, "train.tensorboard=true")
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("dev/loss")
    expected = {record["epoch"]: record["dev_loss"] for record in records(tmp_path)}
    assert {event.step: event.value for event in events} == pytest.approx(expected)


def test_audio_trains_as_its_stored_features_do(small_corpus, small_run, tmp_path):
    write_data_dir(tmp_path / "data", [replace(u, features=None) for u in read_data_dir(small_corpus.train)])
    small_corpus.fit(tmp_path / "exp", train=tmp_path / "data")
    assert model_bytes(tmp_path / "exp") == model_bytes(small_run)
