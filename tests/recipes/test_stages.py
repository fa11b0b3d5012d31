"""What the stages call and when. The commands are stubs here; test_demo.py runs the real ones."""

import json
import os
from pathlib import Path

import pytest

from asrtool.data.datadir import Utterance
from asrtool.data.digests import TRAINED_ON, audio_digests

SPLIT_RECIPE = """
source "$(dirname "$0")/../../bin/stages.sh"
config=$root/egs/demo/conf/conformer.yaml
train_sets=(train-a train-b train-c)
dev_sets=(dev-a dev-b)
test_sets=(test-a test-b)
unit=char
text_form=phonetic
recipe_options=("text-form FORM  which transcript")
configure() { prep_options+=(--form "$text_form"); }
run_recipe "$@"
"""


@pytest.fixture
def split_recipe(stubbed):
    (stubbed.root / "egs/split").mkdir()
    (stubbed.root / "egs/split/run.sh").write_text(SPLIT_RECIPE)
    return ["--recipe", "split", "--corpus", stubbed.cwd]


def names(commands, position):
    return [Path(command[position]).name for command in commands]


def test_default_layout_and_order(stubbed):
    stubbed.run("--stop-stage", 4)
    work, config = stubbed.root / "work/demo", str(stubbed.root / "egs/demo/conf/conformer.yaml")
    exp, device = f"{work}/exp/conformer", ["--device", "auto"]
    held_out, trusting = ["--config", config, "--train-dir", f"{work}/data/train"], [*device, "--trust-code"]
    assert stubbed.commands() == [
        ["prep", "demo", f"{stubbed.root}/egs/demo/corpus", f"{work}/data"],
        ["feats", f"{work}/data/train", f"{work}/feats/train", "--config", config, "--perturb"],
        ["feats", f"{work}/data/dev", f"{work}/feats/dev", *held_out],
        ["feats", f"{work}/data/test", f"{work}/feats/test", *held_out],
        ["train", config, f"{work}/feats/train", f"{work}/feats/dev", exp, *device],
        ["decode", f"{exp}/model", f"{work}/feats/dev", "--out", f"{exp}/decode_dev", *trusting],
        ["decode", f"{exp}/model", f"{work}/feats/test", "--out", f"{exp}/decode_test", *trusting],
    ]
    assert "output of train" in (work / "log/3_train.conformer.log").read_text()


def test_values_are_literal_and_paths_start_at_the_working_directory(stubbed):
    (stubbed.cwd / "my.v2.yaml").write_text("model: {ctc: {}}")
    (stubbed.cwd / "a corpus").mkdir()
    setting = "tokens.symbols=['<noise>', \"$(touch ran)\", *]"
    options = ["--corpus", "a corpus", "--work=a $HOME/", "--config", "my.v2.yaml", "--set", setting]
    stubbed.run(*options, "--ngpu", 1, "--stop_stage", 3, "--prep-option", "--encoding=cp949")
    work = stubbed.cwd / "a $HOME"
    assert stubbed.commands("prep")[0][2:] == [f"{stubbed.cwd}/a corpus", f"{work}/data", "--encoding=cp949"]
    [train] = stubbed.commands("train")
    assert train[1] == f"{stubbed.cwd}/my.v2.yaml"
    assert train[4:] == [f"{work}/exp/my.v2", "--set", setting, "--device", "cuda"]
    assert not (stubbed.cwd / "ran").exists()


def test_shards_and_gpus_reach_their_stages(stubbed):
    stubbed.run("--ngpu", 2, "--stop-stage", 4)
    assert "--nj" not in stubbed.commands("feats")[0]
    for name in ("train", "decode"):
        assert "--device cuda --nj 2" in " ".join(stubbed.commands(name)[0])
    stubbed.run("--nj", 4, "--cmd", "slurm -p short", "--stop-stage", 4)
    assert "--nj" not in stubbed.commands("train")[0]
    for name in ("feats", "decode"):
        assert "--nj|4|--cmd|slurm -p short" in "|".join(stubbed.commands(name)[-1])


def test_a_restart_remembers_the_corpus(stubbed):
    stubbed.run("--recipe", "an4", "--corpus", ".", "--stop-stage", 0)
    stubbed.run("--recipe", "an4", "--stage", 1, "--stop-stage", 1)
    [prep] = stubbed.commands()
    assert Path(prep[2]) == stubbed.cwd


def test_a_run_from_the_start_forgets_a_mistaken_corpus(stubbed):
    stubbed.run("--corpus", ".", fails=True, FAILING="prep")
    stubbed.run("--stop-stage", 1)
    assert stubbed.commands("prep")[0][2] == f"{stubbed.root}/egs/demo/corpus"


def test_search_settings_reach_a_restart_at_decoding(stubbed):
    stubbed.run("--tag", "b", "--stop-stage", 3)
    options = ["--set", "decode.ctc_weight=0.5", "--set", "train.epochs=1", "--test-sets", "train"]
    done = stubbed.run("--tag", "b", "--stage", 4, "--stop-stage", 4, "--ngpu", 0, *options)
    assert "only the --set keys that start with decode." in done.stderr
    [decode] = stubbed.commands()
    assert decode[4:] == [
        f"{stubbed.root}/work/demo/exp/b/decode_train",
        *["--set", "decode.ctc_weight=0.5", "--device", "cpu"],
    ]


def test_overwrite_reaches_every_command_and_the_table(stubbed):
    stubbed.run("--stop-stage", 4, "--overwrite")
    assert all("--overwrite" in command for command in stubbed.commands())
    table = stubbed.root / "work/demo/exp/conformer/results.md"
    table.write_text("my notes")
    options = ["--stage", 5, "--test-sets", "dev"]
    assert "results.md would be lost" in stubbed.run(*options, fails=True).stderr
    assert stubbed.run("--overwrite", *options).stdout == table.read_text() != "my notes"


def test_a_model_is_scored_on_its_training_data_only_under_that_name(stubbed):
    stubbed.run("--stop-stage", 3)
    work, audio = stubbed.root / "work/demo", stubbed.cwd / "a.wav"
    audio.write_bytes(b"the audio of every set")
    [digest] = audio_digests([Utterance("another id", "", audio=str(audio))])
    (work / "exp/conformer/model" / TRAINED_ON).write_text(digest)
    for stage in (4, 5):
        assert "was trained on 1 of the 1" in stubbed.run("--stage", stage, fails=True).stderr
        assert not stubbed.commands()
    stubbed.run("--stage", 4, "--stop-stage", 4, "--test-sets", "train")


def test_a_model_with_no_record_is_refused_once_the_sets_are_made_anew(stubbed):
    stubbed.run("--stop-stage", 3)
    exp = stubbed.root / "work/demo/exp/conformer"
    (exp / "checkpoints").mkdir()
    (exp / "checkpoints/latest.pt").touch()
    (exp / "model/model.safetensors").touch()
    stubbed.run("--stage", 4, "--stop-stage", 4)
    os.utime(exp / "model/model.safetensors", (0, 0))
    assert "start at --stage 3" in stubbed.run("--stage", 4, fails=True).stderr


def test_a_failure_stops_the_run_and_names_the_log(stubbed):
    done = stubbed.run(fails=True, FAILING="feats")
    assert done.returncode == 3
    assert [command[0] for command in stubbed.commands()] == ["prep", "feats"]
    assert "work/demo/log/2_feats.log" in done.stderr and "--stage 2" in done.stderr
    assert done.stdout == ""


def test_a_corpus_with_its_own_splits(stubbed, split_recipe):
    done = stubbed.run(*split_recipe, "--text-form", "spelling", SETS="train-a train-c dev-b test-b")
    assert stubbed.commands("prep")[0][4:] == ["--form", "spelling"]
    [combine] = stubbed.commands("data")
    assert [Path(path).name for path in combine[1:]] == ["combine", "train_all", "train-a", "train-c"]
    assert names(stubbed.commands("feats"), 1) == ["train_all", "dev-b", "test-b"]
    assert names(stubbed.commands("decode"), 2) == ["test-b"]
    heading, _, row = done.stdout.splitlines()
    assert heading.split("|")[2].strip() == "CER %" and row.startswith("| test-b |")


def test_one_training_part_is_used_as_it_is(stubbed, split_recipe):
    stubbed.run(*split_recipe, "--stop-stage", 3, SETS="train-b dev-a dev-b test-a")
    assert not stubbed.commands("data")
    assert [Path(path).name for path in stubbed.commands("train")[0][2:4]] == ["train-b", "dev-a"]


def test_a_set_left_by_another_corpus_is_not_trained_on(stubbed, split_recipe):
    stubbed.run(*split_recipe, "--stop-stage", 1, SETS="train-a train-b dev-a test-a")
    os.utime(stubbed.root / "work/split/data/train-b/text", (0, 0))  # bash 3.2 compares whole seconds
    done = stubbed.run(*split_recipe, fails=True, SETS="train-a dev-a test-a")
    assert "train-b is not from this corpus" in done.stderr


def test_a_recipe_with_no_download_asks_for_the_corpus(stubbed, split_recipe):
    assert "--corpus PATH" in stubbed.run("--recipe", "split", fails=True).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--recipe an5", "choose from: "),
        ("--recipe", "--recipe needs a name"),
        ("--stge 1", "unknown option --stge"),
        ("an4", "unexpected argument 'an4'"),
        ("--work", "value is missing"),
        ("--work --stage 1", "value is missing"),
        ("--stage 6", "from 0 to 5"),
        ("--stop-stage x", "from 0 to 5"),
        ("--stage 3 --stop-stage 2", "nothing would run"),
        ("--stage 3", "start at --stage 1"),
        ("--set epochs", "KEY=VALUE"),
        ("--tag ../x", "plain name"),
        ("--nj 0", "from 1"),
        ("--ngpu yes", "--ngpu yes"),
        ("--config none.yaml", "no such file"),
        ("--corpus none", "no such file"),
    ],
)
def test_mistakes_end_in_a_message(stubbed, arguments, message):
    assert message in stubbed.run(*arguments.split(), fails=True).stderr
    assert not stubbed.commands()


def test_a_fine_tuned_models_source_is_decoded_and_scored_beside_it(stubbed):
    stubbed.run("--stop-stage", 3)
    work = stubbed.root / "work/demo"
    exp, said = work / "exp/conformer", (work / "data/dev/text").read_text()
    comparison = {
        "source": "/a source",
        "language": "ko",
        "task": "translate",
        "unit": "word",
        "kept": "tuned",
    }
    (exp / "source.json").write_text(json.dumps(comparison))
    stubbed.run("--stage", 4, "--stop-stage", 4, "--test-sets", "dev", "--set", "decode.beam=2")
    assert stubbed.commands()[1][1:] == [
        *["/a source", f"{work}/feats/dev", "--out", f"{exp}/source/decode_dev"],
        *["--language", "ko", "--task", "translate", "--device", "auto"],
    ]
    (exp / "source/decode_dev/text").write_text(said.replace("\n", "!\n"))
    (exp / "decode_dev/text").write_text(said)
    rows = stubbed.run("--stage", 5, "--test-sets", "dev").stdout.splitlines()[2:]
    cells = [[cell.strip() for cell in row.split("|")[1:3]] for row in rows]
    assert cells == [["dev (source)", "0.00"], ["dev (tuned)", "0.00"]]
