"""Model directories, and decoding through Python and the commands."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
import soxr
import torch

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import System, SystemConfig, load_system, save_system
from asrtool.config import parse_config
from asrtool.data.tables import read_table
from asrtool.models.model import Model
from asrtool.text.tokens import build_tokenizer
from tests.tiny import ENCODERS, HEADS, SUBSAMPLERS

CLIPS = {"none": 0, "ms10": 160, "ms60": 960, "one": 16000, "three": 48000, "twenty": 320000}


def random_system(*heads, encoder="conformer"):
    model = {"subsampler": SUBSAMPLERS["conv2d"], "encoder": ENCODERS[encoder], "normalize": "utterance_mean"}
    for head in heads:
        model |= HEADS[head]
    settings = {"features": {"bins": 20}, "model": model, "decode": {"beam": 3, "max_length_ratio": 0.3}}
    settings["decode"]["vad"] = False  # the clips are warbles
    config = parse_config(SystemConfig, settings, "test")
    tokenizer = build_tokenizer(config.tokens, ["ab $c$"])
    torch.manual_seed(0)
    system = System(config, tokenizer, Model(config.model, 20, tokenizer.vocabulary).eval())
    system.model.normalizer.fit([3 * torch.randn(50, 20)])
    return system


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exp") / "model"
    save_system(random_system("ctc", "transformer"), directory)
    return directory


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    directory = tmp_path_factory.mktemp("clips")
    for name, size in CLIPS.items():
        time = np.arange(size) / 16000
        warble = 0.3 * np.sin(2000 * time + 90 * np.sin(9 * time))
        soundfile.write(
            directory / f"{name}.wav", warble + np.random.default_rng(0).normal(0, 0.01, size), 16000
        )
    soundfile.write(directory / "zeros.wav", np.zeros(16000), 16000)
    (directory / "wav.scp").write_text("".join(f"{path.stem} {path}\n" for path in directory.glob("*.wav")))
    return directory


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_moved_model_directory_loads_whole(encoder, tmp_path):
    system = random_system("ctc", "rnn_multi_head_multi_res_loc", "transducer_lstm", encoder=encoder)
    save_system(system, tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "second")
    loaded = load_system(moved)
    assert loaded.config == system.config
    assert loaded.tokenizer.pieces == system.tokenizer.pieces
    torch.testing.assert_close(loaded.model.state_dict(), system.model.state_dict(), atol=0, rtol=0)
    assert sorted(path.suffix for path in moved.glob("[!.]*")) == [".safetensors", ".txt", ".yaml"]
    assert "/" not in (moved / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("config.yaml", lambda old: old.replace(b"format_version: 1", b"format_version: 2"), "upgrade"),
        ("config.yaml", lambda old: old.replace(b"dim: 8", b"dim: 4"), "do not fit"),
        ("model.safetensors", lambda old: old[:-9], "damaged"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(name, damage, cause, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(UserError, match=cause):
        Recognizer.load(copy)


def test_an_experiment_directory_points_to_its_model(model):
    with pytest.raises(UserError, match=f"did you mean {model}"):
        Recognizer.load(model.parent)


def test_a_clip_has_the_same_text_alone_and_beside_a_long_one(model, clips):
    recognizer = Recognizer.load(model, precision="fp32")
    short, long = recognizer.transcribe([clips / "one.wav", clips / "twenty.wav"])
    assert short.text
    assert short.text == recognizer.transcribe(str(clips / "one.wav")).text
    assert (short.seconds, long.seconds) == (0.98, 19.98)


def test_arrays_give_what_their_file_gives(model, clips):
    recognizer, path = Recognizer.load(model), clips / "one.wav"
    floats, integers = soundfile.read(path)[0], soundfile.read(path, dtype="int16")[0]
    forms = [floats, integers, torch.from_numpy(floats), np.stack([floats, floats], 1)]
    expected = recognizer.transcribe(path)
    assert [(t.text, t.seconds) for t in recognizer.transcribe(forms)] == [(expected.text, 0.98)] * 4
    assert recognizer.transcribe(soxr.resample(floats, 16000, 44100), sample_rate=44100).seconds == 0.98
    assert recognizer.transcribe([]) == []


@pytest.mark.parametrize(
    ("audio", "options", "cause"),
    [
        (np.zeros((2, 8000)), {}, "samples, channels"),
        (np.full(8000, np.nan), {}, "NaN"),
        (np.zeros(8000), {"piece_seconds": 0.1}, "piece_seconds"),
        (np.full(8000, 900, np.int64), {}, "scale is unclear"),
        (np.zeros(8000), {"sample_rate": 16}, "in Hz"),
        ("missing.wav", {}, "missing.wav"),
        (np.zeros(8000), {"beem": 3}, "did you mean 'beam'"),
        (np.zeros(8000), {"nbest": 4}, "at most beam"),
    ],
    ids=["channels first", "nan", "short pieces", "int64", "kilohertz", "missing", "misspelt", "nbest"],
)
def test_mistakes_name_their_cause(audio, options, cause, model):
    with pytest.raises(UserError, match=cause):
        Recognizer.load(model).transcribe(audio, **options)


@pytest.mark.parametrize("heads", [("ctc", "transformer"), ("rnn_forward_ta",), ("transducer_lstm",)])
@pytest.mark.parametrize("search", ["beam", "greedy"])
def test_bf16_scores_are_close_to_fp32(heads, search, clips, tmp_path):
    save_system(random_system(*heads), tmp_path / "model")
    recognizers = [Recognizer.load(tmp_path / "model", precision=precision) for precision in ("fp32", "bf16")]
    exact, rounded = (r.transcribe(clips / "one.wav", search=search).nbest[0][1] for r in recognizers)
    assert rounded != exact
    assert rounded == pytest.approx(exact, rel=0.1)


def test_decode_writes_a_line_for_every_input_however_it_is_given(command, model, clips, tmp_path):
    forced = ["--min-length-ratio", 0.01]  # or the random model's loops would be cut up
    printed = command("decode", model, *clips.glob("*.wav"), *forced)
    assert [line.split()[0] for line in printed.splitlines()] == sorted([*CLIPS, "zeros"])
    assert {"none", "ms10", "ms60", "zeros"} <= set(printed.splitlines())
    assert command("decode", model, clips, *forced) == printed
    command("feats", clips, tmp_path / "feats", "--set", "features.bins=20")
    command("decode", model, tmp_path / "feats", "--out", tmp_path / "out", *forced)
    assert (tmp_path / "out" / "text").read_text() == printed
    assert json.loads((tmp_path / "out" / "speed.json").read_text())["utterances"] == 7


def test_nbest_lists_are_ranked_and_do_not_outlive_their_run(command, model, clips, tmp_path):
    command("decode", model, clips / "one.wav", "--nbest", 3, "--out", tmp_path)
    rows = [line.split(maxsplit=3) for line in (tmp_path / "nbest").read_text().splitlines()]
    assert [row[:2] for row in rows] == [["one", "1"], ["one", "2"], ["one", "3"]]
    assert float(rows[0][2]) >= float(rows[1][2]) >= float(rows[2][2])
    assert read_table(tmp_path / "text") == {"one": rows[0][3]}
    command("decode", model, clips / "one.wav", "--out", tmp_path)
    assert not (tmp_path / "nbest").exists()


def test_a_shell_loop_leaves_every_subtitle_file(command, model, clips, tmp_path):
    (tmp_path / "ctm").write_text("aligned by another command")
    for name in ("one", "ms60", "zeros"):
        command("decode", model, clips / f"{name}.wav", "--format", "srt", "--out", tmp_path)
        (tmp_path / "one.srt").write_text("corrected")
    assert sorted(path.stem for path in tmp_path.glob("*.srt")) == ["ms60", "one", "zeros"]
    assert (tmp_path / "ctm").exists()


@pytest.mark.parametrize("name", ["one.srt", "nbest", "text"])
@pytest.mark.parametrize("was_ours", [False, True])
def test_a_users_file_is_refused_by_name_before_the_work(name, was_ours, command, model, clips, tmp_path):
    arguments = ["decode", model, clips / "one.wav", "--format", "srt", "--nbest", 2, "--out", tmp_path]
    if was_ours:
        command(*arguments)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} would be lost"):
        command(*arguments, tmp_path / "missing.wav")  # the work would fail on this
    assert (tmp_path / name).read_text() == "mine"
    command(*arguments, "--overwrite")
    assert (tmp_path / name).read_text() != "mine"


def test_decode_never_writes_over_a_data_directory(command, model, clips, tmp_path):
    shutil.copy(clips / "wav.scp", tmp_path)
    with pytest.raises(UserError, match="data directory"):
        command("decode", model, tmp_path, "--out", tmp_path)
    (tmp_path / "text").write_text("one its reference\n")
    with pytest.raises(UserError, match="this is an input"):
        command("decode", model, tmp_path, "--out", tmp_path, "--overwrite")


def test_a_long_id_and_a_latin_1_name_get_their_subtitles(command, model, clips, tmp_path):
    for name in ("한" * 83, os.fsdecode(b"caf\xe9")):
        shutil.copy(clips / "one.wav", tmp_path / f"{name}.wav")
    command("decode", model, tmp_path, "--format", "srt", "--out", tmp_path / "subs")
    assert len(list(tmp_path.glob("subs/*.srt"))) == len(read_table(tmp_path / "subs/text")) == 2


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_missing_gpu_is_an_error(asrtool, model, clips):
    assert "sees 0 GPUs" in asrtool("decode", model, clips, "--device", "cuda", fails=True).stderr


@pytest.mark.parametrize(("head", "maps"), [("transformer", 4), ("rnn_multi_head_loc", 3), ("rnn_noatt", 1)])
def test_plot_saves_a_picture_and_the_weights(head, maps, command, clips, tmp_path):
    save_system(random_system(head), tmp_path / "model")
    (tmp_path / "wav.scp").write_text(f"../u1 {clips}/one.wav\n")
    (tmp_path / "text").write_text("../u1 ab $c$\n")
    command("plot", tmp_path / "model", tmp_path, "--reference", "--out", tmp_path / "maps")
    weights = np.load(tmp_path / "maps" / "..%2Fu1.npy")
    assert weights.shape == (maps, len("ab $c$") + 1, 23)
    np.testing.assert_allclose(weights.sum(2), 1, atol=1e-5)
    assert (tmp_path / "maps" / "..%2Fu1.png").read_bytes().startswith(b"\x89PNG")


def test_the_command_line_starts_without_the_heavy_libraries():
    code = "import sys, asrtool.cli; print(sorted({'torch', 'numpy', 'pydantic'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
