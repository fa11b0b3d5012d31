"""The public corpora, on real samples or on small trees in their layouts."""

import csv

import pytest

from asrtool.data.tables import read_table
from asrtool.errors import UserError


def sizes(sets):
    return {name: len(utterances) for name, utterances in sets.items()}


def test_an4_has_espnets_ids_and_dev_set(prep, real_data):
    sets = prep("an4", real_data / "an4")
    assert sizes(sets) == {"train": 848, "dev": 100, "test": 130}
    assert [u.id for u in sets["test"]] == sorted(read_table(real_data / "espnet-an4/test.text"))
    assert sum(len(u.text.split()) for u in sets["test"]) == 773
    assert (sets["dev"][0].id, sets["dev"][0].text) == ("fash-an251-b", "YES")
    assert sets["dev"][-1].id < sets["train"][0].id


def test_librispeech_keeps_its_parts(prep, real_data):
    sets = prep("librispeech", real_data / "LibriSpeech")
    assert sizes(sets) == {"test-other": 50, "train-clean-5": 104}
    assert {u.speaker for u in sets["train-clean-5"]} == {"32", "1737", "1970", "7312"}
    assert sizes(prep("librispeech", real_data / "LibriSpeech/test-other")) == {"test-other": 50}


def test_librispeech_half_unpacked(prep, files):
    names = {"1/2/1-2.trans.txt": "1-2-0 A\n1-2-1 B\n", "1/2/1-2-0.flac": 1, "1/3/1-3-0.flac": 1}
    corpus = files({f"LibriSpeech/dev-clean/{name}": content for name, content in names.items()})
    with pytest.raises(UserError, match=r"(?s)1-3-0\.flac: no \.trans\.txt.*1-2-1\.flac: no such file"):
        prep("librispeech", corpus)
    assert sizes(prep("librispeech", corpus, "--skip-bad")) == {"dev-clean": 1}


@pytest.mark.parametrize("language", ["en", "de", "zh-CN"])
def test_common_voice_loses_no_row_and_shares_no_speaker(prep, real_data, language):
    corpus = real_data / "commonvoice" / language
    with (corpus / "validated.tsv").open(encoding="utf-8", newline="") as file:
        _, *rows = filter(None, csv.reader(file, delimiter="\t"))
    assert len(rows) == 100
    sets = prep("commonvoice", corpus, "--no-normalize")
    made = {(u.speaker, u.audio, u.text) for utterances in sets.values() for u in utterances}
    assert made == {(row[0], f"{corpus}/clips/{row[1]}", " ".join(row[2].split())) for row in rows}
    assert list(sets) == ["train", "dev", "test"]
    assert sum(len({u.speaker for u in part}) for part in sets.values()) == len({row[0] for row in rows})


def test_common_voice_with_its_own_splits_and_bare_quote_marks(prep, files):
    header = "client_id\tpath\tsentence_id\tsentence\tup_votes\n"
    train = 's\ta.mp3\t1\t"Don’t, she said.\t2\ns\tb.mp3\t2\tİyi "3.5" [noise]\t2\ns\tc\t3\t"Yes."\t2\n'
    corpus = files(
        {f"cv/en/clips/{name}.mp3": 1 for name in "abcde"}
        | {"cv/en/train.tsv": header + train, "cv/en/dev.tsv": f"{header}t\td.mp3\t4\tx\t2"}
        | {"cv/en/test.tsv": f"{header}u\te.mp3\t5\ty\t2"}
    )
    sets = prep("commonvoice", corpus)
    assert [u.text for u in sets["train"]] == ["don't she said", "iyi 3.5 [noise]", "yes"]
    assert sizes(sets) == {"train": 3, "dev": 1, "test": 1}
    assert prep("commonvoice", corpus, "--no-normalize")["train"][2].text == '"Yes."'
    with pytest.raises(UserError, match=r"choose one of .*cv/de, .*cv/en"):
        prep("commonvoice", files({"cv/de/clips/a.mp3": 1}))


def test_aishell(prep, files, caplog):
    corpus = files({"data_aishell/transcript/aishell_transcript_v0.8.txt": "W1 而 对 楼市  \nW2 也 成为\n"})
    with pytest.raises(UserError, match=r"unpack each S\*\.tar\.gz"):
        prep("aishell", corpus)
    files({f"data_aishell/wav/{name}.wav": 1 for name in ("train/S2/W1", "train/S2/W9", "test/S7/W2")})
    sets = prep("aishell", corpus)
    assert [(u.id, u.speaker, u.text) for u in sets["train"]] == [("W1", "S2", "而对楼市")]
    assert sizes(sets) == {"train": 1, "test": 1}
    assert "dropped 1 recordings that have no transcript: W9" in caplog.text


@pytest.mark.parametrize(
    "kind",
    [
        "auto",
        "lhotse",
        "huggingface",
        "an4",
        "librispeech",
        "commonvoice",
        "ksponspeech",
        "aishell",
        "folder",
        "manifest",
        "kaldi",
    ],
)
def test_the_wrong_folder_is_named(prep, files, tmp_path, kind):
    with pytest.raises(UserError, match=str(tmp_path / "corpus")):
        prep(kind, files({"notes.md": "nothing"}))
    assert not (tmp_path / "data").exists()


def test_turkish_capitals_in_common_voice(prep, files):
    rows = "path\tsentence\na.mp3\tIşık yandı.\nb.mp3\tIrmak İzmir’de"
    corpus = files({"clips/a.mp3": 1, "clips/b.mp3": 1, "validated.tsv": rows})
    texts = [u.text for u in prep("commonvoice", corpus, "--no-split")["all"]]
    assert texts == ["ışık yandı", "ırmak izmir'de"]


def test_librispeech_in_another_format(prep, files):
    corpus = files({"dev/1/2/1-2.trans.txt": "1-2-0 A", "dev/1/2/1-2-0.ogg": 1})
    assert [u.audio for u in prep("librispeech", corpus)["dev"]] == [f"{corpus}/dev/1/2/1-2-0.ogg"]
