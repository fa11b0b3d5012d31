"""One language of Mozilla Common Voice: clips/ with train.tsv, dev.tsv and test.tsv, or validated.tsv."""

from pathlib import Path

from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets
from asrtool.corpora.sheets import read_sheet
from asrtool.data.datadir import Utterance, as_id

COLUMNS = {"audio": ("path",), "text": ("sentence",), "speaker": ("client_id",)}


def read(corpus: Corpus) -> Sets:
    root = corpus.find("clips", "*/", "*/*/")
    official = {name: root / f"{name}.tsv" for name in ("train", "dev", "test")}
    listings = official if all(map(Path.exists, official.values())) else {UNSPLIT: root / "validated.tsv"}
    return {name: _read_listing(corpus, path) for name, path in listings.items()}


def _read_listing(corpus: Corpus, path: Path) -> list[Utterance]:
    utterances = []
    for _, row in read_sheet(path, corpus.text_encoding, COLUMNS, corpus.faults):
        clip = path.parent / "clips" / row["audio"]
        clip = clip if clip.suffix else clip.with_suffix(".mp3")  # the first releases list bare names
        key = as_id(clip.stem)
        utterances.append(Utterance(key, as_id(row.get("speaker") or key), row["text"], audio=str(clip)))
    return utterances
