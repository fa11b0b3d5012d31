import os

import pytest

from asrtool.errors import UserError


def test_files_as_people_leave_them(prep, files):
    corpus = files(
        {"my clip.WAV": 1, "my clip.TXT": "\ufeffHello,\r\nworld\r\n", "._my clip.WAV": b"\0\5"}
        | {"e\u0301.flac": 1, "é.flac.txt": "cafe\u0301", "quiet.mp3": 1, "quiet.txt": "", "README.txt": "hi"}
    )
    (corpus / "loop").symlink_to(corpus)
    found = [(u.id, u.speaker, u.text) for u in prep("folder", corpus, "--no-split")["all"]]
    assert found == [("my_clip", "my_clip", "Hello, world"), ("quiet", "quiet", ""), ("é", "é", "café")]
    assert prep("folder", corpus, "--no-split", "--normalize")["all"][0].text == "hello world"


def test_folders_are_speakers(prep, files):
    names = [f"wavs/{speaker}/day{n}/1" for speaker in "abc" for n in (1, 2)]
    sets = prep(
        "folder", files({f"{name}.wav": 1 for name in names} | {f"{name}.txt": "x" for name in names})
    )
    assert sorted([u.speaker for u in part] for part in sets.values()) == [["a", "a"], ["b", "b"], ["c", "c"]]
    assert "a-day1-1" in {u.id for part in sets.values() for u in part}


def test_folders_named_for_sets_are_kept(prep, files):
    names = ["Train/a", "Train/b", "test/c"]
    corpus = files({f"{name}.wav": 1 for name in names} | {f"{name}.txt": "x" for name in names})
    assert {name: [u.id for u in part] for name, part in prep("folder", corpus).items()} == {
        "train": ["a", "b"],
        "test": ["c"],
    }
    with pytest.raises(UserError, match=r"d\.wav is outside"):
        prep("folder", files({"d.wav": 1, "d.txt": "x"}))


def test_all_faults_at_once_and_skip_bad(prep, files, tmp_path, caplog):
    corpus = files(
        {"good.wav": 1, "good.txt": "x", "bare.wav": 1, "empty.wav": b"", "empty.txt": "x"}
        | {"latin.wav": 1, "latin.txt": "café".encode("latin-1"), "two.wav": 1, "two.flac": 1, "two.txt": "x"}
    )
    causes = r"(?s)bare\.wav: it has no transcript.*latin\.txt:1.*same id, two.*empty: .*0 bytes"
    with pytest.raises(UserError, match=causes):
        prep("folder", corpus, "--no-split")
    assert not (tmp_path / "data").exists()
    assert [u.id for u in prep("folder", corpus, "--no-split", "--skip-bad")["all"]] == ["good"]
    assert "skipped 4 bad" in caplog.text


def test_whatever_can_be_decoded_is_taken_whatever_its_name(prep, files):
    corpus = files({"a.wav": 1, "b.wav": 2, "a.txt": "x", "b.txt": "y", "cover.jpg": b"\xff\xd8\xff"})
    (corpus / "b.wav").rename(corpus / "b.dictation")
    assert [u.duration for u in prep("folder", corpus, "--no-split")["all"]] == [1, 2]


def test_rich_text_and_a_latin_1_name_are_named(prep, files):
    corpus = files({"a.wav": 1, "a.txt": r"{\rtf1\ansi hello}", "b.wav": 1, os.fsdecode(b"caf\xe9.txt"): "x"})
    (corpus / "b.wav").rename(corpus / os.fsdecode(b"caf\xe9.wav"))
    with pytest.raises(UserError, match=r"(?s)a\.txt: this is rich text.*caf.*path is not UTF-8"):
        prep("folder", corpus, "--no-split")
