"""No speech is lost, and no text is invented."""

import json
import logging
from dataclasses import replace

import numpy as np
import pytest
import soundfile
import soxr
import torch

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.config import parse_config
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance
from asrtool.features.vad import detect_speech
from asrtool.inference import engine
from asrtool.inference.hallucinations import is_invented, without_loops
from asrtool.models.model import Model
from asrtool.search.beam import Hypothesis
from asrtool.text.tokens import UnitConfig, build_tokenizer
from tests.inference.test_recognizer import random_system
from tests.tiny import ENCODERS
from tests.voices import RATE, sentences


def babbler(sample_rate=RATE):
    """A model that is sure of the one word "a" in any audio, so each word of its text is one piece."""
    model = {"subsampler": {"kind": "none"}, "encoder": ENCODERS["transformer"], "ctc": {}}
    settings = {
        "features": {"bins": 8, "sample_rate": sample_rate},
        "tokens": {"kind": "word"},
        "model": model,
    }
    config = parse_config(SystemConfig, settings | {"decode": {"search": "greedy"}}, "test")
    tokenizer = build_tokenizer(config.tokens, ["a"])
    model = Model(config.model, 8, tokenizer.vocabulary).eval().requires_grad_(False)
    model.ctc.classifier.bias[tokenizer.encode("a")] = 50
    return System(config, tokenizer, model)


@pytest.fixture(scope="module")
def recognizer():
    return Recognizer(babbler())


@pytest.fixture(scope="module")
def model(recognizer, tmp_path_factory):
    save_system(recognizer.system, directory := tmp_path_factory.mktemp("babbler") / "model")
    return directory


def noise(kind, seconds):
    white = np.random.default_rng(0).normal(size=round(seconds * RATE))
    hum = 0.02 * np.sin(2 * np.pi * 50 * np.arange(len(white)) / RATE) + 1e-4 * white
    rising = 0.1 * white * np.linspace(0, 1, len(white))
    return {"zeros": 0 * white, "hiss": 0.01 * white, "roar": 0.3 * white, "hum": hum, "rising": rising}[kind]


def words(count):
    """The loudest half second of each of so many sentences."""
    middles = [max(int(np.abs(samples).argmax()), RATE // 4) for samples in sentences(count)]
    return [
        samples[n - RATE // 4 : n + RATE // 4] for samples, n in zip(sentences(count), middles, strict=True)
    ]


@pytest.mark.parametrize("kind", ["zeros", "hiss", "roar", "hum", "rising"])
def test_noise_has_no_text(kind, recognizer):
    for found in recognizer.transcribe([noise(kind, seconds) for seconds in (0.03, 0.3, 2, 45)]):
        assert (found.text, found.pieces, found.truncated) == ("", (), False)
        assert found.nonspeech_seconds == pytest.approx(found.seconds)


@pytest.mark.parametrize("gain", [1e-3, 1, 32768])
@pytest.mark.parametrize("rate", [8000, 16000, 22050])
def test_a_word_in_steady_noise_is_kept_at_any_level_and_rate(gain, rate):
    clips = [np.pad(word, RATE // 2) for word in words(8)]
    noisy = [gain * (clip + clip.std() * np.random.default_rng(0).normal(size=len(clip))) for clip in clips]
    assert [found.text for found in Recognizer(babbler(rate)).transcribe(noisy, RATE)] == ["a"] * 8


@pytest.mark.parametrize("seconds", [0.002, 0.25])
@pytest.mark.parametrize("gain", [30, 300])
def test_a_clap_does_not_hide_a_quiet_word(seconds, gain):
    clap = noise("roar", seconds) * np.exp(-np.linspace(0, 8, round(seconds * RATE)))
    for word in words(8):
        clip = np.pad(word, RATE) + word.std() * noise("roar", 2.5)
        clip[: len(clap)] += gain * np.abs(word).max() * clap
        assert detect_speech(torch.tensor(clip).float(), RATE).max() > 0.8


@pytest.mark.parametrize("kind", ["zeros", "hiss"])
def test_a_model_of_single_words_gets_one_in_each_piece(kind, recognizer):
    gaps = [0.1 * noise(kind, seconds) for seconds in np.random.default_rng(0).uniform(1, 2.5, 20)]
    parts = [part for pair in zip(gaps, words(20), strict=True) for part in pair]
    spans = np.cumsum([len(part) / RATE for part in parts]).reshape(20, 2)
    pieces = recognizer.transcribe(np.concatenate(parts), piece_seconds=1).pieces
    assert len(pieces) == 20
    overhangs = (np.array([(piece.start, piece.end) for piece in pieces]) - spans) * [-1, 1]
    assert np.all((overhangs > -0.1) & (overhangs < 0.5))


def test_what_is_left_out_is_counted_in_the_log(command, model, tmp_path, caplog):
    loud, faint = sentences(2)
    talk = np.concatenate([loud, noise("hiss", 25), noise("zeros", 25), 0.003 * faint])
    soundfile.write(tmp_path / "talk.wav", talk, RATE, "FLOAT")
    soundfile.write(tmp_path / "hiss.wav", noise("hiss", 10), RATE)
    with caplog.at_level(logging.INFO):
        _, found = json.loads(command("decode", model, tmp_path, "--format", "json"))
    first, second = found["pieces"]
    assert 0 < first["end"] - len(loud) / RATE < 1.5
    assert second["start"] == pytest.approx(50 + len(loud) / RATE, abs=0.8)
    left_out = found["seconds"] + 9.98 - sum(piece["end"] - piece["start"] for piece in (first, second))
    assert (
        f"left out {left_out:.1f} s without speech from 2 inputs, of which 1 have no text: hiss"
        in caplog.text
    )
    assert command("decode", model, tmp_path / "hiss.wav", "--no-vad") == "hiss a\n"


def test_speech_under_loud_music_is_kept(real_data, recognizer):
    speech, music = (
        read_audio(Utterance("u", "u", audio=str(real_data / name), end=41), RATE)
        for name in ("long/669-129074.mp3", "nonspeech/music/hungarian-dance.opus")
    )
    assert recognizer.transcribe(speech + 2.5 * music * speech.std() / music.std()).nonspeech_seconds < 4


def test_stored_features_are_left_out_only_where_they_are_constant(command, model, tmp_path):
    for kind in ("hiss", "zeros"):
        soundfile.write(tmp_path / f"{kind}.wav", noise(kind, 3), RATE)
    (tmp_path / "wav.scp").write_text("".join(f"{path.stem} {path}\n" for path in tmp_path.glob("*.wav")))
    command("feats", tmp_path, tmp_path / "feats", "--set", "features.bins=8")
    assert command("decode", model, tmp_path / "feats") == "hiss a\nzeros\n"


def test_the_everyday_files(real_data, recognizer):
    paths = sorted(real_data.glob("everyday/speech/*"))
    heard = {path.stem for path, found in zip(paths, recognizer.transcribe(paths), strict=True) if found.text}
    assert len(paths) == 7 and heard == {"stop", "up", "yes"}


def test_the_everyday_channels(real_data, recognizer):
    names = ("two-speakers.flac", "inverted.flac", "inverted-98.m4a")
    found = recognizer.transcribe([real_data / "everyday/channels" / name for name in names])
    assert [{piece.channel for piece in each.pieces} for each in found] == [{0, 1}, {None}, {None}]


def test_two_speakers_in_their_own_channels_take_turns(command, recognizer, model, tmp_path):
    turns, parts = sentences(4), []
    for turn, samples in enumerate(turns):
        parts.append(np.zeros((len(samples), 2)))
        parts[-1][:, 1 - turn % 2] = samples
    call = np.concatenate(parts)
    found = recognizer.transcribe(call, word_times=True)
    assert [word.channel for word in found.words] == [piece.channel for piece in found.pieces] == [1, 0, 1, 0]
    starts = np.cumsum([0, *map(len, turns[:-1])]) / RATE
    np.testing.assert_allclose([piece.start for piece in found.pieces], starts, atol=1)
    assert {piece.channel for piece in recognizer.transcribe(call, channel=1).pieces} == {1}
    assert [piece.channel for piece in recognizer.transcribe(call, channel="mean").pieces] == [None]

    soundfile.write(tmp_path / "call.wav", soxr.resample(call, RATE, 8000), 8000)
    ctm = command("decode", model, tmp_path / "call.wav", "--format", "ctm")
    assert sorted(line.split()[1] for line in ctm.splitlines()) == ["1", "1", "2", "2"]


@pytest.mark.parametrize("gain", [0.6, -1, 0])
def test_one_sound_in_two_channels_is_decoded_once(gain, recognizer):
    stereo = np.outer(sentences(1)[0], [gain, 1])
    assert recognizer.transcribe(stereo).text == "a"
    assert recognizer.transcribe(stereo, channel="each").text == ("a a" if gain else "a")


@pytest.mark.parametrize("search", ["greedy", "beam"])
@pytest.mark.parametrize(
    ("head", "part"),
    [("ctc", "encoder"), ("ctc", "ctc"), ("transformer", "decoder"), ("transducer_lstm", "transducer")],
)
def test_output_that_is_not_finite_is_an_error(head, part, search):
    system = random_system(head)
    with torch.no_grad():
        list(getattr(system.model, part).parameters())[-1].view(-1)[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        Recognizer(system).transcribe(sentences(1)[0], search=search)


LETTERS = build_tokenizer(UnitConfig(), ["abcdefghijklmnopqrstuvwxyz 0123456789"])


@pytest.mark.parametrize(
    ("text", "seconds", "truncated", "kept"),
    [
        ("he said " + "no " * 12 + "never", 4, False, None),
        ("dial " + "zero " * 9 + "one", 3, False, None),
        ("we will we will rock you " * 3 + "and it was cut", 9, True, None),
        ("he said " + "no " * 60 + "never", 4, False, "he said no never"),
        ("and so " + "on and " * 9 + "on a", 20, True, "and so on and"),
        ("thanks " * 30 + "and " + "bye " * 30 + "b", 2, True, "thanks and bye"),
        (" ".join(f"and then {n}" for n in range(40)), 3, True, ""),
    ],
)
def test_a_loop_is_said_once_and_a_true_repetition_stays(text, seconds, truncated, kept):
    hypothesis = Hypothesis(tuple(LETTERS.encode(text)), 0, truncated)
    found = without_loops(hypothesis, LETTERS, seconds)
    assert LETTERS.decode(found.tokens) == (text if kept is None else kept)
    assert found.truncated == (truncated or kept is not None)


def test_the_speech_after_a_loop_is_decoded_again(recognizer, monkeypatch):
    def looping(model, encoded, *rest):
        lists = zip(search(model, encoded, *rest), encoded.lengths, strict=True)
        return [[replace(h, tokens=h.tokens * 400, truncated=True) if n > 500 else h] for (h,), n in lists]

    search, samples = engine.search, np.concatenate(sentences(3))
    monkeypatch.setattr(engine, "search", looping)
    found = recognizer.transcribe(samples, word_times=True)
    assert len(found.words) == len(found.pieces) > 1 and not found.truncated
    assert sum(piece.end - piece.start for piece in found.pieces) == pytest.approx(found.seconds)


@pytest.mark.parametrize(
    ("speech", "mean_score", "no_speech", "invented"),
    [
        (0.99, -9, None, False),  # a weak model's text for clear speech
        (0.5, -0.1, None, False),
        (0.5, -1.5, None, True),
        (0.5, -0.1, 0.7, True),
        (0.99, -0.5, 0.9, False),
        (0.99, -1.5, 0.9, True),
    ],
)
def test_the_detector_and_the_model_judge_a_text_together(
    speech, mean_score, no_speech, invented, monkeypatch
):
    model = babbler().model
    monkeypatch.setattr(model, "no_speech", lambda encoded: no_speech and torch.tensor([no_speech]))
    assert is_invented(model, None, speech, mean_score) == invented
