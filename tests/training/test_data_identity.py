"""Which data is the same: for going on with a run, for the record of what a model heard, and by channel."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

import asrtool
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from asrtool.data.digests import trained_on
from asrtool.errors import UserError
from tests.runs import model_bytes

ONCE = "train.epochs=1"


@pytest.fixture
def clips(small_corpus, tmp_path):
    """Writes a data directory of four WAV files, each changed by `alter`."""

    def write(name, alter=lambda samples: samples, prefix=""):
        (tmp_path / name).mkdir(exist_ok=True)
        utterances = []
        for u in read_data_dir(small_corpus.audio)[:4]:
            path = tmp_path / name / f"{prefix}{u.id}.wav"
            soundfile.write(path, alter(read_audio(u, 16000)), 16000)
            utterances.append(Utterance(prefix + u.id, u.speaker, u.text, str(path)))
        write_data_dir(tmp_path / name, utterances)
        return tmp_path / name

    return write


@pytest.fixture
def feats(small_corpus, command):
    def extract(directory, *options):
        out = directory.with_name(f"{directory.name}-feats")
        command("feats", directory, out, "--config", small_corpus.config, *options)
        return out

    return extract


def without_audio(directory):
    (directory / "wav.scp").unlink()
    return directory


def smoothed(samples):
    return np.convolve(samples, [0.5, 0.5], "same")


def on_the_right(samples):
    return np.stack([samples[::-1], samples], 1)


@pytest.mark.parametrize("stored", [False, True])
def test_other_sound_at_the_same_lengths_is_refused_and_moved_files_are_not(
    small_corpus, clips, feats, tmp_path, stored
):
    def data(*arguments):
        return without_audio(feats(clips(*arguments))) if stored else clips(*arguments)

    small_corpus.fit(tmp_path / "run", ONCE, train=data("first"))
    with pytest.raises(UserError, match=f"other training {'feature' if stored else 'audio'} data"):
        small_corpus.fit(tmp_path / "run", train=data("denoised", smoothed))
    shutil.rmtree(tmp_path / "first")
    small_corpus.fit(tmp_path / "run", train=data("moved"))
    assert len((tmp_path / "run/log.jsonl").read_text().splitlines()) == 2


def test_another_channel_is_refused_and_features_of_the_same_are_not(small_corpus, clips, feats, tmp_path):
    stereo, run = clips("stereo", on_the_right), tmp_path / "run"

    def channel(number):
        write_data_dir(stereo, [replace(u, channel=number) for u in read_data_dir(stereo)])
        return stereo

    small_corpus.fit(run, ONCE, train=channel(1))
    small_corpus.fit(run, ONCE, train=feats(stereo))
    with pytest.raises(UserError, match="other training audio"):
        small_corpus.fit(run, ONCE, train=channel(0))


@pytest.mark.parametrize("augment", ["speeds=[0.9, 1]", "noise={{data: {}}}"])
def test_augmentation_hears_the_channel_of_the_features(small_corpus, clips, feats, tmp_path, augment):
    mono, settings = clips("mono"), [ONCE, f"augment.{augment.format(small_corpus.audio)}"]
    small_corpus.fit(tmp_path / "one", *settings, train=mono)
    small_corpus.fit(tmp_path / "two", *settings, train=feats(clips("stereo", on_the_right), "--channel", 1))
    assert model_bytes(tmp_path / "two") == model_bytes(tmp_path / "one")


def test_two_speakers_need_a_channel_which_the_noise_does_not(small_corpus, clips, tmp_path):
    first, second = (read_audio(u, 16000) for u in read_data_dir(small_corpus.audio)[:5:4])
    turns = np.stack([np.concatenate([first, 0 * second]), np.concatenate([0 * first, second])], 1)
    calls = clips("calls", lambda _: turns)
    with pytest.raises(UserError, match="channels carry different speech"):
        small_corpus.fit(tmp_path / "run", ONCE, train=calls)
    noisy = [ONCE, f"augment.noise.data={small_corpus.audio}"]
    result = asrtool.train(small_corpus.config, calls, calls, tmp_path / "run", overrides=noisy, channel=1)
    assert len(result.history) == 1


def test_an_entry_with_a_speed_and_no_original_is_trained_on(small_corpus, clips, tmp_path, caplog):
    data = clips("data")
    first, *others = read_data_dir(data)
    write_data_dir(data, [replace(first, speed=1.1, text="unheard"), *others])
    model = small_corpus.fit(tmp_path / "run", ONCE, train=data)
    assert "4 training utterances" in caplog.text and "unheard" in (model / "tokens.txt").read_text()


def test_a_model_knows_its_utterances_under_other_names_and_tells_nothing(
    small_corpus, clips, feats, tmp_path
):
    model = small_corpus.fit(tmp_path / "run", ONCE, train=feats(clips("data")))
    renamed = clips("elsewhere", prefix="new-")
    for directory in (renamed, without_audio(feats(renamed))):
        assert len(trained_on(model, read_data_dir(directory))) == 4
    assert not trained_on(model, read_data_dir(small_corpus.dev))
    assert set((model / "training_utterances.txt").read_text()) <= set("0123456789abcdef\n")

    tuned = small_corpus.fit(
        tmp_path / "tuned",
        ONCE,
        "train.new_tokens=true",
        "train.must_beat_source=false",
        train=small_corpus.dev,
        init=model,
    )
    assert len(trained_on(tuned, [*read_data_dir(renamed), *read_data_dir(small_corpus.dev)])) == 4 + 7


def test_segments_of_one_recording_are_told_apart(small_corpus, small_run):
    first = read_data_dir(small_corpus.audio)[0]
    later = replace(first, id="later", start=first.start + 20, end=first.end + 20)
    assert trained_on(small_run / "model", [first, later]) == [first.id]
