"""One language of Mozilla Common Voice: clips/ with train.tsv, dev.tsv and test.tsv, or validated.tsv."""

from pathlib import Path

from asrtool.corpora.columns import fields_of
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets
from asrtool.corpora.sheets import read_sheet
from asrtool.data.datadir import Utterance, as_id
from asrtool.errors import UserError


def read(corpus: Corpus) -> Sets:
    root = corpus.find("clips", "*/", "*/*/")
    official = {name: root / f"{name}.tsv" for name in ("train", "dev", "test")}
    listings = official if all(map(Path.exists, official.values())) else {UNSPLIT: root / "validated.tsv"}
    return {name: _read_listing(corpus, path) for name, path in listings.items()}


def _read_listing(corpus: Corpus, path: Path) -> list[Utterance]:
    utterances = []
    for record in read_sheet(path, corpus):
        try:
            row = fields_of(record)
        except UserError as error:
            corpus.faults.append(f"{record.place}: {error}")
            continue
        clip = path.parent / "clips" / row["audio"]
        clip = clip if clip.suffix else clip.with_suffix(".mp3")  # the first releases list bare names
        key = as_id(clip.stem)
        utterances.append(Utterance(key, as_id(row.get("speaker") or key), row["text"], audio=str(clip)))
    return utterances
