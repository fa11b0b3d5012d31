"""Kaldi tables: one `id value` a line, in UTF-8."""

import codecs
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path

from asrtool.errors import UserError, raise_faults
from asrtool.files import write_text
from asrtool.text.normalize import nfc

MOST_LINE_BYTES = 2**24
_AS_CSV, _AS_TEXT = 'save it as "CSV UTF-8"', "save it as plain text, in UTF-8"
_NOT_TEXT = {
    rb"PK\x03\x04.*word/": ("a Word document (.docx)", _AS_TEXT),
    rb"PK\x03\x04.*xl/": ("an Excel workbook (.xlsx)", _AS_CSV),
    rb"PK\x03\x04.*opendocument": ("an OpenDocument file", f"{_AS_TEXT}, or a sheet as CSV"),
    rb"PK\x03\x04": ("a zip archive, as .xlsx and .docx files are", f"unpack it, or {_AS_TEXT}"),
    rb"\xd0\xcf\x11\xe0": ("a Word or Excel file (.doc or .xls)", f"{_AS_TEXT}, or a sheet as CSV"),
    rb"\{\\rtf": ("rich text (RTF)", _AS_TEXT),
    rb"%PDF-": ("a PDF", f"copy its text, and {_AS_TEXT}"),
    rb"\x1f\x8b": ("a gzip archive", "unpack it"),
}


def check_plain_text(path: Path, start: bytes) -> None:
    """Refuse a document or an archive by its first bytes, whatever its name says."""
    for signature, (kind, remedy) in _NOT_TEXT.items():
        if re.match(signature, start, re.DOTALL):
            raise UserError(f"{path}: this is {kind}, not plain text; {remedy}")


def read_text(path: Path, encoding: str = "utf-8") -> str:
    """A text file's contents, with LF line ends. UTF-16's byte-order mark overrules `encoding`."""
    data = bytearray()
    with path.open("rb") as file:
        check_plain_text(path, start := file.peek())
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        unfinished = 0  # bytes since the last line end
        while block := file.read(2**20):
            last = max(block.rfind(b"\n"), block.rfind(b"\r"))
            if unfinished + (len(block) if last < 0 else block.find(b"\n")) > MOST_LINE_BYTES:
                line = data.count(b"\n") + 1
                raise UserError(
                    f"{path}:{line}: a line is over the limit of {MOST_LINE_BYTES >> 20} MiB; "
                    "check that this is the text file you meant"
                )
            unfinished = len(block) - last - 1 if last >= 0 else unfinished + len(block)
            data += block
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path}:{line}: not {encoding} text; "
            "save it as UTF-8, or name its encoding with `prep --encoding`"
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UserError(
            f"{path}:{line}: a zero byte, so this is UTF-16 with no mark, or not text; save it as UTF-8"
        )
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` have a byte-order mark at the start of each part.
    return text.removeprefix("\ufeff").replace("\n\ufeff", "\n")


def read_lines(path: Path, encoding: str = "utf-8") -> list[str]:
    """Every line of a text file, blank ones too, so that line N is at index N - 1."""
    return read_text(path, encoding).split("\n")


def _blocks(text: str) -> Iterator[list[str]]:
    """Its lines, a few at a time: they then stay in the processor's cache, and reuse their memory."""
    start = 0
    while (end := text.find("\n", start + 2**16)) >= 0:
        yield text[start:end].split("\n")
        start = end + 1
    yield text[start:].split("\n")


def read_table(path: Path, encoding: str = "utf-8", faults: list[str] | None = None) -> dict[str, str]:
    """Map each id to the rest of its line, in NFC. Faults are added to `faults`, or else raised."""
    # A path is spelt as the file system has it, which may be decomposed.
    holds_paths = path.suffix == ".scp"
    table: dict[str, str] = {}
    found = []
    for number, line in enumerate(chain.from_iterable(_blocks(read_text(path, encoding))), 1):
        fields = (line if holds_paths or line.isascii() else nfc(line)).split(None, 1)
        if not fields:
            continue
        key = nfc(fields[0]) if holds_paths else fields[0]
        if key in table:
            found.append(f"{path}:{number}: id {key} appears twice; remove or rename one")
        table[key] = fields[1].rstrip() if len(fields) > 1 else ""
    if faults is None:
        raise_faults(found)
    else:
        faults += found
    return table


def line_numbers(path: Path, encoding: str = "utf-8") -> dict[str, int]:
    """The line of each id of a table. It reads the file again, so that only faults pay for it."""
    lines = enumerate(read_lines(path, encoding), 1)
    return {nfc(line.split(None, 1)[0]): number for number, line in lines if line.strip()}


def format_table(table: Mapping[str, object]) -> str:
    """Lines in byte order, which for UTF-8 is the order of code points."""
    return "".join(f"{key} {table[key]}".rstrip(" ") + "\n" for key in sorted(table))


def write_table(path: Path, table: Mapping[str, object]) -> None:
    write_text(path, format_table(table))
