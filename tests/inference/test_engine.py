"""A result depends neither on its batch nor on its caller, and one bad input fails alone."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from asrtool import Recognizer, UserError
from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from asrtool.data.tables import format_table
from asrtool.inference.engine import cuts_of
from asrtool.inference.inputs import as_input
from asrtool.inference.tuning import EncodedSet
from tests.tones import speak, tone_system
from tests.voices import RATE, sentences


@pytest.fixture(scope="module")
def model(small_run):
    return small_run / "model"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Three sentences, one recording long enough to be cut, a silence and an empty file."""
    folder, (a, b, c) = tmp_path_factory.mktemp("audio"), sentences(3)
    long = np.concatenate([a, np.zeros(3 * RATE), b, c, a])
    for name, samples in {"a": a, "b": b, "c": c, "long": long, "quiet": 0 * a, "void": a[:0]}.items():
        soundfile.write(folder / f"{name}.wav", samples, RATE)
    return folder


def test_the_command_python_and_tuning_agree(command, model, folder, tmp_path):
    paths = sorted(folder.glob("*.wav"))
    write_data_dir(tmp_path, [Utterance(path.stem, "s", "", str(path)) for path in paths])
    recognizer, options = Recognizer.load(model), {"penalty": 3, "piece_seconds": 2, "ensemble": model}
    found = recognizer.transcribe(paths, **options)
    texts = [transcript.text for transcript in found]
    assert all(texts[:4]) and len(found[3].pieces) > 2 and texts[4:] == ["", ""]
    assert [recognizer.transcribe(path, **options).text for path in paths] == texts

    flags = ["--penalty", 3, "--set", "decode.piece_seconds=2", "--ensemble", model]
    lines = format_table({path.stem: text for path, text in zip(paths, texts, strict=True)})
    assert [command("decode", model, *given, *flags) for given in (paths, [folder], [tmp_path])] == [
        lines
    ] * 3

    engine = recognizer.engine(**options)
    assert EncodedSet.of(engine, read_data_dir(tmp_path)).transcribe(engine) == [
        texts[place] for batch in engine.plan(read_data_dir(tmp_path)).batches for place in batch
    ]


def test_bytes_and_open_files_give_what_their_path_gives(model, folder):
    recognizer, path = Recognizer.load(model), folder / "a.wav"
    expected = recognizer.transcribe(path, penalty=3)
    with path.open("rb") as file:
        forms = [path.read_bytes(), bytearray(path.read_bytes()), io.BytesIO(path.read_bytes()), file]
        assert [recognizer.transcribe(form, penalty=3) for form in forms] == [expected] * 4
    with path.open() as file, pytest.raises(UserError, match="mode 'rb'"):
        recognizer.transcribe(file)


def test_an_unknown_channel_is_not_taken_for_the_mix(model, folder):
    with pytest.raises(UserError, match="channel = 'left'"):
        Recognizer.load(model).transcribe(folder / "a.wav", channel="left")


def test_one_bad_input_fails_alone(command, model, folder, tmp_path):
    recognizer, good = Recognizer.load(model), [folder / "a.wav", folder / "b.wav"]
    soundfile.write(tmp_path / "nan.wav", np.full(RATE, np.nan), RATE, "FLOAT")  # its header is sound
    bad = [tmp_path / "missing.wav", b"not audio", np.zeros((2, RATE)), tmp_path / "nan.wav"]
    first, *faults, last = recognizer.transcribe([good[0], *bad, good[1]], return_errors=True, penalty=3)
    assert [first, last] == recognizer.transcribe(good, penalty=3)
    assert all(isinstance(fault, UserError) for fault in faults)
    assert [str(fault).split(":")[0] for fault in faults] == ["missing", "input 2", "input 3", "nan"]

    with pytest.raises(UserError, match=r"nan: .*NaN"):
        command("decode", model, *good, bad[3])
    assert command("decode", model, *good, bad[0], bad[3], "--skip-bad") == command("decode", model, *good)


def test_a_folder_gives_all_of_its_audio_at_any_depth(command, model, folder, tmp_path):
    for name in ("x/talk.wav", "y/talk.WAV", "y/no suffix", "y/._talk.wav"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(folder / "a.wav", tmp_path / name)
    (tmp_path / "x/talk.txt").write_text("its transcript")
    found = json.loads(command("decode", model, tmp_path, "--format", "json"))
    assert [each["id"] for each in found] == ["x-talk", "y-no_suffix", "y-talk"]
    (tmp_path / "empty").mkdir()
    with pytest.raises(UserError, match="or audio files"):
        command("decode", model, tmp_path / "empty")


def test_set_changes_a_key_or_clears_it(command, model, folder):
    def decode(*options):
        return command("decode", model, folder / "long.wav", "--format", "json", *options)

    assert decode("--set", "penalty=3", "--set", "decode.beam=3") == decode("--penalty", 3, "--beam", 3)
    cleared = decode("--penalty", 3, "--set", "piece_seconds=null")
    assert cleared == decode("--penalty", 3, "--piece-seconds", 20) != decode("--penalty", 3)
    with pytest.raises(UserError, match="did you mean 'beam'"):
        decode("--set", "beem=3")


def test_a_cpu_encodes_unlike_lengths_apart_with_the_same_result(monkeypatch):
    engine, shapes = Recognizer(tone_system()).engine(), []
    cuts = cuts_of(engine.cut([as_input(speak(n)[0], "", None, engine.reader) for n in (20, 19, 3)]))
    alone = [engine.encode([cut]).outputs[0] for cut in cuts]
    encode = engine.system.model.encode
    monkeypatch.setattr(engine.system.model, "encode", lambda x: shapes.append(len(x.values)) or encode(x))
    values, lengths = engine.encode(cuts).outputs[0]
    assert shapes == [2, 1]
    for row, length, (own, (frames,)) in zip(values, lengths, alone, strict=True):
        torch.testing.assert_close(row[:length], own[0, :frames])
