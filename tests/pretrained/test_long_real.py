"""Published checkpoints on a long recording, on silence and in fewer bits."""

import numpy as np
import pytest
import soundfile
from rapidfuzz.distance import Levenshtein

from asrtool import Recognizer
from asrtool.scoring.nist import read_stm

pytestmark = pytest.mark.pretrained
RATE = 16000


@pytest.fixture(scope="module")
def chapter(real_data):
    """The first 8 segments of a chapter: their samples, and each one's (start, end, words)."""
    stm = read_stm(real_data / "long/669-129074.stm")
    segments = [(s.start, s.end, stm.texts[s.id].split()) for s in stm.segments[:8]]
    return soundfile.read(real_data / "long/669-129074.mp3", round(segments[-1][1] * RATE))[0], segments


def count_errors(reference, text):
    words = "".join(c if c.isalpha() or c == "'" else " " for c in text.upper()).split()
    return Levenshtein.distance(reference, words)


@pytest.mark.parametrize("name", ["parakeet-ctc-0.6b", "parakeet-tdt-0.6b-v3"])
def test_parakeet_transcribes_and_aligns_a_long_recording(name, chapter):
    (samples, segments), recognizer = chapter, Recognizer.load(f"nvidia/{name}")
    reference = [word for *_, words in segments for word in words]
    found = recognizer.transcribe(samples, word_times=True)
    assert len(found.pieces) > 3
    assert count_errors(reference, found.text) <= 0.03 * len(reference)
    assert [word.text for word in found.words] == found.text.split()
    assert np.median([word.confidence for word in found.words]) > 0.9

    aligned = recognizer.align(samples, " ".join(reference)).words
    bounds = [(start, end) for start, end, words in segments for _ in words]
    inside = [a <= word.start and word.end <= b for word, (a, b) in zip(aligned, bounds, strict=True)]
    assert np.mean(inside) >= 0.95


def test_whisper_hears_quiet_speech_and_nothing_in_the_silence_round_it(chapter):
    (samples, segments), recognizer = chapter, Recognizer.load("openai/whisper-tiny")
    start, end, words = segments[1]
    hiss = np.random.default_rng(0).normal(0, 1e-4, 100 * RATE)
    speech = 0.03 * samples[round(start * RATE) : round(end * RATE)]
    quiet = hiss + np.pad(speech, (45 * RATE, 55 * RATE - len(speech)))
    found, *silent = recognizer.transcribe([quiet, hiss, hiss[:RATE], np.zeros(5 * RATE)])
    assert count_errors(words, found.text) <= 3
    assert found.pieces[0].start == pytest.approx(45, abs=0.5)
    assert [transcript.text for transcript in silent] == [""] * 3
