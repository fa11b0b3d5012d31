import subprocess
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import torch

from asrtool.data.archives import read_matrix
from asrtool.data.audio import ReadOptions, read_audio
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.data.tables import read_table
from asrtool.errors import UserError
from asrtool.features.long_audio import feature_blocks
from asrtool.features.source import FeatureSource, match_features, with_speeds
from asrtool.features.spectral import (
    ExternalConfig,
    FbankConfig,
    LogMelConfig,
    MfccConfig,
    WaveformConfig,
    compute_features,
)

SOURCE = FeatureSource(FbankConfig(), ReadOptions())


@pytest.fixture
def data(tmp_path):
    directory = tmp_path / "my data"
    directory.mkdir()
    for name, samples in {"empty": 0, "short": 800, "long": 16000}.items():
        soundfile.write(
            directory / f"{name}.wav", np.random.default_rng(0).uniform(-0.3, 0.3, samples), 16000
        )
        with (directory / "wav.scp").open("a") as table:
            print(name, directory / f"{name}.wav", file=table)
    return directory


def test_stored_features_are_those_computed_from_audio(command, data, tmp_path):
    command("feats", data, tmp_path / "out", "--perturb", "--set", "augment.speeds=[0.8, 1.25]")
    stored = read_data_dir(tmp_path / "out")
    frames = read_table(tmp_path / "out" / "utt2num_frames")
    assert [frames[key] for key in ("empty", "long", "sp0.8-long", "sp1.25-long")] == ["0", "98", "123", "78"]
    for utterance in stored:
        computed = SOURCE.read(replace(utterance, features=None))
        np.testing.assert_allclose(SOURCE.read(utterance), computed, atol=1e-4)
        assert SOURCE.count_frames(utterance) == len(computed)
    reused = {u.id: bool(u.features) for u in with_speeds(stored, [0.8, 0.9]) if u.id.endswith("long")}
    assert reused == {"sp0.8-long": True, "sp0.9-long": False}


@pytest.mark.parametrize(("flags", "tolerance"), [([], 1e-4), (["--compress"], 0.1)])
def test_kaldi_reads_the_archive(flags, tolerance, command, program, data, tmp_path):
    command("feats", data, tmp_path / "out", *flags)
    output = f"ark,scp:{tmp_path}/copy.ark,{tmp_path}/copy.scp"
    subprocess.run([program("copy-feats"), f"scp:{tmp_path}/out/feats.scp", output], check=True)
    copies = read_table(tmp_path / "copy.scp")
    for utterance in read_data_dir(data):
        copy = read_matrix(copies[utterance.id]).flatten()
        np.testing.assert_allclose(copy, SOURCE.read(utterance).flatten(), atol=tolerance)


def test_a_second_run_leaves_no_trace_of_the_first(command, data, tmp_path):
    command("feats", data, tmp_path / "out", "--perturb", "--set", "augment.speeds=[0.9]")
    (data / "wav.scp").write_text(f"long {data}/long.wav\n")
    command("feats", data, tmp_path / "out", "--set", "features.kind=mfcc")
    (utterance,) = match_features(tmp_path / "out", read_data_dir(tmp_path / "out"), MfccConfig())
    assert read_matrix(utterance.features).shape == (98, 13)


def test_the_input_is_never_the_output(command, data):
    with pytest.raises(UserError, match="never changed"):
        command("feats", data, data)


def test_other_settings_are_refused_by_name(command, data, tmp_path):
    command("feats", data, tmp_path / "out", "--set", "features.frame_shift_ms=12")
    with pytest.raises(UserError, match=r"features.frame_shift_ms = 12.0, but the model needs 10"):
        match_features(tmp_path / "out", read_data_dir(tmp_path / "out"), FbankConfig())


def test_features_of_unknown_settings_serve_only_a_model_that_asks_for_them(command, data, tmp_path):
    out = tmp_path / "out"
    command("feats", data, out)
    (out / "features.yaml").unlink()
    assert not any(u.features for u in match_features(out, read_data_dir(out), FbankConfig()))
    assert all(u.features for u in match_features(out, read_data_dir(out), ExternalConfig(bins=80)))
    (out / "wav.scp").unlink()
    with pytest.raises(UserError, match="unknown settings"):
        match_features(out, read_data_dir(out), FbankConfig())


@pytest.mark.parametrize(
    "words", [["feats", "IN", "OUT"], ["data", "combine", "OUT", "IN"], ["data", "subset", "IN", "OUT"]]
)
def test_another_data_directory_is_never_written_over(words, command, data, tmp_path):
    (tmp_path / "text").write_text("u1 a day's work\n")
    with pytest.raises(UserError, match="would be lost"):
        command(*({"IN": data, "OUT": tmp_path}.get(word, word) for word in words))
    assert (tmp_path / "text").read_text() == "u1 a day's work\n"


def test_a_subset_never_reads_the_features_of_a_later_run(command, data, tmp_path):
    command("feats", data, tmp_path / "out")
    command("data", "subset", tmp_path / "out", tmp_path / "part")
    command("feats", data, tmp_path / "out", "--set", "features.high_hz=4000")
    with pytest.raises(UserError, match="ark"):
        SOURCE.read(read_data_dir(tmp_path / "part")[1])


def test_kaldis_speed_copies_are_kept_and_not_copied_again():
    given = [Utterance(id=key, speaker="s", audio=key) for key in ("u", "sp0.9-u", "sp1.1-u")]
    found = [(u.id, u.audio, u.speed) for u in with_speeds(given, [0.8, 0.9, 1])]
    assert found == [
        ("sp0.8-u", "u", 0.8),
        ("sp0.9-u", "sp0.9-u", 1),
        ("sp1.1-u", "sp1.1-u", 1),
        ("u", "u", 1),
    ]


def test_a_channel_cannot_be_chosen_from_stored_features(command, data, tmp_path):
    command("feats", data, tmp_path / "out")
    with pytest.raises(UserError, match="--channel"):
        match_features(tmp_path / "out", read_data_dir(tmp_path / "out"), FbankConfig(), channel=1)


def test_a_speed_with_no_original_is_kept():
    given = [Utterance(key, "s", audio=key, speed=speed) for key, speed in [("a", 1.2), ("sp0.9-b", 0.9)]]
    found = [(u.id, u.speed) for u in with_speeds(given, [0.5, 1])]
    assert found == [("a", 1.2), ("sp0.5-a", 0.6), ("sp0.9-b", 0.9)]


def test_an_edited_table_is_replaced_only_with_overwrite(command, data, tmp_path):
    command("feats", data, tmp_path / "out")
    (tmp_path / "out/utt2spk").write_text("edited\n")
    with pytest.raises(UserError, match="utt2spk would be lost"):
        command("feats", data, tmp_path / "out")
    command("feats", data, tmp_path / "out", "--overwrite", "--compress")
    assert len(read_data_dir(tmp_path / "out")) == 3
    assert len(list((tmp_path / "out").glob("*.ark"))) == 1


def test_a_call_needs_a_choice_of_channel_which_its_copies_keep(command, data, tmp_path):
    turn = np.random.default_rng(0).uniform(-0.3, 0.3, 32000) * (np.arange(32000) < 16000)
    soundfile.write(data / "long.wav", np.stack([turn, turn[::-1]], axis=1), 16000)
    (data / "wav.scp").write_text(f"call {data}/long.wav\n")
    with pytest.raises(UserError, match=r"call: .* its channels carry different speech"):
        command("feats", data, tmp_path / "out")
    command("feats", data, tmp_path / "out", "--channel", "1")
    (copy,) = with_speeds(read_data_dir(tmp_path / "out"), [0.9])
    samples = read_audio(copy, 16000)
    assert samples[:16000].std() < 1e-4 < samples[-16000:].std()


@pytest.mark.parametrize(
    "config",
    [
        FbankConfig(),
        WaveformConfig(),
        *(LogMelConfig(style=style) for style in ("librosa", "nemo", "whisper", "granite")),
    ],
)
def test_features_in_blocks_are_those_of_the_whole(config):
    samples = (np.random.default_rng(0).normal(size=40037) * np.geomspace(0.3, 1e-5, 40037)).astype("f4")
    blocks = feature_blocks(lambda: np.split(samples, [5, 9000, 9100, 9100, 25013, 40030]), config)
    whole = compute_features(torch.from_numpy(samples), config)
    np.testing.assert_allclose(torch.cat(list(blocks)), whole, atol=1e-3)


def test_memory_does_not_grow_with_a_recording(command, data, tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(-9000, 9000, (200 * 22050, 2), np.int16)
    soundfile.write(data / "long.wav", noise, 22050)
    (data / "wav.scp").write_text(f"long {data}/long.wav\n")
    command("feats", data, tmp_path / "whole")
    for name, value in [
        ("features.extract.LONGEST_WHOLE_SECONDS", 10),
        ("data.audio.BLOCK_FRAMES", 2**15),
        ("data.check.FRAMES_AT_ONCE", 1000),
        ("audio.samples.MOST_BYTES_IN_MEMORY", 2**16),
    ]:
        monkeypatch.setattr(f"asrtool.{name}", value)
    tracemalloc.start()
    command("feats", data, tmp_path / "out")
    command("data", "check", tmp_path / "out")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ours, whole = (SOURCE.read(*read_data_dir(tmp_path / name)) for name in ("out", "whole"))
    np.testing.assert_allclose(ours, whole, atol=1e-2)
    assert peak < whole.nbytes / 2
