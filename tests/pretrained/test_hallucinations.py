"""Whisper on sounds without speech, and on speech that makes it loop."""

import pytest

from asrtool import Recognizer

pytestmark = pytest.mark.pretrained


@pytest.fixture(scope="module")
def whisper():
    return Recognizer.load("openai/whisper-tiny")


def test_whisper_writes_text_for_few_sounds(whisper, real_data):
    sounds = sorted(real_data.glob("nonspeech/*/*.opus"))
    texts = [found.text for found in whisper.transcribe(sounds) if found.text]
    assert len(texts) <= 0.05 * len(sounds) and all(len(text) < 100 for text in texts)


@pytest.mark.parametrize("name", ["noisy.wav", "float-at-int16-scale.wav"])
def test_whisper_returns_no_loop(name, whisper, real_data):
    found = whisper.transcribe(real_data / "everyday/whisper" / name)
    assert 0 < len(found.text) < 30 * found.seconds
