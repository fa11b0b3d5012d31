"""Every command replaces a file only if it wrote that file and nobody has changed it since."""

import os
import re
import shutil

import pytest
import typer

from asrtool.cli import app
from asrtool.data.datadir import read_data_dir
from asrtool.errors import UserError

# Each command line, with a file that it writes.
LINES = {
    "prep kaldi {audio} {out}": "audio/text",
    "data subset {audio} {out} --first 2": "text",
    "data combine {out} {audio}": "segments",
    "feats {few} {out} --config {config}": "utt2spk",
    "train {config} {dev} {dev} {out} --set train.epochs=1": "model/config.yaml",
    "lm {model} {audio} {out}/words.arpa --words --order 2": "words.arpa",
    "tune {model} {few} --out {out}/tuned.yaml --beam 1 --ctc-weight 1": "tuned.yaml",
    "decode {model} {few} --out {out} --search greedy": "text",
    "align {model} {few} --out {out} --format ctm": "ctm",
    "data label {model} {few} --out {out} --min-confidence 0": "text",
    "score {few} {few}/text --out {out}": "speakers.csv",
    "plot {model} {few} --out {out} --reference": "f4-00.png",
    "import {model} {out}": "config.yaml",
}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition(" {")[0])
def test_a_command_replaces_only_its_own_unchanged_files(command, small_corpus, small_run, tmp_path, line):
    out, few = tmp_path / "out", tmp_path / "few"
    command("data", "subset", small_corpus.audio, few, "--first", 1)
    places = vars(small_corpus) | {"out": out, "few": few, "model": small_run / "model"}
    arguments = [word.format(**places) for word in line.split()]
    (target := out / LINES[line]).parent.mkdir(parents=True)
    (notes := target.with_name("notes.txt")).write_text("mine")

    def assert_refused():
        before = contents(out)
        with pytest.raises(UserError, match=f"{re.escape(str(target))}.* would be lost"):
            command(*arguments)
        assert contents(out) == before

    target.write_text("mine")
    assert_refused()
    command(*arguments, "--overwrite")
    command(*arguments)
    assert target.read_bytes() != b"mine" and notes.read_text() == "mine"
    target.write_bytes(target.read_bytes() + b"\n")
    assert_refused()


def test_init_keeps_a_changed_file_unless_told_otherwise(command, tmp_path):
    command("init", tmp_path)
    before = contents(tmp_path)
    (tmp_path / "run.sh").write_text("mine")
    command("init", tmp_path)
    assert contents(tmp_path) == before | {tmp_path / "run.sh": b"mine"}
    command("init", tmp_path, "--overwrite")
    assert contents(tmp_path) == before


def test_every_command_with_an_output_can_be_told_to_overwrite():
    commands = typer.main.get_command(app).commands
    for name, found in (commands | commands["data"].commands).items():
        parameters = {parameter.name for parameter in found.params}
        assert "overwrite" in parameters or not parameters & {"out", "out_dir", "exp_dir", "data_root"}, name


def test_a_loop_over_files_with_any_names_leaves_all_their_subtitles(
    command, small_corpus, small_run, tmp_path
):
    import soundfile

    samples, rate = soundfile.read(read_data_dir(small_corpus.audio)[0].audio, 16000)
    soundfile.write(tmp_path / "a.wav", samples, rate)
    for name in ("b", os.fsdecode(b"caf\xe9"), "가" * 81):
        clip = shutil.copy(tmp_path / "a.wav", tmp_path / f"{name}.wav")
        command("decode", small_run / "model", clip, "--format", "srt", "--out", tmp_path / "subs")
        if name == "b":
            (tmp_path / "subs/b.srt").write_text("corrected")
    assert len(list(tmp_path.glob("subs/*.srt"))) == 3
    assert (tmp_path / "subs/b.srt").read_text() == "corrected"
