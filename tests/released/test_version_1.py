"""What release a01b234 stored opens, and gives what it gave then."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.runs import ROOT

SEARCHES = {
    "greedy": "--search greedy",
    "own": "",
    "no_lm": "--no-lm",
    "token_ngram": "--lm tokens.arpa.gz",
    "neural": "--lm neural/model",
}
NUMBER = re.compile(r"-?\d+\.\d+")


@pytest.fixture
def gave(tmp_path, monkeypatch):
    """Makes a copy of the stored files the working directory."""
    shutil.unpack_archive(Path(__file__).with_name("version-1.tar.xz"), tmp_path, filter="data")
    for path in tmp_path.rglob("*.scp"):
        text = path.read_text().replace("@FOLDER@", str(tmp_path))
        path.write_text(text.replace("@CORPUS@", str(ROOT / "egs/demo/corpus")))
        shutil.copystat(path.with_name("spk2utt"), path)  # a later date would mean an edit by the user
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "gave.json").read_text())


def assert_alike(ours, theirs):
    assert NUMBER.sub("", ours) == NUMBER.sub("", theirs)
    expected = list(map(float, NUMBER.findall(theirs)))
    assert list(map(float, NUMBER.findall(ours))) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("search", SEARCHES)
def test_the_model_decodes_the_features_with_each_language_model(gave, command, search):
    options = SEARCHES[search].split()
    assert command("decode", "model", "feats/dev", "--precision", "fp32", *options) == gave["text"][search]


def test_the_model_gives_the_same_scores(gave, command):
    assert_alike(
        command(*["decode", "model", "feats/dev", "--precision", "fp32", "--no-lm", "--nbest", "2"]),
        gave["nbest"],
    )


@pytest.mark.parametrize("name", ["tokens.arpa.gz", "words.arpa", "neural/model"])
def test_language_models_have_the_same_perplexity(gave, command, name):
    assert_alike(command("lm", "model", "data/dev", name, "--evaluate"), gave["perplexity"][name])


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("stopped", "train speech.yaml feats/train feats/dev stopped"),
        ("stopped-lm", "lm model data/train stopped-lm --config text.yaml --dev data/dev"),
    ],
)
def test_a_run_stopped_in_an_epoch_goes_on_to_the_same_end(gave, command, name, line):
    before = steps_done(name)
    command(*line.split(), "--device", "cpu")
    history = [json.loads(record) for record in Path(name, "log.jsonl").read_text().splitlines()]
    assert 0 < before < history[-1]["steps"]
    for ours, theirs in zip(history, gave["history"][name], strict=True):
        assert ours["steps"] == theirs["steps"]
        # Muon works in bf16 where the processor has it.
        assert ours["train_loss"] == pytest.approx(theirs["train_loss"], rel=0.02)
        assert ours["dev_loss"] == pytest.approx(theirs["dev_loss"], rel=0.02)


def steps_done(name):
    import torch

    return torch.load(Path(name, "checkpoints/latest.pt"))["progress"]["total_steps"]


@pytest.mark.parametrize(
    "line",
    [
        "data subset data/dev few/dev --first 3",
        "feats few/dev feats/dev --config speech.yaml --compress",
        "decode model few/dev --out decoded --format srt --search greedy",
        "score few/dev decoded --out decoded/score --unit char",
        "lm model data/train tokens.arpa.gz --order 2",
        "tune model feats/dev --out model/tuned.yaml",
    ],
)
def test_a_command_writes_again_where_the_release_wrote(gave, command, line):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}

    before = stamps()
    command(*line.split())
    assert any(before.get(path, stamp) != stamp for path, stamp in stamps().items())
