"""Every corpus's recipe, from stage 1 to 5, with a tiny model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import yaml

from asrtool.config import load_config
from asrtool.data.tables import read_table
from asrtool.training.config import ExperimentConfig

TINY = {
    "subsampler": {"kind": "conv2d", "channels": [2, 2]},
    "encoder": {"kind": "conformer", "layers": 1, "dim": 8, "heads": 1, "feed_forward": 8},
    "ctc": {},
}
RANDOM = np.random.default_rng(0)


def noise():
    return RANDOM.integers(-3000, 3000, 16000, np.int16)


def write(path, contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(contents, np.ndarray):
        soundfile.write(path, contents, 16000)
    else:
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)


@pytest.fixture
def run_recipe(project, command):
    """Runs a recipe with its own features and tokens, and gives each scored set's references."""

    def replay(*arguments):
        # Each process of stages 2 to 4 would spend longer importing torch than working.
        pinned = (project.root / ".asrtool-python").read_text()
        project.stub_commands()
        project.run(*arguments, "--stage", 2, "--stop-stage", 4)
        (project.root / ".asrtool-python").write_text(pinned)
        for placeholder in ("feats", "exp"):
            shutil.rmtree(project.cwd / "work" / placeholder)
        for call in project.commands():
            command(*call)

    def run(recipe, corpus, *options, in_process=True):
        own = project.root / f"egs/{recipe}/conf/conformer.yaml"
        settings = yaml.safe_load((own if own.exists() else project.root / "conf/conformer.yaml").read_text())
        settings |= {"model": TINY, "augment": {}, "train": {"epochs": 1, "precision": "fp32"}}
        write(project.cwd / "tiny.yaml", yaml.safe_dump(settings | {"decode": {"beam": 1}}))
        arguments = [
            "--recipe",
            recipe,
            "--corpus",
            corpus,
            "--config",
            "tiny.yaml",
            "--work",
            "work",
            *options,
        ]
        if in_process:
            project.run(*arguments, "--stop-stage", 1)
            replay(*arguments)
        table = project.run(*arguments, "--stage", 5 if in_process else 1).stdout
        scored = [line.split("|")[1].strip() for line in table.splitlines()[2:]]
        references = {name: read_table(project.cwd / f"work/data/{name}/text") for name in scored}
        for name in scored:
            assert (
                read_table(project.cwd / f"work/exp/tiny/decode_{name}/text").keys()
                == references[name].keys()
            )
        return references

    return run


def test_librispeech(run_recipe, real_data):
    references = run_recipe("librispeech", real_data / "LibriSpeech")
    assert {name: len(texts) for name, texts in references.items()} == {"dev": 18, "test-other": 50}


@pytest.mark.parametrize("language", ["en", "de", "zh-CN"])
def test_commonvoice(run_recipe, project, real_data, language):
    source, corpus = real_data / "commonvoice" / language, project.cwd / language
    lines = (source / "validated.tsv").read_bytes().splitlines(keepends=True)
    write(corpus / "validated.tsv", b"".join(lines[:11]))
    (corpus / "clips").symlink_to(source / "clips")
    assert list(run_recipe("commonvoice", corpus)) == ["dev", "test"]


def test_ksponspeech(run_recipe, project):
    corpus = project.cwd / "KsponSpeech"
    for name in ("train", "dev", "eval_clean"):
        write(corpus / f"{name}/K_{name}.pcm", noise().tobytes())
        write(corpus / f"scripts/{name}.trn", f"{name}/K_{name}.pcm :: b/ (3시)/(세 시)에.\n")
    references = run_recipe("ksponspeech", corpus, "--transcript", "spelling")
    assert references == {"dev": {"K_dev": "3시에"}, "eval_clean": {"K_eval_clean": "3시에"}}


def test_aishell(run_recipe, project):
    corpus = project.cwd / "data_aishell"
    for name in ("train", "dev", "test"):
        write(corpus / f"wav/{name}/S{name}/W{name}.wav", noise())
    write(corpus / "transcript/aishell_transcript_v0.8.txt", "Wtrain 楼市 成交\nWdev 楼市\nWtest 成 交\n")
    assert run_recipe("aishell", corpus) == {"dev": {"Wdev": "楼市"}, "test": {"Wtest": "成交"}}


def test_custom(run_recipe, project):
    for n in range(4):
        write(project.cwd / f"my clips/take {n}.wav", noise())
        write(project.cwd / f"my clips/take {n}.txt", "Red fox")
    references = run_recipe("custom", "my clips", "--test-sets", "dev", in_process=False)
    assert list(references["dev"].values()) == ["Red fox"]


def test_custom_leaves_the_kind_of_corpus_to_prep_unless_it_is_told(stubbed):
    for options, kind in (([], "auto"), (["--kind", "folder"], "folder")):
        stubbed.run("--recipe", "custom", "--corpus", ".", "--stop-stage", 1, *options)
        assert stubbed.commands("prep")[0][1] == kind


def test_librispeech_hours_choose_the_parts(stubbed):
    parts = ["train-clean-100", "train-clean-360", "train-other-500"]
    for part in parts:
        (stubbed.cwd / "LibriSpeech" / part).mkdir(parents=True)
    sets = " ".join([*parts, "dev-clean", "test-clean"])
    options = ["--recipe", "librispeech", "--corpus", ".", "--stop-stage", 3, "--hours"]
    stubbed.run(*options, 100, SETS=sets)
    assert stubbed.commands("train")[0][2].endswith("/train-clean-100")
    stubbed.run(*options, 960, SETS=sets)
    assert [path.rpartition("/")[2] for path in stubbed.commands("data")[0][2:]] == ["train_all", *parts]
    shutil.rmtree(stubbed.cwd / "LibriSpeech/train-other-500")
    assert "needs train-other-500" in stubbed.run(*options, 960, fails=True).stderr


@pytest.mark.parametrize("recipe", ["commonvoice", "ksponspeech", "aishell", "custom"])
def test_the_recipes_config_is_valid(recipe):
    config = load_config(ExperimentConfig, Path(__file__).parents[2] / f"egs/{recipe}/conf/conformer.yaml")
    assert config.tokens.kind == ("bpe" if recipe == "custom" else "char")
