"""Rows of CSV, TSV and JSON Lines files, under column names that the caller chooses."""

import csv
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from asrtool.audio.folders import AUDIO_SUFFIXES
from asrtool.data.tables import MOST_LINE_BYTES, read_lines
from asrtool.errors import UserError
from asrtool.text.normalize import nfc

Row = dict[str, str]
# For each field, the names that its column may have, the likeliest first.
Columns = Mapping[str, Sequence[str]]

REQUIRED = ("audio", "text")
DELIMITERS = "\t,;|"
MOST_TITLE_LINES = 20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_AUDIO_NAME = re.compile(rf"(?:{'|'.join(map(re.escape, sorted(AUDIO_SUFFIXES)))})\b", re.IGNORECASE)

csv.field_size_limit(MOST_LINE_BYTES)


def read_sheet(path: Path, encoding: str, columns: Columns, faults: list[str]) -> Iterator[tuple[int, Row]]:
    """Each row, with its line number. A row that cannot be read goes to `faults`."""
    lines = read_lines(path, encoding)
    is_json = path.suffix.lower() in (".json", ".jsonl") or "".join(lines[:5]).lstrip().startswith("{")
    rows = _json_rows(lines, columns) if is_json else _delimited_rows(path, lines, columns)
    for number, row in rows:
        if isinstance(row, str):
            faults.append(f"{path}:{number}: {row}")
        elif missing := [name for name in REQUIRED if name not in row] or ["audio"] * (not row["audio"]):
            faults.append(f"{path}:{number}: it has no {columns[missing[0]][0]}; add it, or remove the row")
        else:
            yield number, {**row, "text": nfc(row["text"])}


def _positions(names: Sequence[str], columns: Columns) -> dict[str, int]:
    plain = [re.sub(r"[\s_-]+", "_", name.strip().strip('"').lower()) for name in names]
    found = {
        field: [plain.index(name) for name in known if name in plain] for field, known in columns.items()
    }
    return {field: positions[0] for field, positions in found.items() if positions}


def _json_rows(lines: list[str], columns: Columns) -> Iterator[tuple[int, Row | str]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, parse_int=str, parse_float=str)
            values = list(record.values())
            row = {field: values[at] for field, at in _positions(list(record), columns).items()}
            row = {field: value.strip() for field, value in row.items() if value is not None}
            if "\0" in (joined := "".join(row.values())) or not joined.encode():
                raise ValueError
            yield number, row
        except (ValueError, AttributeError, RecursionError):
            example = '{"audio_filepath": "a.wav", "text": "hello"}'
            yield number, f"expected one JSON object of texts and numbers on each line, such as {example}"


def _delimited_rows(path: Path, lines: list[str], columns: Columns) -> Iterator[tuple[int, Row | str]]:
    skipped, delimiter, header = _find_header(path, lines, columns)
    positions = _positions(header, columns)
    body = lines[skipped:]
    for number, cells in _tab_cells(body) if delimiter == "\t" else _csv_cells(body, delimiter):
        if isinstance(cells, str):
            yield skipped + number, cells
        elif "".join(cells[len(header) :]).strip():
            problem = f"{len(cells)} cells under {len(header)} columns"
            yield skipped + number, f"{problem}; put quote marks around a cell that holds {delimiter!r}"
        elif "".join(cells).strip() and _positions(cells, columns) != positions:  # nor a repeated header
            yield (
                skipped + number,
                {name: cells[at].strip() for name, at in positions.items() if at < len(cells)},
            )


def _find_header(path: Path, lines: list[str], columns: Columns) -> tuple[int, str, list[str]]:
    """The header's line number, its delimiter and its cells. Title rows may stand above it."""
    for number, line in enumerate(lines[:MOST_TITLE_LINES], 1):
        for delimiter in DELIMITERS:
            header = next(csv.reader([line.rstrip(f"{delimiter} ")], delimiter=delimiter), [])
            if _positions(header, columns).keys() >= set(REQUIRED):
                return number, delimiter, header
    wanted = "; and for the ".join(f"{field}, one of {', '.join(columns[field])}" for field in REQUIRED)
    raise UserError(f"{path}: no header row was found; add one that has, for the {wanted}")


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
