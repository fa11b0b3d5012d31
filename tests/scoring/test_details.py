"""The files of --out."""

import base64
import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asrtool.errors import UserError
from asrtool.scoring.details import format_alignment

MARKUP = "</script><script>document.title='ran'</script><!--"


@pytest.fixture
def corpus(write):
    """Three segments of a tone whose pitch rises each second, and two systems."""
    write("data/text", f"u1 a b c\nu2 d =1+1\nu3 e f g h {MARKUP}\n")
    write("data/utt2spk", "u1 ann\nu2 ann\nu3 <b>ob\n")
    write("data/segments", "u1 tone 0 1\nu2 tone 1 2\nu3 tone 2 3\n")
    write("data/wav.scp", "tone a #tone.wav\n")
    seconds = np.arange(8000) / 8000
    soundfile.write(
        "a #tone.wav", np.concatenate([np.sin(2 * np.pi * hz * seconds) / 2 for hz in (300, 600, 900)]), 8000
    )
    return "data", write("one", "u1 a b c\nu2 x\nu3 e\n"), write("two", "u1 a b c y\nu2 d =1+1\nu3 e f g h\n")


def read_csv(name):
    return list(csv.reader(Path("out", name).read_text().splitlines()))


def report_data():
    return json.loads(
        re.search(r'type="application/json">(.*?)</script>', Path("out/report.html").read_text())[1]
    )


def test_the_tables_agree_with_the_summary(score, corpus):
    summaries = score(*corpus, "--out", "out")
    assert json.loads(Path("out/summary.json").read_text()) == summaries
    assert Path("out/summary.txt").read_text().startswith("%WER 60.00 [ 6 / 10, 0 ins, 5 del, 1 sub ] one\n")
    assert read_csv("speakers.csv")[2] == ["one", "ann", "2", "40.0", "2", "5", "1", "1", "0"]
    assert read_csv("utterances.csv")[4][:9] == ["two", "u1", "ann", "33.33", "1", "3", "0", "0", "1"]
    assert sum(int(row[2]) for row in read_csv("errors.csv")[1:]) == 6 + 2
    assert ["one", "del", "1", "'=1+1", ""] in read_csv("errors.csv")


def test_a_second_run_leaves_nothing_of_the_first_and_no_input_is_overwritten(score, corpus, write):
    score(*corpus, "--out", "out")
    write("out/mine", "kept")
    score("data", write("third", Path("one").read_text()), "--out", "out")
    assert not any("two" in path.read_text().split(",") for path in Path("out").glob("*.csv"))
    assert "# two" not in Path("out/alignments.txt").read_text()
    assert Path("out/mine").read_text() == "kept"
    with pytest.raises(UserError, match="this is an input"):
        score("data", write("out/summary.txt", "u1 a"), "--out", "out", "--overwrite")
    with pytest.raises(UserError, match="this is an input"):
        score("data", "out/summ*.txt", "--out", "out", "--overwrite")


@pytest.mark.parametrize("scored_before", [False, True])
def test_a_file_that_the_user_made_or_edited_is_kept(score, corpus, write, scored_before):
    if scored_before:
        score(*corpus, "--out", "out", "--audio-minutes", 0)
    write("out/speakers.csv", "my notes")
    with pytest.raises(UserError, match=r"speakers\.csv would be lost"):
        score("data", "not read before the refusal", "--out", "out")
    assert Path("out/speakers.csv").read_text() == "my notes"
    score(*corpus, "--out", "out", "--audio-minutes", 0, "--overwrite")
    assert read_csv("speakers.csv")[0][:2] == ["system", "speaker"]


def test_aligned_text_lines_up_wide_characters():
    steps = [("S", "你", "a"), ("D", "bb", ""), ("C", "c", "c"), ("I", "", "dd")]
    assert format_alignment(steps) == "REF: 你 bb c **\nHYP: a  ** c dd\n     S  D    I\n"


def test_the_worst_audio_is_inside_and_the_rest_is_linked(score, corpus):
    score(*corpus, "--out", "out", "--audio-minutes", 1.5 / 60)
    first, second, worst = (utterance["clip"] for utterance in report_data()["utterances"])
    assert (first, second) == (["../a%20%23tone.wav", 0, 1], ["../a%20%23tone.wav", 1, 2])
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(worst[0].partition(",")[2])))
    assert np.abs(np.fft.rfft(samples, rate)).argmax() == 900


@pytest.mark.parametrize("entry", ["gone.wav", "touch ran |"])
def test_audio_that_cannot_be_read_does_not_stop_the_report(score, corpus, write, entry):
    write("data/wav.scp", f"tone {entry}\n")
    score(*corpus, "--out", "out")
    assert [utterance["clip"] for utterance in report_data()["utterances"]] == [None] * 3
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("reference", "hypothesis"), [("u1 a", "u1 a"), ("u1\nu2", "u1 a\nu2"), ("u1\nu2 a", "u1 b\nu2 a")]
)
def test_a_report_of_no_errors_or_no_words(score, write, reference, hypothesis):
    result = score(write("ref", reference), write("hyp", hypothesis), "--out", "out")
    assert f'rate">{result["rate"]:.2f}<' in Path("out/report.html").read_text()
