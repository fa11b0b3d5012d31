from dataclasses import replace
from pathlib import Path

import pytest

from asrtool.data.datadir import Utterance, at_speed, read_data_dir, utterances_of_files, write_data_dir
from asrtool.errors import UserError


def test_a_bare_directory(directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = directory("my data", wav_scp="u2 /b.wav\nu1 my clips/a b.WAV\nu3 /c.wav", text="u1\nu2 hello")
    assert read_data_dir(path) == [
        Utterance("u1", "u1", "", f"{tmp_path}/my clips/a b.WAV"),
        Utterance("u2", "u2", "hello", "/b.wav"),
        Utterance("u3", "u3", None, "/c.wav"),
    ]
    with pytest.raises(UserError, match=r"wav\.scp:3: id u3 is not in text"):
        read_data_dir(path, need_text=True)


def test_all_faults_come_in_one_pass(directory):
    path = directory(
        wav_scp="r1 /a.wav\nr1 /b.wav\nr2\n",
        segments="a r1 0 1\nb r9 0 1\nc r1 2 1\nd r1 0 1,5\ne r2 0 1\nf r1 nan 1\n",
        text="a x\n\nghost y\n",
        utt2spk="a two names\nb s\nc s\nd s\nf s\n",
    )
    with pytest.raises(UserError) as error:
        read_data_dir(path)
    places = {
        line.strip().removeprefix(f"{path}/").split(" ")[0] for line in str(error.value).split("\n")[1:]
    }
    segments = {f"segments:{line}:" for line in range(2, 7)}
    assert places == {"wav.scp:2:", "wav.scp:3:", "text:3:", "utt2spk:1:", *segments}


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"text": "u1 a"}, "no wav.scp or feats.scp"),
        ({"wav_scp": "\n"}, "lists no utterances"),
        ({"wav_scp": "a /a\nb /b", "feats_scp": "a /f:1"}, "wav.scp:2: id b is not in feats.scp"),
        ({"wav_scp": "a /a", "utt2speed": "a 0"}, "utt2speed:1: id a needs a speed"),
    ],
)
def test_faults(directory, tables, message):
    with pytest.raises(UserError, match=message):
        read_data_dir(directory(**tables))


def test_segments_and_hints(directory):
    path = directory(
        wav_scp="r /a.wav", segments="a r 0.5 2\nb r 2 -1\n", reco2dur="r 10", utt2dur="a 99\nb junk\nb junk"
    )
    spans = [(u.recording, u.start, u.end, u.duration) for u in read_data_dir(path)]
    assert spans == [("r", 0.5, 2, 1.5), ("r", 2, None, 8)]


def test_what_is_written_reads_back(tmp_path):
    first = Utterance("a", "s", "", "/r 1.wav", "r", 0.25, 2.01, duration=2.01 - 0.25)
    second = Utterance("b", "s", "x y", "/r 1.wav", "r", 3.0, None, duration=1.0)
    utterances = [first, second, at_speed(second, 1.25)]
    write_data_dir(tmp_path, reversed(utterances))
    assert read_data_dir(tmp_path) == utterances
    assert (tmp_path / "spk2utt").read_text() == "s a b\nsp1.25-s sp1.25-b\n"


def test_writing_again_leaves_no_trace_of_the_first_run(tmp_path):
    new = Utterance("a", "s", audio="/a.wav")
    old = replace(new, id="b", text="x", recording="r", end=1.0, speed=0.9, features="/f:1", duration=1.0)
    write_data_dir(tmp_path, [old])
    for name in ("features.yaml", "reco2dur", "notes"):
        (tmp_path / name).write_text("a 1")
    write_data_dir(tmp_path, [new])
    assert {path.name for path in tmp_path.iterdir()} == {"wav.scp", "utt2spk", "spk2utt", "notes"}
    assert read_data_dir(tmp_path) == [new]


def test_clashes_are_refused_before_anything_is_written(tmp_path):
    one = Utterance("a", "s", audio="/a.wav", recording="r")
    with pytest.raises(UserError, match="id a would appear twice"):
        write_data_dir(tmp_path, [one, one])
    with pytest.raises(UserError, match="recording r would name two files"):
        write_data_dir(tmp_path, [one, replace(one, id="b", audio="/b.wav")])
    with pytest.raises(UserError, match="no utterances"):
        write_data_dir(tmp_path, [])
    assert not list(tmp_path.iterdir())


def test_ids_of_plain_files():
    assert [u.id for u in utterances_of_files([Path("z.1.wav"), Path("x/a b.mp3")])] == ["z.1", "a_b"]
    with pytest.raises(UserError, match=r"x/a\.wav and y/a\.flac would both have the id a"):
        utterances_of_files([Path("x/a.wav"), Path("y/a.flac")])
