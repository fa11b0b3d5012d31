"""Aligning texts that have more or less than is said."""

import json
import re
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from asrtool import Recognizer, UserError
from asrtool.checkpoints.model_dir import save_system
from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.inference.alignment import check_aligns
from asrtool.text.scripts import display_width
from tests.tones import RATE, WORD_SECONDS, speak, text_of, tone_system

HEADING = "Chapter One: in which nothing whatever happens."


@pytest.fixture(scope="module")
def tones():
    return Recognizer(tone_system())


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    """A model, a file of 74 s, and its words."""
    directory, (samples, words) = tmp_path_factory.mktemp("talk"), speak(140)
    save_system(tone_system(), directory / "model")
    soundfile.write(directory / "talk.flac", samples, RATE)
    return directory / "model", directory / "talk.flac", words


def assert_times(found, words):
    assert [word[0] for word in found] == [word for word, _ in words]
    expected = [(start, start + WORD_SECONDS) for _, start in words]
    np.testing.assert_allclose([word[1:3] for word in found], expected, atol=0.04)


def ctm_words(ctm):
    rows = map(str.split, ctm.splitlines())
    return [(word, float(start), float(start) + float(length)) for _, _, start, length, word, _ in rows]


def test_words_keep_the_texts_spelling(command, talk, tmp_path):
    model, audio, words = talk
    written = [(word.title() + "," * (n % 3 == 0), start) for n, (word, start) in enumerate(words)]
    text = text_of(written[:60]) + "\r\n\r\n" + text_of(written[60:])
    (tmp_path / "said.txt").write_text(text, encoding="utf-8-sig")
    assert_times(ctm_words(command("align", model, audio, tmp_path / "said.txt")), written)


def test_unspoken_text_and_unwritten_speech_are_named_and_move_no_word(command, talk, tmp_path, caplog):
    model, audio, words = talk
    text = tmp_path / "said.txt"
    text.write_text(f"{text_of(words[48:100])} {HEADING} {text_of(words[100:])}")
    [found] = json.loads(command("align", model, audio, text, "--format", "json"))
    assert_times([tuple(word.values()) for word in found["words"]], words[48:])
    assert [(piece["text"], piece["start"]) for piece in found["unspoken"]] == [
        (HEADING, pytest.approx(words[99][1] + WORD_SECONDS, abs=0.04))
    ]
    [unwritten] = found["unwritten"]
    assert unwritten["text"] == text_of(words[:48]) and unwritten["end"] < words[48][1]
    assert re.search(r"not spoken.*\n.*Chapter One.*\n.*not in the text.*\n.*talk from", caplog.text)
    assert "Chapter" not in command("align", model, audio, text, "--format", "srt")


def test_a_word_that_the_model_cannot_spell_takes_the_time_of_what_is_said_there(tones):
    samples, words = speak(12)
    found = tones.align(samples, f"{text_of(words[:4])} Пожалуйста {text_of(words[6:])}")
    assert not found.unspoken and not found.unwritten
    assert found.words[4][1:4] == (
        pytest.approx(words[4][1], abs=0.04),
        pytest.approx(words[6][1] - 0.1, abs=0.04),
        None,
    )


def test_frames_that_wait_on_disk_give_the_same_times(tones, monkeypatch):
    samples, words = speak(100)
    monkeypatch.setattr("asrtool.inference.aligner.IN_MEMORY_BYTES", 1)
    assert_times(tones.align(samples, text_of(words)).words, words)


def test_a_text_has_the_words_of_both_channels(tones):
    samples, words = speak(16)
    turns = np.zeros((len(samples), 2), np.float32)
    for n, (first, stop) in enumerate(
        pairwise([0, *(round(RATE * (t - 0.2)) for _, t in words[4::4]), None])
    ):
        turns[first:stop, n % 2] = samples[first:stop]
    assert_times(tones.align(turns, text_of(words)).words, words)


def test_a_data_directory_has_its_own_texts_and_a_bad_one_fails_alone(command, talk, tmp_path):
    model, audio, words = talk
    start, end = words[4][1] - 0.2, words[8][1] - 0.2
    good = Utterance("good", "s", text_of(words[4:8]), str(audio), "talk", start, end)
    crammed = Utterance("crammed", "s", HEADING * 20, str(audio), "talk", 0, 1)
    write_data_dir(tmp_path, [good, crammed, Utterance("late", "s", "low", str(audio), "talk", 90, 91)])
    with pytest.raises(UserError, match="late"):
        command("align", model, tmp_path)
    assert_times(ctm_words(command("align", model, tmp_path, "--skip-bad")), words[4:8])


def test_subtitles_are_timed_again_but_never_overwritten(command, talk, tmp_path, monkeypatch):
    model, audio, words = talk
    script = tmp_path / "talk.srt"
    script.write_text(f"1\n00:09:00,000 --> 00:09:05,000\n<i>{text_of(words[:20])}</i>\n")
    arguments = "align", model, audio, script, "--format", "srt", "--line-length", 20, "--out"
    command(*arguments, tmp_path / "new")
    made = tmp_path / "new/talk.srt"
    assert made.read_text().startswith("1\n00:00:00,") and "<i>" not in made.read_text()
    assert max(len(line) for line in made.read_text().splitlines() if "-->" not in line) <= 20

    made.write_text("corrected")
    with monkeypatch.context() as patch:
        patch.setattr("asrtool.inference.alignment.Aligner", None)  # the work must not start
        with pytest.raises(UserError, match=r"talk\.srt would be lost"):
            command(*arguments, made.parent)
        with pytest.raises(UserError, match=r"talk\.srt: this is an input"):
            command(*arguments, tmp_path, "--overwrite")
    command(*arguments, made.parent, "--overwrite")
    assert made.read_text() != "corrected"


def test_what_cannot_be_aligned_says_why(tones, command, talk):
    with pytest.raises(UserError, match="silent"):
        tones.align(np.zeros(RATE), "low")
    with pytest.raises(UserError, match="none of the text is said"):
        tones.align(speak(12)[0], HEADING * 20)
    with pytest.raises(UserError, match="text file"):
        command("align", *talk[:2])
    headless = tone_system()
    headless.model.ctc = None
    with pytest.raises(UserError, match="cannot align"):
        check_aligns(headless)


@pytest.fixture(scope="module")
def weak(real_data):
    return Recognizer.load(real_data / "mini-ctc")


def test_a_heading_that_is_not_read(weak, real_data):
    text = (real_data / "everyday/align/reading-with-heading.txt").read_text()
    found = weak.align(real_data / "everyday/align/reading.flac", text)
    assert [word.text for word in found.words] == text.split()[30:]
    assert found.words[0].start == pytest.approx(0.5, abs=0.2)
    assert [piece.text.split() for piece in found.unspoken] == [text.split()[:30]] and not found.unwritten


def test_an_excerpt_of_a_talk(weak, real_data):
    text = (real_data / "everyday/align/talk-excerpt.txt").read_text()
    found = weak.align(real_data / "everyday/align/talk.flac", text)
    assert [word.text for word in found.words] == text.split()
    assert 23.4 <= found.words[0].start < 24 and 35 < found.words[-1].end <= 36
    assert len(found.unwritten) == 2


def test_thai_subtitles_fit_their_lines_and_the_audio(command, real_data):
    audio, text = (real_data / f"everyday/align/thai.{suffix}" for suffix in ("flac", "txt"))
    blocks = command("align", real_data / "mini-ctc", audio, text, "--format", "vtt").strip().split("\n\n")
    lines = [line for block in blocks[1:] for line in block.split("\n")[1:]]
    assert "".join(lines) == text.read_text("utf-8").strip() and max(map(display_width, lines)) <= 42
    assert float(blocks[-1].split("\n")[0][-6:]) <= soundfile.info(audio).duration
