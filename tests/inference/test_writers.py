"""ctm, JSON and subtitles."""

import html
import json
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asrtool.data.datadir import Utterance
from asrtool.errors import UserError
from asrtool.inference.transcript import Piece, Transcript, Word
from asrtool.inference.writers import Output, format_subtitles

HOSTILE = 'a <i>b</i> --> {\\an8} &amp; "c" <unk>'


def said(text, start=0.0):
    return [Word(word, start + 0.3 * n, start + 0.3 * n + 0.2, 1) for n, word in enumerate(text.split())]


def cues(vtt):
    """(start, end, lines)"""
    blocks = [block.split("\n") for block in vtt.split("\n\n")[1:-1]]
    clocks = (re.findall(r"(\d\d):(\d\d):(\d\d\.\d{3})", block[0]) for block in blocks)
    times = ([3600 * int(h) + 60 * int(m) + float(s) for h, m, s in pair] for pair in clocks)
    return [(*pair, block[1:]) for pair, block in zip(times, blocks, strict=True)]


@given(
    st.lists(st.tuples(st.from_regex(r"[a-z]{1,14}[.,]?", fullmatch=True), st.integers(0, 20)), max_size=40)
)
def test_cues_are_short_in_order_and_lose_no_word(spoken):
    words, time = [], 3590.0
    for text, pause in spoken:
        words.append(Word(text, time, time + 0.3))
        time += 0.3 + pause / 10
    found = cues(format_subtitles([words], "vtt"))
    assert " ".join(line for *_, lines in found for line in lines).split() == [word.text for word in words]
    assert all(len(lines) <= 2 and max(map(len, lines)) <= 42 and 0 < b - a < 7.71 for a, b, lines in found)
    times = [time for cue in found for time in cue[:2]]
    assert times == sorted(times)


def test_cues_break_at_sentences_and_pauses():
    first, second = (
        "The first sentence takes up most of one cue.",
        "The second one would not fit beside it at all.",
    )
    srt = format_subtitles([said(f"{first} {second}") + said("Later.", 3599.9996)], "srt")
    assert srt == (
        "1\n00:00:00,000 --> 00:00:02,700\nThe first sentence takes\nup most of one cue.\n\n"
        "2\n00:00:02,700 --> 00:00:06,300\nThe second one would not\nfit beside it at all.\n\n"
        "3\n01:00:00,000 --> 01:00:00,900\nLater.\n\n"
    )


def test_chinese_has_no_spaces_and_counts_double():
    found = cues(format_subtitles([said("你 好， " * 11)], "vtt"))
    assert "".join(found[0][2]) == "你好，" * 11 and len(found[0][2]) == 2


def test_text_stays_text(program, tmp_path):
    [(*_, lines)] = cues(format_subtitles([said(HOSTILE)], "vtt"))
    assert "<" not in lines[0] and html.unescape(lines[0]) == HOSTILE
    (tmp_path / "a.srt").write_text(format_subtitles([said(HOSTILE)], "srt"), "utf-8")
    command = [program("ffmpeg"), "-v", "error", "-i", tmp_path / "a.srt", "-f", "ass", "-"]
    shown = subprocess.check_output(command, encoding="utf-8").replace("\u2060", "")
    assert 'a <i>b</i> --> {\\an8} &amp; "c" <unk>' in shown


def test_a_model_without_word_times_shares_each_pieces_time(capsys):
    result = Utterance("u", "s"), Transcript('a "b', (), 9, False, (Piece('a "b', 3, 8),))
    Output("ctm", None, channel=1).publish([result])
    assert capsys.readouterr().out == 'u 2 3.000 2.000 a\nu 2 5.000 3.000 "b\n'
    Output("json", None).publish([result])
    [found] = json.loads(capsys.readouterr().out)
    assert (found["pieces"], found["words"]) == (
        [{"text": 'a "b', "start": 3, "end": 8, "channel": None}],
        None,
    )


def test_each_recording_gets_its_own_subtitles_inside_the_folder(tmp_path):
    utterances = [Utterance("u1", "s", recording="../a"), Utterance("u2", "s", recording="b")]
    with pytest.raises(UserError, match="add --out"):
        Output("vtt", None).check(utterances)
    Output("vtt", tmp_path).publish((u, Transcript("", (), 1, False, (), ())) for u in utterances)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        ["..%2Fa.vtt", "b.vtt"], "WEBVTT\n\n"
    )
