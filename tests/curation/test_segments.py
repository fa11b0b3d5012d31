"""`data segment` and `data label`."""

import json
from itertools import pairwise

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from asrtool.curation.label import confident_segments
from asrtool.curation.segment import segments_of
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.errors import UserError
from asrtool.inference.transcript import Piece, Transcript, Word
from tests.tones import RATE, WORD_SECONDS, speak, text_of

RECORDING = Utterance("talk", "s", audio="/talk.wav")
ASIDE = "nobody ever reads this paragraph of the book"


def said_in(segment, words):
    """The words that the segment touches, each of which it must hold whole."""
    inside = [(word, start) for word, start in words if segment.start - WORD_SECONDS < start < segment.end]
    assert segment.start <= inside[0][1] and inside[-1][1] + WORD_SECONDS <= segment.end
    return inside


def timed(text, **fields):
    """Each word lasts 0.3 s, and a slash is a pause. A word that ends in ? has a low confidence."""
    slots = enumerate(text.split())
    words = [Word(w, 0.4 * n, 0.4 * n + 0.3, 0.1 if w[-1] == "?" else 1) for n, w in slots if w != "/"]
    return Transcript(text, (), 99, False, (), tuple(words), **fields)


@given(st.lists(st.sampled_from(["a", "a", "a", "b,", "c.", "/", "/ / / /"]), max_size=80))
def test_segments_are_short_in_order_and_lose_no_word(parts):
    transcript = timed(" ".join(parts))
    segments = segments_of(RECORDING, transcript, max_seconds=5)
    assert " ".join(segment.text for segment in segments).split() == [w.text for w in transcript.words]
    assert all(0 < segment.end - segment.start <= 5.001 for segment in segments)
    assert all(before.end <= after.start for before, after in pairwise(segments))


def test_segments_end_with_sentences_unless_those_are_very_short():
    segments = segments_of(
        RECORDING, timed("Yes. / This one is long enough. / So is / this one, I think."), 15
    )
    assert [s.text for s in segments] == ["Yes. This one is long enough.", "So is this one, I think."]


def test_a_phrase_in_which_text_and_speech_part_is_left_out():
    gaps = {"unspoken": (Piece("skipped in a pause", 0.7, 0.7), Piece("skipped in a phrase", 1.9, 1.9))}
    assert [s.text for s in segments_of(RECORDING, timed("a b / / c d / e f", **gaps), 15)] == ["a b", "e f"]


def test_only_confident_phrases_are_labelled():
    segments = confident_segments(RECORDING, timed("a b / c? d / e f / g <unk>"), 0.8, 15)
    assert [segment.text for segment in segments] == ["a b", "e f"]


def test_segment_leaves_out_what_is_unspoken_or_unwritten(command, talk, tmp_path):
    model, audio, words = talk
    text = tmp_path / "talk.txt"
    text.write_text(f"{text_of(words[16:48])}.\n\n{ASIDE}.\n\n{text_of(words[48:])}")
    printed = command("data", "segment", model, audio, text, tmp_path / "out", "--case", "lower")
    segments = read_data_dir(tmp_path / "out")
    assert [segment.text for segment in segments] == [text_of(said_in(s, words)) for s in segments]
    assert [word for segment in segments for word in said_in(segment, words)] == words[16:]
    assert "64 of the text's 72 words" in printed and max(s.end - s.start for s in segments) <= 15

    (tmp_path / "out/text").write_text("corrected")
    with pytest.raises(UserError, match="text would be lost"):
        command("data", "segment", model, audio, text, tmp_path / "out")


def test_labels_say_which_model_made_them_and_combine_with_other_data(command, talk, tmp_path):
    model, audio, words = talk
    (tmp_path / "audio").mkdir()
    samples, others = speak(8, seed=1)
    soundfile.write(tmp_path / "audio/call.wav", np.stack([0 * samples, samples], 1), RATE)
    command("data", "label", model, audio, "--out", tmp_path / "a", "--case", "upper")
    options = "--channel", 1, "--set", "beam=3"
    command("data", "label", model, tmp_path / "audio", "--out", tmp_path / "b", *options)
    assert json.loads((tmp_path / "b/labelled_by.json").read_text())["decode"]["beam"] == 3
    assert json.loads((tmp_path / "a/labelled_by.json").read_text())["model"] == str(model)

    command("data", "combine", tmp_path / "both", tmp_path / "a", tmp_path / "b")
    command("data", "check", tmp_path / "both")
    call, *segments = read_data_dir(tmp_path / "both")
    assert (call.text, call.channel) == (text_of(others), 1)
    assert [segment.text for segment in segments] == [text_of(said_in(s, words)).upper() for s in segments]
    assert sum(len(segment.text.split()) for segment in segments) == len(words)
