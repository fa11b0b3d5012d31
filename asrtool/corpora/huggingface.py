"""A Hugging Face data set: folders of audio with a metadata file, or Parquet files that hold the audio."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from asrtool.corpora.columns import Record, fields_of
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets, report_dropped, set_named_in, walk
from asrtool.corpora.manifest import read_records
from asrtool.corpora.rows import sets_of_records
from asrtool.errors import UserError, name_some

METADATA = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def is_table(path: Path) -> bool:
    return path.name in METADATA or path.suffix == ".parquet"


def read(corpus: Corpus) -> Sets:
    root = corpus.path if corpus.path.is_dir() else corpus.path.parent
    paths = list(filter(is_table, walk(root))) if corpus.path.is_dir() else [corpus.path]
    if not paths:
        raise UserError(
            f"{root}: it holds no metadata.csv, metadata.jsonl or .parquet file; name the data set"
        )
    named = {
        path: name for path in paths if (name := _set_of(path.relative_to(root))) and path != corpus.path
    }
    if named:
        report_dropped([str(p) for p in paths if p not in named], "tables of no train, dev or test set")
        _check_one_configuration(root, list(named))
        return sets_of_records(corpus, ((name, read_records(path, corpus)) for path, name in named.items()))
    return sets_of_records(corpus, (table for path in paths for table in _by_audio_folder(path, corpus)))


def _set_of(path: Path) -> str | None:
    return next(filter(None, map(set_named_in, path.parts)), None)


def _check_one_configuration(root: Path, paths: list[Path]) -> None:
    """A repository often has a folder for each language, with the same sets in each."""
    folders = set()
    for path in paths:
        parts = path.relative_to(root).parts
        folders.add(root.joinpath(*parts[: next(at for at, part in enumerate(parts) if set_named_in(part))]))
    if len(folders) > 1:
        raise UserError(f"{root}: choose one of {name_some(sorted(map(str, folders)))}")


def _by_audio_folder(path: Path, corpus: Corpus) -> Iterator[tuple[str, list[Record]]]:
    """One metadata file may list data/train/a.wav and data/test/b.wav."""
    tables = defaultdict(list)
    for record in read_records(path, corpus):
        try:
            folder = Path(fields_of(record)["audio"]).parent
        except UserError as error:
            corpus.faults.append(f"{record.place}: {error}")
        else:
            tables[None if folder.is_absolute() else _set_of(folder)].append(record)
    if None in tables:
        yield UNSPLIT, [record for records in tables.values() for record in records]
    else:
        yield from ((str(name), records) for name, records in tables.items())
