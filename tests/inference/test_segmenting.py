"""Long recordings, silence and word times, through Python and `decode`."""

import itertools
import shutil

import numpy as np
import pytest
import soundfile
import soxr
import torch

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import System, SystemConfig, load_system, save_system
from asrtool.config import parse_config
from asrtool.data.datadir import Utterance, read_data_dir, write_data_dir
from asrtool.models.model import Model
from asrtool.tensors import pad
from asrtool.text.tokens import build_tokenizer
from tests.tiny import ENCODERS, HEADS
from tests.tones import RATE, WORD_SECONDS, speak, text_of, tone_system


@pytest.fixture(scope="module")
def tones():
    return Recognizer(tone_system())


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A model, a file of 74 s at 22 kHz, and its words."""
    directory, (samples, words) = tmp_path_factory.mktemp("talk"), speak(140)
    save_system(tone_system(), directory / "model")
    soundfile.write(directory / "talk.flac", soxr.resample(samples, RATE, 22050), 22050)
    return directory / "model", directory / "talk.flac", words


@pytest.fixture(scope="module")
def windowed():
    return windowed_model(window=300)


def windowed_model(window):
    """A random model of Whisper's shape, with positions for 3 s. It has words for anything."""
    encoder = ENCODERS["transformer"] | {"input": "none", "positions": 150}
    model = {"subsampler": {"kind": "whisper", "dim": 8, "window": window}, "encoder": encoder}
    settings = {
        "features": {"kind": "logmel", "style": "whisper", "bins": 20, "fft": 400},
        "model": model | HEADS["transformer"],
        "decode": {"beam": 2, "min_length_ratio": 0.02, "max_length_ratio": 0.02, "vad": False},
    }
    config = parse_config(SystemConfig, settings, "test")
    tokenizer = build_tokenizer(config.tokens, ["abc"])
    torch.manual_seed(0)
    return Recognizer(System(config, tokenizer, Model(config.model, 20, tokenizer.vocabulary).eval()))


def assert_times(found, words):
    assert [word[0] for word in found] == [word for word, _ in words]
    expected = [(start, start + WORD_SECONDS) for _, start in words]
    np.testing.assert_allclose([word[1:3] for word in found], expected, atol=0.04)


def ctm_words(ctm):
    rows = map(str.split, ctm.splitlines())
    return [(word, float(start), float(start) + float(length)) for _, _, start, length, word, _ in rows]


@pytest.mark.parametrize("search", ["greedy", "beam"])
def test_long_audio_is_cut_in_its_longest_pauses_and_keeps_its_times(search, tones):
    samples, words = speak(40)
    found = tones.transcribe(samples, piece_seconds=4, word_times=True, search=search, beam=2)
    assert found.text == text_of(words)
    assert_times(found.words, words)
    assert min(word.confidence for word in found.words) > 0.9
    assert all(len(piece.text.split()) % 4 == 0 and piece.end - piece.start <= 4 for piece in found.pieces)


def test_an_ordinary_utterance_stays_whole_and_is_not_timed_unasked(tones, monkeypatch):
    monkeypatch.setattr("asrtool.inference.word_times.align_tokens", None)
    found = tones.transcribe(speak(68)[0])
    assert found.seconds > 35 and len(found.pieces) == 1 and found.words is None


@pytest.mark.parametrize("in_memory", [40, 100])
def test_a_file_its_segments_and_its_features_give_the_recordings_times(
    in_memory, command, talk, tmp_path, monkeypatch
):
    monkeypatch.setattr("asrtool.inference.inputs.IN_MEMORY_SECONDS", in_memory)
    model, audio, words = talk
    assert_times(ctm_words(command("decode", model, audio, "--format", "ctm")), words)
    cut = words[20][1] - 0.3
    parts = [("z-first", 0, cut), ("a-second", cut, None)]
    write_data_dir(tmp_path / "data", [Utterance(k, k, None, str(audio), "talk", a, b) for k, a, b in parts])
    command("feats", tmp_path / "data", tmp_path / "feats", "--set", "features.bins=12")
    for data in ("data", "feats"):
        ctm = command("decode", model, tmp_path / data, "--format", "ctm")
        assert_times(ctm_words(ctm), words)
    (tmp_path / "hyp.ctm").write_text(ctm)
    (tmp_path / "ref.stm").write_text(
        f"talk 1 s 0 {cut} {text_of(words[:20])}\ntalk 1 s {cut} 80 {text_of(words[20:])}\n"
    )
    assert "[ 0 / 140," in command("score", tmp_path / "ref.stm", tmp_path / "hyp.ctm")


@pytest.mark.parametrize("in_memory", [40, 100])
def test_a_faster_copy_has_the_recordings_times(in_memory, tones, talk, monkeypatch):
    monkeypatch.setattr("asrtool.inference.inputs.IN_MEMORY_SECONDS", in_memory)
    utterance = Utterance("u", "u", audio=str(talk[1]), speed=1.02)
    [found] = tones.engine(word_times=True).transcribe_batch([utterance])
    assert_times(found.words, talk[2])


def test_shards_keep_the_times_and_a_new_text_takes_old_ones_away(command, talk, tmp_path):
    model, audio, _ = talk
    arguments = ["decode", model, audio, "--format", "json"]
    command(*arguments, "--out", tmp_path, "--shard", "1/1")
    command(*arguments, "--out", tmp_path, "--merge")
    assert (tmp_path / "transcripts.json").read_text() == command(*arguments)
    command("decode", model, audio, "--out", tmp_path, "--format", "srt")
    assert {"text", "transcripts.json", "talk.srt"} <= {path.name for path in tmp_path.iterdir()}
    command("decode", model, shutil.copy(audio, tmp_path / "other.flac"), "--out", tmp_path)
    assert (tmp_path / "talk.srt").exists() and not (tmp_path / "transcripts.json").exists()


def test_no_batch_of_pieces_is_larger_than_asked(tones, talk, monkeypatch):
    sizes, encode = [], tones.system.model.encode
    monkeypatch.setattr(
        tones.system.model, "encode", lambda x: sizes.append(len(x.lengths) * x.lengths.max()) or encode(x)
    )
    assert tones.transcribe(talk[1], piece_seconds=5, batch_seconds=12).text == text_of(talk[2])
    assert 600 < max(sizes) <= 1200


def test_the_nbest_list_of_a_long_recording_has_the_best_sums(windowed):
    samples = speak(9)[0]
    found = windowed.transcribe(samples, nbest=2)
    cuts = [round(piece.start * RATE) for piece in found.pieces[1:]]
    first, second = (part.nbest for part in windowed.transcribe(np.split(samples, cuts), nbest=2))
    sums = sorted((-x - y, f"{a} {b}") for a, x in first for b, y in second)
    assert list(found.nbest) == [(text, pytest.approx(-score)) for score, text in sums[:2]]


@pytest.mark.parametrize("count", [47_800, 48_000, 160_000])
def test_a_model_with_a_window_hears_all_of_the_audio(count, windowed):
    found = windowed.transcribe(speak(20)[0][:count], word_times=True)
    assert (len(found.pieces) == 1) == (count == 47_800)
    assert found.words is None
    assert all(b.start == a.end <= a.start + 3 for a, b in zip(found.pieces, found.pieces[1:], strict=False))
    assert found.pieces[-1].end >= count / RATE - 0.3
    with pytest.raises(UserError, match="at most 300 frames"):
        windowed.system.model.encode(pad([torch.zeros(302, 20)]))


def test_a_window_shorter_than_the_positions_is_filled_and_no_more():
    samples = speak(9)[0]
    pieces = windowed_model(window=100).transcribe(samples).pieces
    assert all(b.start == a.end <= a.start + 1 for a, b in itertools.pairwise(pieces))
    assert (pieces[0].start, pieces[-1].end) == (0, pytest.approx(len(samples) / RATE, abs=0.03))


def test_batches_count_the_window(windowed, talk):
    clips = [Utterance(str(n), "s", None, str(talk[1]), "talk", n, n + 0.5) for n in range(8)]
    batches = windowed.engine(batch_seconds=12).plan(clips).batches
    assert list(map(len, batches)) == [4, 4]


def test_without_the_detector_only_what_is_constant_is_left_out(tones, windowed):
    (loud, first), (faint, second) = speak(8), speak(8, seed=1, gain=0.002)
    samples, later = np.concatenate([loud, np.zeros(50 * RATE), faint]), 50 + len(loud) / RATE
    found = tones.transcribe(samples, word_times=True)
    assert_times(found.words, first + [(word, later + start) for word, start in second])
    assert found.nonspeech_seconds == pytest.approx(49, abs=0.1)
    assert windowed.transcribe(np.random.default_rng(0).normal(0, 1e-4, RATE)).text


def test_training_notes_how_long_its_utterances_are(small_run, small_corpus):
    longest = max(u.end - u.start for u in read_data_dir(small_corpus.audio))
    assert load_system(small_run / "model").config.decode.piece_seconds == pytest.approx(longest, abs=0.3)
