"""Lhotse's manifests and Hugging Face's data sets, and telling one kind of corpus from another."""

import gzip
import json

import numpy as np
import pytest
import soundfile

from asrtool.corpora.auto import kind_of
from asrtool.data.audio import read_audio
from asrtool.errors import UserError

RECORDING = {
    "id": "call",
    "sources": [{"type": "file", "channels": [0, 1], "source": "call.wav"}],
    "sampling_rate": 8000,
    "num_samples": 32000,
    "duration": 4.0,
}


def supervision(key, start, duration, **more):
    return {"id": key, "recording_id": "call", "start": start, "duration": duration, "text": "x"} | more


def jsonl_gz(*items):
    return gzip.compress("".join(json.dumps(item) + "\n" for item in items).encode())


@pytest.fixture
def call(files):
    """Its samples [32000, 2], in corpus/call.wav."""
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, (32000, 2)).astype(np.float32)
    soundfile.write(files({"README": ""}) / "call.wav", samples, 8000, "FLOAT")
    return samples


def test_lhotse_supervisions(prep, files, call):
    parts = {"train": supervision("a", 1, 0.5, channel=1, speaker="Ann"), "dev-clean": supervision("b", 2, 2)}
    for name, item in parts.items():
        files({f"ami_supervisions_{name}.jsonl.gz": jsonl_gz(item)})
        corpus = files({f"ami_recordings_{name}.jsonl.gz": jsonl_gz(RECORDING)})
    sets = prep("auto", corpus)
    [a], [b] = sets["train"], sets["dev"]
    assert (a.id, a.speaker, a.text) == ("a", "Ann", "x")
    assert np.array_equal(read_audio(a, 8000), call[8000:12000, 1])
    assert np.array_equal(read_audio(b, 8000), call[16000:, 0])


def test_lhotse_cuts_with_a_supervision_across_two_and_a_speed(prep, files, call):
    def cut(start, item, recording=RECORDING):
        return {"id": "c", "start": start, "channel": 1, "supervisions": [item], "recording": recording}

    faster = RECORDING | {
        "id": "fast",
        "duration": 2,
        "transforms": [{"name": "Speed", "kwargs": {"factor": 2}}],
    }
    cuts = [cut(0, supervision("a", 1.5, 1)), cut(2, supervision("a", -0.5, 1))]
    corpus = files({"cuts.jsonl.gz": jsonl_gz(*cuts, cut(1, supervision("b", 0, 0.5), faster))})
    found = [(u.id, u.start, u.end, u.speed, u.channel) for u in prep("lhotse", corpus, "--no-split")["all"]]
    assert found == [("a", 1.5, 2.5, 1, 1), ("b", 2, 3, 2, 1)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "MixedCut"}, "cuts.jsonl.gz:1: a MixedCut"),
        ({"recording": RECORDING | {"transforms": [{"name": "Volume"}]}}, "the transform Volume"),
        ({"recording": RECORDING | {"sources": [{"type": "url", "channels": [0]}]}}, "of type url"),
        ({"recording": None}, "no recording"),
        ({"start": "0"}, "not a Lhotse supervision or cut"),
    ],
)
def test_a_cut_whose_audio_only_lhotse_can_make_is_refused(prep, files, call, change, message):
    cut = {"id": "c", "start": 0, "supervisions": [supervision("a", 0, 1)], "recording": RECORDING}
    with pytest.raises(UserError, match=message):
        prep("lhotse", files({"cuts.jsonl.gz": jsonl_gz(cut | change)}))


@pytest.mark.parametrize(
    "tables",
    [
        {
            "data/train/metadata.csv": "file_name,transcription\na.wav,x",
            "data/validation/metadata.jsonl": '{"file_name": "b.wav", "transcription": "y"}',
        },
        {"metadata.csv": "file_name,transcription\ndata/train/a.wav,x\ndata/validation/b.wav,y"},
    ],
)
def test_an_audio_folder(prep, files, tables):
    corpus = files({"data/train/a.wav": 1, "data/validation/b.wav": 2} | tables)
    found = {name: [(u.id, u.text, u.duration) for u in part] for name, part in prep("auto", corpus).items()}
    assert found == {"train": [("a", "x", 1)], "dev": [("b", "y", 2)]}
    with pytest.raises(UserError, match="looks like a corpus for `asrtool prep huggingface`"):
        prep("folder", corpus)


def test_parquet_with_the_audio_inside(prep, files, call):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    corpus = files({"a.flac": 1, "b.ogg": 2, "en/README.md": ""})
    a, b = ((corpus / name).read_bytes() for name in ("a.flac", "b.ogg"))
    tables = {
        "train-00000-of-00001": [{"bytes": a, "path": "/gone/a.flac"}],
        "validation-0": [{"bytes": b, "path": None}],
        "test-0": [{"array": call[:, 0].tolist(), "sampling_rate": 8000}],
    }
    for name, clips in tables.items():
        rows = [{"file": "gone", "audio": clip, "sentence": "x", "speaker_id": 7} for clip in clips]
        parquet.write_table(pyarrow.Table.from_pylist(rows), corpus / f"en/{name}.parquet")
    sets = prep("auto", corpus)
    found = {name: [(u.id, u.speaker, u.duration) for u in part] for name, part in sets.items()}
    assert found == {
        "train": [("a", "7", 1)],
        "dev": [("validation-0-000001", "7", 2)],
        "test": [("test-0-000001", "7", 4)],
    }
    assert np.array_equal(read_audio(sets["test"][0], 8000), call[:, 0])
    assert prep("huggingface", corpus) == sets
    files({"de/train.parquet": "cut short"})
    with pytest.raises(UserError, match=r"choose one of .*de, .*en"):
        prep("huggingface", corpus)
    with pytest.raises(UserError, match="not a whole Parquet file"):
        prep("huggingface", corpus / "de")


@pytest.mark.parametrize(
    ("names", "source", "kind"),
    [
        (["a.wav", "a.txt", "speakers.csv"], ".", "folder"),
        (["a.wav", "README.txt", "train.jsonl"], ".", "manifest"),
        (["list.txt"], "list.txt", "manifest"),
        (["wav.scp"], ".", "kaldi"),
        (["train/wav.scp", "notes.csv"], ".", "kaldi"),
        (["train/supervisions.jsonl.gz"], ".", "lhotse"),
        (["haircuts.jsonl"], ".", "manifest"),
        (["data/train-0.parquet", "dataset_infos.json"], ".", "huggingface"),
    ],
)
def test_the_kind_of_a_corpus(files, names, source, kind):
    assert kind_of(files(dict.fromkeys(names, "")) / source) == kind
