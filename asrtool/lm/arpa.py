"""ARPA files, plain or gzipped. Their logarithms are to base 10."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import groupby, islice
from operator import methodcaller
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from asrtool.errors import UserError
from asrtool.files import atomic_file
from asrtool.lm.ngrams import END, LN_10, NEVER, ROOT, START, UNKNOWN, Ngrams, Nodes

UNSEEN = ""  # an extra word, in no longer n-gram, that stands for any which the file lacks
MARK = "# asrtool 2: "  # the format's version; what the n-grams are over follows
READ_MARK = re.compile("# asrtool [12]: (.*)")
LINES_AT_ONCE = 50_000
LEAST_LOG10 = -100  # KenLM gives this to <unk> when a file has none


class _Lines(NamedTuple):
    """The N n-grams of one length n."""

    ids: np.ndarray  # [N, n]
    log_probs: np.ndarray  # [N]; NaN for a context that the file left out
    backoffs: np.ndarray  # [N]


@contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    """A file's bytes, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            packed = file.peek(2).startswith(b"\x1f\x8b")
            yield io.BufferedReader(gzip.GzipFile(fileobj=file), 2**20) if packed else file
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise UserError(f"{path}: this gzip file is cut short or damaged; copy it again") from None


def write_arpa(ngrams: Ngrams, path: Path, unit: str) -> None:
    with atomic_file(path) as scratch, scratch.open("wb") as plain:
        packed = path.suffix == ".gz"
        with gzip.GzipFile("", "wb", 4, plain, mtime=0) if packed else nullcontext(plain) as file:
            for text in _format(ngrams, unit):
                file.write(text.encode())


def _format(ngrams: Ngrams, unit: str) -> Iterator[str]:
    yield f"{MARK}{unit}\n\n\\data\\\n"
    yield from (f"ngram {length}={count}\n" for length, count in enumerate(np.diff(ngrams.ends), 1))
    words = np.array(ngrams.words, object)
    for length in range(1, ngrams.order + 1):
        yield f"\n\\{length}-grams:\n"
        form = "%.6f\t" + " ".join(["%s"] * length) + ("\t%.6f\n" if length < ngrams.order else "\n")
        level = ngrams.level(length)
        for first in range(level.start, level.stop, LINES_AT_ONCE):
            nodes = contexts = np.arange(first, min(first + LINES_AT_ONCE, level.stop))
            columns = [ngrams.nodes.backoffs[nodes] / LN_10] if length < ngrams.order else []
            for _ in range(length):
                contexts, last = ngrams.split(contexts)
                columns.insert(0, words[last])
            columns.insert(0, ngrams.nodes.log_probs[nodes] / LN_10)
            yield "".join(map(form.__mod__, zip(*(column.tolist() for column in columns), strict=True)))
    yield "\n\\end\\\n"


def read_arpa(path: Path) -> tuple[Ngrams, str | None]:
    """The model, with <unk> and UNSEEN among its words; and what it is over, if `write_arpa` wrote it."""
    with open_bytes(path) as file:
        reader = _Reader(path, file)
        unit = reader.preamble()
        levels = reader.levels()
    try:
        words = [word.decode() for word in reader.ids]
    except UnicodeDecodeError as error:
        raise UserError(
            f"{path}: the word {error.object!r} is not UTF-8; convert the file with iconv"
        ) from None
    if START not in words or END not in words:
        raise UserError(f"{path}: it lacks {START} or {END}; train it with sentence boundaries")
    levels[0] = _add_unknowns(words, levels[0])
    return _link(words, levels), unit


class _Reader:
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.path, self.file = path, file
        self.number = 0  # of the last line read
        self.ids: dict[bytes, int] = {}

    def preamble(self) -> str | None:
        unit = None
        for line in self.file:
            self.number += 1
            text = line.decode("utf-8-sig", "replace").strip()
            if text == "\\data\\":
                return unit
            if text in ("iARPA", "qARPA") or text.startswith("qARPA "):
                raise UserError(
                    f"{self.path}: this is IRSTLM's own format; convert it: compile-lm --text=yes"
                )
            if "\0" in text:
                break
            if marked := READ_MARK.match(text):
                unit = marked[1]
        raise UserError(
            f"{self.path}: not an ARPA file in UTF-8, as it has no \\data\\ line; for a binary model "
            "or G.fst, give the ARPA file that it was made from; `asrtool lm` makes one from text"
        )

    def levels(self) -> list[_Lines]:
        counts: list[int] = []
        sections: list[list[_Lines]] = []
        for is_heading, group in groupby(self.file, methodcaller("startswith", b"\\")):
            while lines := list(islice(group, 1 if is_heading else LINES_AT_ONCE)):
                if lines[0].strip() == b"\\end\\":
                    return self._join(sections, counts)
                if is_heading and lines[0].strip() == b"\\%d-grams:" % (len(sections) + 1):
                    sections.append([self._parse([], len(sections) + 1)])
                elif is_heading:
                    raise self._fault(lines, 0, f"expected \\{len(sections) + 1}-grams: or \\end\\")
                elif not sections:
                    counts += map(int, re.findall(rb"ngram\s+\d+\s*=\s*(\d+)", b"".join(lines)))
                elif lines[-1].endswith(b"\n"):
                    sections[-1].append(self._parse(lines, len(sections)))
                self.number += len(lines)
        raise UserError(
            f"{self.path}: it stops at line {self.number} with no \\end\\; copy the whole file again"
        )

    def _join(self, sections: list[list[_Lines]], counts: list[int]) -> list[_Lines]:
        found = [sum(len(part.ids) for part in parts) for parts in sections]
        if np.trim_zeros(found, "b") != np.trim_zeros(counts, "b") or not any(found):
            raise UserError(
                f"{self.path}: its header counts {counts} n-grams of each order, and it holds {found}; "
                "copy the file again, or correct the header"
            )
        return [_concatenate(sections.pop(0)) for _ in np.trim_zeros(found, "b")]

    def _parse(self, lines: list[bytes], length: int) -> _Lines:
        if length == 1:
            self._learn_words(lines)
        try:
            return self._columns(lines, length)
        except (ValueError, KeyError):
            for index, line in enumerate(lines):
                try:
                    self._columns([line], length)
                except KeyError:
                    raise self._fault(lines, index, "a word here is not among the 1-grams") from None
                except ValueError:
                    form = f"expected a log-probability, {length} word(s) and perhaps a back-off weight"
                    raise self._fault(lines, index, form) from None
            raise

    def _learn_words(self, lines: list[bytes]) -> None:
        for index, line in enumerate(lines):
            for word in line.split()[1:2]:
                if word in self.ids:
                    raise self._fault(lines, index, "this word is listed twice")
                self.ids[word] = len(self.ids)

    def _columns(self, lines: list[bytes], length: int) -> _Lines:
        widths = np.fromiter(map(len, map(bytes.split, lines)), np.int64)
        widths = widths[widths > 0]
        has_backoff = widths == length + 2
        if not (has_backoff | (widths == length + 1)).all():
            raise ValueError
        fields, firsts = np.array(b" ".join(lines).split(), object), widths.cumsum() - widths
        words = fields[firsts[:, None] + np.arange(1, length + 1)]
        ids = np.fromiter(map(self.ids.__getitem__, words.ravel().tolist()), np.int32).reshape(words.shape)
        backoffs = np.zeros(len(ids), np.float32)
        backoffs[has_backoff] = _logarithms(fields[firsts[has_backoff] + length + 1])
        # IRSTLM's rounding can give a log-probability above zero.
        return _Lines(ids, _logarithms(fields[firsts]).clip(max=0), backoffs)

    def _fault(self, lines: list[bytes], index: int, cause: str) -> UserError:
        line = " ".join(lines[index].decode(errors="replace").split())[:80]
        return UserError(
            f"{self.path}:{self.number + index + 1}: {cause}: '{line}'; correct or remake the file"
        )


def _logarithms(fields: np.ndarray) -> np.ndarray:
    values = np.fromiter(map(float, fields.tolist()), float)
    if not (values < -LEAST_LOG10).all():  # NaN too
        raise ValueError
    return (values.clip(min=LEAST_LOG10) * LN_10).astype(np.float32)


def _concatenate(parts: list[_Lines]) -> _Lines:
    return _Lines(*map(np.concatenate, zip(*parts, strict=True)))


def _add_unknowns(words: list[str], unigrams: _Lines) -> _Lines:
    """<unk> can stand for many words, and so be likelier than a rare one. UNSEEN never is."""
    if UNKNOWN not in words and UNKNOWN.upper() in words:
        words[words.index(UNKNOWN.upper())] = UNKNOWN
    added = {} if UNKNOWN in words else {UNKNOWN: LEAST_LOG10 * LN_10}
    added[UNSEEN] = unigrams.log_probs.min(initial=0, where=unigrams.log_probs > NEVER / 2)
    words += added
    log_probs = np.append(unigrams.log_probs, list(added.values()))
    return _Lines(np.arange(len(words))[:, None], log_probs, np.pad(unigrams.backoffs, (0, len(added))))


def _link(words: list[str], levels: list[_Lines]) -> Ngrams:
    unigrams = levels[0]
    levels[-1].backoffs[:] = 0  # the longest n-grams are no context
    roots = np.zeros(len(words), np.int32)
    ngrams = Ngrams.empty(words).with_level(Nodes(unigrams.ids[:, 0], *unigrams[1:], roots))
    while ngrams.order < len(levels):
        ids, log_probs, backoffs = levels[ngrams.order]
        contexts = np.concatenate([_find_contexts(ngrams, part) for part in _in_parts(ids)])
        if (contexts == ROOT).any():
            # Pruning took these contexts away. Add them to the level below, and link that again.
            lost = ids[contexts == ROOT, :-1]
            blanks = _Lines(lost, np.full(len(lost), np.nan), np.zeros(len(lost)))
            levels[ngrams.order - 1] = _concatenate([levels[ngrams.order - 1], blanks])
            kept = Nodes(*(column[: ngrams.ends[-2]] for column in ngrams.nodes))
            ngrams = Ngrams(words, kept, ngrams.ends[:-1])
            continue
        keys, rows = np.unique(ngrams.key(contexts, ids[:, -1]), return_index=True)
        parts = [
            _back_off(ngrams, contexts[part], ids[part, -1], log_probs[part]) for part in _in_parts(rows)
        ]
        log_probs, suffixes = map(np.concatenate, zip(*parts, strict=True))
        ngrams = ngrams.with_level(Nodes(keys, log_probs, backoffs[rows], suffixes))
    return ngrams


def _in_parts(rows: np.ndarray) -> list[np.ndarray]:
    """Look-ups take many times the memory of their results."""
    return np.array_split(rows, 1 + len(rows) // LINES_AT_ONCE)


def _find_contexts(ngrams: Ngrams, ids: np.ndarray) -> np.ndarray:
    """[N, n] -> [N]: the node of each n-gram without its last word, or ROOT if there is none."""
    contexts = ids[:, 0] + 1
    for column in ids.T[1:-1]:
        contexts = np.where(contexts == ROOT, ROOT, ngrams.find(contexts, column))
    return contexts.astype(np.int32)


def _back_off(
    ngrams: Ngrams, contexts: np.ndarray, words: np.ndarray, log_probs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The log-probabilities with those that are missing filled in, and each n-gram's suffix."""
    suffixes, backed_off = ngrams.follow(ngrams.nodes.suffixes[contexts], words)
    filled = np.where(np.isnan(log_probs), ngrams.nodes.backoffs[contexts] + backed_off, log_probs)
    return filled.astype(np.float32), suffixes.astype(np.int32)
