"""Rows of Parquet files. Audio that is stored in a row is unpacked to a file, which wav.scp can name."""

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import soundfile

from asrtool.audio.folders import AUDIO_SUFFIXES
from asrtool.corpora.columns import Record, field_of
from asrtool.corpora.corpus import Corpus
from asrtool.errors import UserError
from asrtool.files import atomic_file

ROWS_AT_ONCE = 64


def read_parquet(path: Path, corpus: Corpus) -> Iterator[Record]:
    records = []
    for number, row in enumerate(_rows(path), 1):
        names = corpus.renamed(row)
        cells = [str(cell) if isinstance(cell, int | float) else cell for cell in row.values()]
        stored = [
            at
            for at, cell in enumerate(cells)
            if isinstance(cell, dict | bytes) and field_of(names[at]) == "audio"
        ]
        audio_name = None
        if stored:
            audio = cells[stored[0]]
            cells[stored[0]], audio_name = _unpack(
                audio if isinstance(audio, dict) else {"bytes": audio}, corpus
            )
        records.append(Record(path, number, names, cells, audio_name))
    # Stored audio often has no name, or the same one in every row.
    stems = [Path(record.audio_name).stem for record in records if record.audio_name is not None]
    distinct = all(stems) and len(set(stems)) == len(stems)
    for record in records:
        if record.audio_name is not None:
            name = Path(record.audio_name).name if distinct else f"{path.stem}-{record.number:06d}.audio"
            record = record._replace(audio_name=str(path.with_suffix("") / name))
        yield record


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError(
            f"{path}: reading Parquet needs pyarrow; run pip install 'asrtool[parquet]'"
        ) from None
    try:
        with path.open("rb") as file:
            for batch in pyarrow.parquet.ParquetFile(file).iter_batches(ROWS_AT_ONCE):
                yield from batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise UserError(f"{path}: this is not a whole Parquet file ({error}); download it again") from None


def _unpack(audio: dict[str, Any], corpus: Corpus) -> tuple[str | None, str | None]:
    """The audio's path and, if it was stored in the row, the name that it had there."""
    name = audio.get("path") or ""
    contents, suffix = audio.get("bytes"), Path(name).suffix.lower()
    if not contents and audio.get("array") and audio.get("sampling_rate"):
        soundfile.write(file := io.BytesIO(), audio["array"], audio["sampling_rate"], "FLOAT", format="AU")
        contents, suffix = file.getvalue(), ".au"  # a float WAV holds the time of its writing
    if not contents:
        return name or None, None
    # Named by its contents, so that no run replaces a file which an earlier data directory names.
    digest = hashlib.sha256(contents).hexdigest()[:24]
    path = corpus.unpacked / digest[:2] / (digest + (suffix if suffix in AUDIO_SUFFIXES else ""))
    if not path.exists():
        with atomic_file(path) as scratch:
            scratch.write_bytes(contents)
    return str(path), name
