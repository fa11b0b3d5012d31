"""Matrices in Kaldi archives.

kaldiio sees only the bytes of a matrix whose header passed the checks here, since it would also unpickle
entries and run commands.
"""

import io
import os
import re
import shutil
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import numpy as np
from kaldiio import matio

from asrtool.audio.commands import is_command
from asrtool.data.tables import MOST_LINE_BYTES
from asrtool.errors import UserError

MOST_MATRIX_VALUES = 2**30

_ENTRY = re.compile(r"(?P<path>.*?)(?::(?P<offset>\d{1,18}))?(?:\[(?P<ranges>[\d:, ]*)\])?", re.DOTALL)
_FLOATS = b"\0BFM "
# For each binary kind: the layout of its header, the bytes of a value, and the further bytes of a column.
_KINDS = {
    _FLOATS: ("<xixi", 4, 0),
    b"\0BDM ": ("<xixi", 8, 0),
    b"\0BCM ": ("<8xii", 1, 8),
    b"\0BCM2 ": ("<8xii", 2, 0),
    b"\0BCM3 ": ("<8xii", 1, 0),
}
# As in Kaldi, a range may pass the last row by a few: times in segments are rounded.
_MOST_ROWS_PAST_END = 3
_AUTOMATIC_COMPRESSION = 1
_REMAKE = "make the features again"


def read_matrix(entry: str, part: slice = slice(None)) -> np.ndarray:
    """float32 [frames, bins] from an entry such as `a.ark:17` or `a.ark:17[0:99]`, or `part` of its rows."""
    with _open_entry(entry) as (file, ranges), np.errstate(all="ignore"):
        start, header = file.tell(), _binary_header(file)
        if header and file.read(len(_FLOATS)) == _FLOATS:  # only the rows that are wanted
            rows, columns = _slices(ranges, header[:2])
            wanted = range(rows.start, rows.stop)[part]
            file.seek(start + header[2] - 4 * header[1] * (header[0] - wanted.start))
            values = np.frombuffer(file.read(4 * header[1] * len(wanted)), "<f4")
            matrix = values.reshape(len(wanted), header[1])[:, columns]
        else:
            file.seek(start)
            binary = header and io.BytesIO(file.read(header[2]))
            matrix = matio.read_matrix_or_vector(binary) if binary else _read_text_matrix(file)
            matrix = matrix[_slices(ranges, matrix.shape)][part]
        matrix = np.array(matrix, np.float32, order="C")
        if not np.isfinite(matrix).all():
            raise UserError(f"the matrix has NaN or infinite values; {_REMAKE}")
        return matrix


def matrix_shape(entry: str) -> tuple[int, int]:
    with _open_entry(entry) as (file, ranges):
        header = _binary_header(file)
        rows, columns = _slices(ranges, header[:2] if header else _read_text_matrix(file).shape)
        return rows.stop - rows.start, columns.stop - columns.start


def matrix_span(entry: str) -> tuple[str, int, int]:
    """The file that holds an entry's whole matrix, and the matrix's first byte and size there."""
    with _open_entry(entry) as (file, _):
        start = file.tell()
        if header := _binary_header(file):
            return file.name, start, header[2]
        _read_text_matrix(file)
        return file.name, start, file.tell() - start


def append_matrix(ark: BinaryIO, key: str, matrix: np.ndarray, compress: bool) -> int:
    """Write [frames, bins] to an archive, and return its offset for the scp file."""
    ark.write(f"{key} ".encode())
    offset = ark.tell()
    # Kaldi's only empty matrix is 0 x 0.
    values = np.asarray(matrix if matrix.size else np.empty((0, 0)), "<f4")
    matio.write_array(ark, values, "<", _AUTOMATIC_COMPRESSION if compress and matrix.size else None)
    return offset


def append_long_matrix(ark: BinaryIO, key: str, rows: int, columns: int, values: BinaryIO) -> int:
    """`append_matrix` for a file of float32 values, which is never held whole, and so never compressed."""
    ark.write(f"{key} ".encode())
    offset = ark.tell()
    ark.write(_FLOATS + struct.pack("<bibi", 4, rows, 4, columns))
    values.seek(0)
    shutil.copyfileobj(values, ark)
    return offset


@contextmanager
def _open_entry(entry: str) -> Iterator[tuple[BinaryIO, str]]:
    try:
        if is_command(entry):
            raise UserError("commands in feats.scp are never run; write an archive with Kaldi's copy-feats")
        parts = _ENTRY.fullmatch(entry)
        assert parts
        if not os.path.isfile(parts["path"]):
            raise UserError("no such file; correct the path (a relative one starts at the working directory)")
        with open(parts["path"], "rb") as file:
            file.seek(int(parts["offset"] or 0))
            yield file, parts["ranges"] or ""
    except OSError as error:
        raise UserError(f"{entry}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{entry}: {error}") from None


def _binary_header(file: BinaryIO) -> tuple[int, int, int] | None:
    """The rows, columns and bytes of the matrix at the file's position; None if it is text."""
    start = file.tell()
    head = file.read(32)
    file.seek(start)
    if head.lstrip().startswith(b"["):
        return None
    if head.startswith(b"PKL"):
        raise UserError("a pickled entry is refused, as loading it can run code; store it as a Kaldi matrix")
    kind = head[: head.find(b" ") + 1]
    if kind not in _KINDS:
        raise UserError(f"no Kaldi matrix starts here: the archive is cut short, or the scp stale; {_REMAKE}")
    layout, value_bytes, column_bytes = _KINDS[kind]
    rows, columns = struct.unpack_from(layout, head.ljust(32, b"\0"), len(kind))
    if min(rows, columns) < 0 or (b"CM" not in kind and head[5:11:5] != b"\4\4"):
        raise UserError(f"the matrix's header is damaged; {_REMAKE}")
    _check_size(max(rows, 1) * max(columns, 1))
    size = len(kind) + struct.calcsize(layout) + columns * (column_bytes + rows * value_bytes)
    if start + size > os.fstat(file.fileno()).st_size:
        raise UserError(f"the archive ends inside this {rows} x {columns} matrix; {_REMAKE}")
    return rows, columns, size


def _check_size(values: int) -> None:
    if values > MOST_MATRIX_VALUES:
        raise UserError(f"the matrix is over the limit of {MOST_MATRIX_VALUES:,} values, or is damaged")


def _read_text_matrix(file: BinaryIO) -> np.ndarray:
    # kaldiio reads text a byte at a time, and takes a matrix for integers if its first value is one.
    rows: list[np.ndarray] = []
    try:
        while line := file.readline(MOST_LINE_BYTES):
            numbers, closed, _ = line.partition(b"]")
            if fields := (numbers if rows else numbers.lstrip().removeprefix(b"[")).split():
                rows.append(np.array(fields, np.float64))
                _check_size(len(rows) * len(fields))
            if closed:
                return np.stack(rows) if rows else np.empty((0, 0))
    except ValueError:
        raise UserError(f"the text matrix has uneven rows, or a word that is no number; {_REMAKE}") from None
    raise UserError(f"the archive ends inside this text matrix; {_REMAKE}")


def _slices(ranges: str, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Kaldi's `[first:last]` or `[first:last,first:last]`, which include both ends."""

    def along(text: str, size: int, slack: int) -> slice:
        if text in ("", ":"):
            return slice(0, size)
        ends = re.fullmatch(r"(\d{1,18}):(\d{1,18})", text)
        if not ends or not int(ends[1]) <= int(ends[2]) < size + slack or int(ends[1]) >= size:
            raise UserError(f"the range is not first:last within this {shape[0]} x {shape[1]} matrix")
        return slice(int(ends[1]), min(int(ends[2]) + 1, size))

    rows, _, columns = ranges.replace(" ", "").partition(",")
    return along(rows, shape[0], _MOST_ROWS_PAST_END), along(columns, shape[1], 0)
