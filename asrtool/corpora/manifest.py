"""A CSV, TSV, JSON Lines or Parquet file; or a folder of them, named train, dev and test."""

from collections.abc import Iterator
from pathlib import Path

from asrtool.corpora.columns import Record
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets, report_dropped, set_named_in
from asrtool.corpora.parquet import read_parquet
from asrtool.corpora.rows import sets_of_records
from asrtool.corpora.sheets import read_sheet
from asrtool.errors import UserError, name_some

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl", ".parquet")
SPREADSHEETS = (".xlsx", ".xls", ".ods")


def read(corpus: Corpus) -> Sets:
    manifests = _manifests(corpus.path)
    return sets_of_records(corpus, ((name, read_records(path, corpus)) for path, name in manifests.items()))


def read_records(path: Path, corpus: Corpus) -> Iterator[Record]:
    return read_parquet(path, corpus) if path.suffix.lower() == ".parquet" else read_sheet(path, corpus)


def tables_in(folder: Path) -> list[Path]:
    """Its manifests or, if there are none, its spreadsheets, so that reading one says how to save it."""
    files = sorted(folder.glob("[!.]*"))
    manifests, spreadsheets = (
        [file for file in files if file.suffix.lower() in suffixes] for suffixes in (SUFFIXES, SPREADSHEETS)
    )
    return manifests or spreadsheets


def _manifests(path: Path) -> dict[Path, str]:
    """Each manifest with its set, which a word in its name gives when there are several."""
    if not path.is_dir():
        return {path: UNSPLIT}
    files = tables_in(path)
    named = {file: name for file in files if (name := set_named_in(file.stem))}
    if named:
        unnamed = [str(file) for file in files if file not in named]
        report_dropped(unnamed, "tables with no train, dev or test in their names")
        return named
    if len(files) != 1:
        found = name_some([file.name for file in files]) or f"no {', '.join(SUFFIXES)} file"
        raise UserError(f"{path}: it holds {found}; name one manifest, or call them train, dev and test")
    return {files[0]: UNSPLIT}
