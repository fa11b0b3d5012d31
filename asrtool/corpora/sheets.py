"""Rows of CSV, TSV and JSON Lines files, as cells under the file's own column names."""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from asrtool.audio.folders import AUDIO_SUFFIXES
from asrtool.corpora.columns import NAMES, REQUIRED, Record, field_of
from asrtool.corpora.corpus import Corpus
from asrtool.data.tables import read_lines
from asrtool.errors import UserError

DELIMITERS = "\t,;|"
MOST_TITLE_LINES = 20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_AUDIO_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(AUDIO_SUFFIXES)))})\b", re.IGNORECASE)


def read_sheet(path: Path, corpus: Corpus) -> Iterator[Record]:
    """A row that cannot be read goes to the corpus's faults."""
    lines = read_lines(path, corpus.text_encoding)
    is_json = path.suffix.lower() in (".json", ".jsonl") or "".join(lines[:5]).lstrip().startswith("{")
    return _json_records(path, lines, corpus) if is_json else _delimited_records(path, lines, corpus)


def _json_records(path: Path, lines: list[str], corpus: Corpus) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, parse_int=str, parse_float=str)
            # An escape can spell a zero byte or half a character, which no table can hold.
            if b"\0" in "".join(cell for cell in cells.values() if isinstance(cell, str)).encode():
                raise ValueError
        except (ValueError, AttributeError, RecursionError):
            example = '{"audio_filepath": "a.wav", "text": "hello"}'
            corpus.faults.append(f"{path}:{number}: expected one JSON object on each line, such as {example}")
        else:
            yield Record(path, number, corpus.renamed(cells), list(cells.values()))


def _delimited_records(path: Path, lines: list[str], corpus: Corpus) -> Iterator[Record]:
    skipped, delimiter, header = _find_header(path, lines, corpus)
    names, body = corpus.renamed(header), lines[skipped:]
    for offset, cells in _tab_cells(body) if delimiter == "\t" else _csv_cells(body, delimiter):
        number = skipped + offset
        if isinstance(cells, str):
            corpus.faults.append(f"{path}:{number}: {cells}")
        elif "".join(cells[len(header) :]).strip():
            corpus.faults.append(
                f"{path}:{number}: {len(cells)} cells under {len(header)} columns; "
                f"name every column, and put quote marks around a cell that holds {delimiter!r}"
            )
        elif "".join(cells).strip() and cells[: len(header)] != header:  # nor a repeated header
            yield Record(path, number, names, cells)


def _find_header(path: Path, lines: list[str], corpus: Corpus) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells. Title rows may stand above it."""
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        for delimiter in DELIMITERS:
            _, header = next(_csv_cells([line.rstrip(f"{delimiter} ")], delimiter))
            if isinstance(header, list) and set(map(field_of, corpus.renamed(header))) >= set(REQUIRED):
                return number, delimiter, header
    wanted = "; and for the ".join(f"{field}, one of {', '.join(NAMES[field])}" for field in REQUIRED)
    raise UserError(
        f"{path}: no header row was found; add one that has, for the {wanted}; "
        "or say what your columns mean, as in --column Satz=text"
    )


def _tab_cells(lines: list[str]) -> Iterator[tuple[int, list[str] | str]]:
    # Spreadsheets quote cells. Most Common Voice releases do not, and have stray quote marks.
    marked = (cell for line in lines if '"' in line for cell in line.split("\t") if '"' in cell)
    quoted = all(map(_QUOTED.fullmatch, marked))
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        yield number, [c[1:-1].replace('""', '"') if quoted and c[:1] == '"' else c for c in cells]


def _csv_cells(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str] | str]]:
    reader = csv.reader(
        (f"{line}\n" for line in lines), delimiter=delimiter, strict=True, skipinitialspace=True
    )
    while reader.line_num < len(lines):
        number = reader.line_num + 1
        try:
            cells = next(reader)
        except csv.Error:
            cells = None
        # A cell may have several lines, but one that runs on over an audio file's name has swallowed rows.
        if cells is None or any(_AUDIO_NAME.search(cell.partition("\n")[2]) for cell in cells):
            where = f"this line and {more} more" if (more := reader.line_num - number) else "this line"
            yield number, f'unpaired quote marks spoil {where}; write a cell as "she said ""yes"""'
        else:
            yield number, cells
