"""The Mini LibriSpeech recipe's own steps: its tuning set, and where its language model comes from."""

from itertools import pairwise

import numpy as np
import pytest
import soundfile
import yaml

from asrtool.config import load_config
from asrtool.data.tables import read_table
from asrtool.training.config import ExperimentConfig
from tests.runs import ROOT

RECIPE = ["--recipe", "mini_librispeech", "--work", "work"]


def train_settings(stubbed):
    (call,) = stubbed.commands("train")
    settings = [value.split("=", 1) for flag, value in pairwise(call) if flag == "--set"]
    return [(key, yaml.safe_load(value)) for key, value in settings]


@pytest.fixture
def at_training(stubbed):
    for name in ("train-clean-5", "dev-tuning"):
        for folder in ("data", "feats"):
            (stubbed.cwd / "work" / folder / name).mkdir(parents=True)
            (stubbed.cwd / "work" / folder / name / "text").write_text("u1 A\n")
    return stubbed


def test_the_config_is_valid():
    config = load_config(ExperimentConfig, ROOT / "egs/mini_librispeech/conf/conformer.yaml")
    assert config.lm.words


def test_the_tuning_set_and_the_rest_divide_dev_clean_2(project):
    random = np.random.default_rng(0)
    for part, speaker in (("train-clean-5", 1), ("dev-clean-2", 2)):
        chapter = project.cwd / f"corpus/{part}/{speaker}/7"
        chapter.mkdir(parents=True)
        keys = [f"{speaker}-7-{n}" for n in range(3)]
        (chapter / f"{speaker}-7.trans.txt").write_text("".join(f"{key} A WORD\n" for key in keys))
        for key in keys:
            soundfile.write(chapter / f"{key}.flac", random.uniform(-0.1, 0.1, 8000), 16000)
    (project.cwd / "ids").write_text("2-7-1\n")
    project.run(*RECIPE, "--corpus", "corpus", "--tuning-ids", "ids", "--stop-stage", 1)
    sets = {name: list(read_table(project.cwd / f"work/data/dev-{name}/text")) for name in ("tuning", "rest")}
    assert sets == {"tuning": ["2-7-1"], "rest": ["2-7-0", "2-7-2"]}


def test_the_text_is_remembered_whatever_its_name(at_training):
    text = at_training.cwd / "it's: #1, [a].txt"
    text.write_text("A WORD\n")
    for options in (["--lm-text", text.name], []):
        at_training.run(*RECIPE, "--stage", 3, "--stop-stage", 3, *options)
        assert train_settings(at_training) == [("lm.text", str(text))]


def test_the_published_model_serves_once_it_is_there(at_training):
    assert "--lm-text" in at_training.run(*RECIPE, "--stage", 3, "--stop-stage", 3).stderr
    assert train_settings(at_training) == []
    published = at_training.cwd / "work/3-gram.pruned.1e-7.arpa.gz"
    published.touch()
    at_training.run(*RECIPE, "--stage", 3, "--stop-stage", 3)
    assert train_settings(at_training) == [("lm.arpa", str(published))]
