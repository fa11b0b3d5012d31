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
from asrtool.inference.subtitles import SubtitleStyle, text_of_subtitles
from asrtool.inference.transcript import Piece, Transcript, Word
from asrtool.inference.writers import Output
from asrtool.text.scripts import display_width, split_words

HOSTILE = 'a <i>b</i> --> {\\an8} &amp; "c" <unk>'


def said(text, start=0.0):
    return [Word(word, start + 0.3 * n, start + 0.3 * n + 0.2, 1) for n, word in enumerate(text.split())]


def write(format, transcript, utterance=None, **style):
    output = Output(format, None, style=SubtitleStyle(**style))
    [text] = output.files([(utterance or Utterance("u", "s"), transcript)]).values()
    return text


def subtitles(words, format, seconds=9999, **style):
    return write(format, Transcript("", (), seconds, False, (), tuple(words)), **style)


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
    found = cues(subtitles(words, "vtt"))
    assert " ".join(line for *_, lines in found for line in lines).split() == [word.text for word in words]
    assert all(len(lines) <= 2 and max(map(len, lines)) <= 42 and 0 < b - a < 7.71 for a, b, lines in found)
    times = [time for cue in found for time in cue[:2]]
    assert times == sorted(times)


def test_cues_break_at_sentences_and_pauses():
    first, second = (
        "The first sentence takes up most of one cue.",
        "The second one would not fit beside it at all.",
    )
    srt = subtitles(said(f"{first} {second}") + said("Later.", 3599.9996), "srt")
    assert srt == (
        "1\n00:00:00,000 --> 00:00:02,700\nThe first sentence takes\nup most of one cue.\n\n"
        "2\n00:00:02,700 --> 00:00:06,300\nThe second one would not\nfit beside it at all.\n\n"
        "3\n01:00:00,000 --> 01:00:00,900\nLater.\n\n"
    )


def test_chinese_has_no_spaces_and_counts_double():
    found = cues(subtitles(said("你 好， " * 11), "vtt"))
    assert "".join(found[0][2]) == "你好，" * 11 and len(found[0][2]) == 2


def test_text_stays_text(program, tmp_path):
    [(*_, lines)] = cues(subtitles(said(HOSTILE), "vtt"))
    assert "<" not in lines[0] and html.unescape(lines[0]) == HOSTILE
    (tmp_path / "a.srt").write_text(subtitles(said(HOSTILE), "srt"), "utf-8")
    command = [program("ffmpeg"), "-v", "error", "-i", tmp_path / "a.srt", "-f", "ass", "-"]
    shown = subprocess.check_output(command, encoding="utf-8").replace("\u2060", "")
    assert 'a <i>b</i> --> {\\an8} &amp; "c" <unk>' in shown


def test_a_model_without_word_times_shares_each_pieces_time():
    transcript = Transcript('a "b', (), 9, False, (Piece('a "b', 3, 8, channel=1),))
    assert write("ctm", transcript) == 'u 2 3.000 2.000 a\nu 2 5.000 3.000 "b\n'
    [found] = json.loads(write("json", transcript))
    assert found["pieces"] == [{"text": 'a "b', "start": 3, "end": 8, "channel": 1}]
    assert found["words"] is None


def test_each_recording_gets_its_own_subtitles_inside_the_folder(tmp_path):
    utterances = [Utterance("u1", "s", recording="../a"), Utterance("u2", "s", recording="b")]
    with pytest.raises(UserError, match="add --out"):
        Output("vtt", None).check(utterances)
    files = Output("vtt", tmp_path).files((u, Transcript("", (), 1, False, (), ())) for u in utterances)
    assert files == dict.fromkeys(["..%2Fa.vtt", "b.vtt"], "WEBVTT\n\n")
    assert Output("vtt", tmp_path).names(utterances) == list(files)


@pytest.mark.parametrize("format", ["srt", "ctm"])
def test_two_recordings_with_one_id_are_refused(format, tmp_path):
    utterances = [Utterance(key, "s", audio=f"/{key}.wav", recording="talk") for key in "ab"]
    with pytest.raises(UserError, match=r"/a\.wav and /b\.wav are both the recording talk"):
        Output(format, tmp_path).check(utterances)
    Output("json", tmp_path).check(utterances)


def test_the_ctm_names_a_recording_as_its_stm_does():
    utterance = Utterance("u", "s", recording="sw1-B", file_and_channel=("sw1", "B"))
    transcript = Transcript("a", (), 9, False, (), tuple(said("a")))
    assert write("ctm", transcript, utterance) == "sw1 B 0.000 0.200 a 1.000\n"
    assert json.loads(write("json", transcript, utterance))[0]["file_and_channel"] == ["sw1", "B"]


def test_channels_that_speak_at_once_keep_their_own_cues_and_ctm_lines():
    words = [word._replace(channel=n % 2) for n, word in enumerate(said("how fine are thanks you"))]
    assert [lines for *_, lines in cues(subtitles(words, "vtt"))] == [
        ["<v Channel 0>how are you"],
        ["<v Channel 1>fine thanks"],
    ]
    assert "[1] fine thanks\n" in subtitles(words, "srt")
    columns = [line.split()[1::3] for line in subtitles(words, "ctm").splitlines()]
    assert columns == [["1", "how"], ["1", "are"], ["1", "you"], ["2", "fine"], ["2", "thanks"]]


@pytest.mark.parametrize("seconds", [0.45, 0.6])
def test_the_last_cue_ends_within_the_audio(seconds):
    [(_, end, _)] = cues(subtitles(said("the end"), "vtt", seconds))
    assert seconds - 0.05 < end <= seconds


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("length", [42, 24])
def test_thai_is_broken_into_lines_and_keeps_its_spaces(length, timed):
    text = "วันนี้อากาศดีมากพวกเราจึงออกไปเดินเล่นที่สวนสาธารณะใกล้บ้านแล้วแวะซื้อผลไม้ที่ตลาด ก่อน กลับมาทำอาหารเย็นด้วยกัน"
    words = tuple(said(" ".join(split_words(text)))) if timed else None
    transcript = Transcript(text, (), 20, False, (Piece(text, 0, 9),), words)
    lines = [line for *_, lines in cues(write("vtt", transcript, line_length=length)) for line in lines]
    assert max(map(display_width, lines)) <= length
    assert all(line in text for line in lines) and "".join(lines).replace(" ", "") == text.replace(" ", "")


def test_a_cue_stays_until_it_is_read_or_the_next_one_comes():
    words = said("0123456789 012345678.") + said("0123456789 012345678.", 6) + said("Next.", 9)
    assert [end for _, end, _ in cues(subtitles(words, "vtt", reading_speed=5))] == [4.2, 9, 10]


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_the_text_of_subtitles_is_their_words(format):
    text = "In 1984 AT&T said -- twice -- that 3 < 4. " * 5
    assert text_of_subtitles(subtitles(said(text), format).replace("\n", "\r\n")).split() == text.split()
    assert text_of_subtitles("1\n00:00:01,000 --> 00:00:02,000\n{\\an8}<i>Hello</i>\n") == "Hello"
    assert text_of_subtitles("1\n<b> --> c") == "1\n<b> --> c"
