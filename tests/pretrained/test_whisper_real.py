"""Whisper on the recordings that trip it: changes of speaker, short answers and late speech."""

import numpy as np
import pytest
import soundfile

from asrtool import Recognizer

pytestmark = pytest.mark.pretrained


@pytest.fixture(scope="module")
def whisper():
    return Recognizer.load("openai/whisper-base")


@pytest.mark.parametrize("name", ["three-english", "three-english2", "three-mandarin"])
def test_no_speaker_is_passed_over(name, whisper, real_data):
    path = real_data / f"everyday/whisper/{name}.flac"
    text = whisper.transcribe(path).text.lower()
    for sentence in path.with_suffix(".txt").read_text().lower().splitlines():
        units = sentence.strip(".?").split() if sentence.isascii() else sentence
        assert sum(unit in text for unit in units) >= len(units) / 4, sentence


def test_short_answers_keep_the_recordings_language(whisper, real_data):
    found = whisper.transcribe(path := real_data / "everyday/whisper/german.flac")
    assert (found.language, found.text) == ("de", whisper.transcribe(path, language="de").text)


def test_words_are_timed_with_the_speech(whisper, real_data):
    words = whisper.transcribe(real_data / "everyday/whisper/late-speech.flac", word_times=True).words
    assert 19.5 < words[0].start < words[-1].end < 26


def test_align_finds_what_is_unspoken_and_what_is_unwritten(whisper, real_data):
    path = real_data / "everyday/whisper/three-english.flac"
    first, second, third = path.with_suffix(".txt").read_text().splitlines()
    extra = "Nobody in the village had ever seen a purple elephant before that morning."
    assert not whisper.align(path, f"{first} {second} {third}").unspoken
    assert "purple" in whisper.align(path, f"{first} {extra} {second} {third}").unspoken[0].text
    assert "money" in whisper.align(path, f"{first} {third}").unwritten[0].text


def test_a_sentence_in_another_language_keeps_it(whisper, real_data):
    german, rate = soundfile.read(real_data / "everyday/whisper/german.flac")
    english, _ = soundfile.read(real_data / "LibriSpeech/test-other/1688/142285/1688-142285-0002.flac")
    found = whisper.transcribe(np.concatenate([german, np.zeros(3 * rate), english]), rate)
    assert found.language == "de" and "so silly" in found.text
