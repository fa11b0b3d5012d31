"""Kaldi tables: one `id value` a line, in UTF-8."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path

from asrtool.errors import UserError, raise_faults
from asrtool.files import write_text


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """Every line of a text file, blank ones too, so that line N is at index N - 1."""
    try:
        text = path.read_text(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}:{line}: not {encoding} text; save it as UTF-8, or name its encoding with `prep --encoding`"
        ) from None
    # Files joined with `cat` have a byte-order mark at the start of each part.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n").split("\n")


def read_table(path: Path, encoding: str = "utf-8", faults: list[str] | None = None) -> dict[str, str]:
    """Map each id to the rest of its line, in NFC. Faults are added to `faults`, or else raised."""
    # A path is spelt as the file system has it, which may be decomposed.
    holds_paths = path.suffix == ".scp"
    table: dict[str, str] = {}
    found = []
    for number, line in enumerate(read_lines(path, encoding), 1):
        fields = (line if holds_paths else unicodedata.normalize("NFC", line)).split(None, 1)
        if not fields:
            continue
        key = unicodedata.normalize("NFC", fields[0]) if holds_paths else fields[0]
        if key in table:
            found.append(f"{path}:{number}: id {key} appears twice; remove or rename one")
        table[key] = fields[1].rstrip() if len(fields) > 1 else ""
    if faults is None:
        raise_faults(found)
    else:
        faults += found
    return table


def format_table(table: Mapping[str, object]) -> str:
    """Lines in byte order, which for UTF-8 is the order of code points."""
    return "".join(f"{key} {table[key]}".rstrip(" ") + "\n" for key in sorted(table))


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_text(path, format_table(table))
