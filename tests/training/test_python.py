"""`asrtool.train`: its result, the steps after training, and the files that it may replace."""

import gzip
import json
import os
import shutil
import signal

import pytest
import torch
import yaml

import asrtool
from asrtool import UserError
from asrtool.config import read_yaml
from tests.runs import model_bytes

BOTH = ["lm={order: 2}", "tune=true", "decode.ctc_weight=1", "decode.penalty=0"]


@pytest.fixture
def run(small_run, tmp_path):
    return shutil.copytree(small_run, tmp_path / "run")


def test_a_dict_trains_as_its_file_does_and_leaves_the_host_as_it_was(small_corpus, small_run, tmp_path):
    def host():
        handlers = [signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)]
        return dict(os.environ), torch.get_num_threads(), torch.get_rng_state().tolist(), handlers

    before, seen, data = host(), [], (str(small_corpus.train), small_corpus.dev)
    result = asrtool.train(
        read_yaml(small_corpus.config), *data, tmp_path, callbacks=[seen.append], device="cpu"
    )
    assert host() == before
    assert result.model == tmp_path / "model" and model_bytes(tmp_path) == model_bytes(small_run)
    assert seen == result.history == list(map(json.loads, (tmp_path / "log.jsonl").read_text().splitlines()))
    assert seen[1]["dev_loss"] < result.scores["dev_loss"] < seen[0]["dev_loss"]  # the mean of both epochs


def test_a_mistake_in_a_dict_is_a_user_error(small_corpus, tmp_path):
    with pytest.raises(UserError, match=r"unknown key train\.epoch; did you mean 'epochs'"):
        asrtool.train(
            {"model": {"ctc": {}}, "train": {"epoch": 1}}, small_corpus.train, small_corpus.dev, tmp_path
        )


def test_a_callback_that_raises_stops_a_run_which_can_go_on(small_corpus, small_run, tmp_path):
    with pytest.raises(ZeroDivisionError):
        small_corpus.fit(tmp_path, callbacks=[lambda record: 1 / 0])
    seen = []
    small_corpus.fit(tmp_path, callbacks=[seen.append])
    assert [record["epoch"] for record in seen] == [2] and model_bytes(tmp_path) == model_bytes(small_run)


def test_the_lm_and_the_weights_are_those_of_their_commands(small_corpus, run, command, tmp_path):
    model = small_corpus.fit(run, *BOTH)
    command("lm", model, small_corpus.train, tmp_path / "lm.arpa", "--order", 2)
    command(
        "tune", model, small_corpus.dev, "--ctc-weight", 1, "--penalty", 0, "--out", tmp_path / "tuned.yaml"
    )
    assert (model / "lm.arpa").read_bytes() == (tmp_path / "lm.arpa").read_bytes()
    assert read_yaml(model / "tuned.yaml") == read_yaml(tmp_path / "tuned.yaml")
    command("lm", model, small_corpus.train, model / "lm.arpa", "--order", 1)
    assert "2-grams" not in (model / "lm.arpa").read_text()


def test_only_the_steps_whose_inputs_changed_are_done_again(small_corpus, run, caplog, tmp_path):
    def made(*overrides):
        caplog.clear()
        small_corpus.fit(run, *BOTH, "decode.lm_weight=0.5", f"lm.text={tmp_path}/more.txt", *overrides)
        return [line.rpartition("/")[2] for line in caplog.messages if line.startswith("made ")]

    (tmp_path / "more.txt").write_text("one two\n")
    assert made() == ["lm.arpa", "tuned.yaml"]
    assert made() == []
    assert made("train.epochs=3") == ["tuned.yaml"]
    (tmp_path / "more.txt").write_text("two one\n")
    assert made("train.epochs=3") == ["lm.arpa", "tuned.yaml"]
    made("train.epochs=3", "lm=null", "tune=false")
    assert not {"lm.arpa", "tuned.yaml"} & set(os.listdir(run / "model"))


def test_a_ready_arpa_file_becomes_the_models_own(small_corpus, run, command, tmp_path):
    ready = tmp_path / "words.arpa.gz"
    command("lm", run / "model", small_corpus.train, ready, "--words")
    model = small_corpus.fit(run, f"lm.arpa={ready}")
    assert "\\data\\" in gzip.decompress((model / "lm.arpa").read_bytes()).decode()
    decode = ["decode", model, small_corpus.dev, "--nbest", 2]
    assert command(*decode) == command(*decode, "--lm", ready) != command(*decode, "--no-lm")


def test_a_missing_text_is_named_before_training(small_corpus, tmp_path):
    with pytest.raises(UserError, match=r"novels\.txt: no such file"):
        small_corpus.fit(tmp_path / "run", "lm.text=novels.txt")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    "name", ["log.jsonl", "curves.png", "model/config.yaml", "model/tokens.txt", "model/lm.arpa"]
)
def test_a_users_file_is_refused_before_training(small_corpus, tmp_path, name):
    (tmp_path / "model").mkdir()
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} would be lost"):
        small_corpus.fit(tmp_path, "lm={}")
    assert (tmp_path / name).read_text() == "mine" and not (tmp_path / "checkpoints").exists()


def test_an_edited_model_is_replaced_only_with_overwrite_and_other_files_stay(small_corpus, run, command):
    config = run / "model/config.yaml"
    command("lm", run / "model", small_corpus.train, run / "model/lm.arpa")
    config.write_text(yaml.safe_dump(read_yaml(config) | {"decode": {"beam": 7}}))
    with pytest.raises(UserError, match=r"config\.yaml would be lost"):
        small_corpus.fit(run, "train.epochs=3")
    command("train", *small_corpus.arguments(run), "--overwrite")
    assert read_yaml(config)["decode"]["beam"] == 2 and (run / "model/lm.arpa").exists()


def test_the_expected_time_comes_first_and_leaves_out_compiling(small_corpus, tmp_path, monkeypatch, caplog):
    from asrtool.training import fit
    from asrtool.training.updates import Updater

    clock, shapes, step = [0.0], set(), Updater.step

    def timed(self, batches, rate, number=0):
        shape = batches[0].features.values.shape
        clock[0] += 60 if shape in shapes else 600
        shapes.add(shape)
        return step(self, batches, rate, number)

    monkeypatch.setattr(Updater, "step", timed)
    monkeypatch.setattr(fit, "monotonic", lambda: clock[0])
    result = asrtool.train(small_corpus.config, small_corpus.train, small_corpus.dev, tmp_path, device="cpu")
    before, _, _ = caplog.text.partition("epoch 1/2")
    minutes = float(before.partition("expected to take about ")[2].partition(" minutes")[0])
    assert minutes == pytest.approx(result.history[-1]["steps"], rel=0.3)
