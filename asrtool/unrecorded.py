"""Recognising what asrtool wrote before its folders had a ledger, by the marks that it left then.

Those marks hold no digests. A run wrote its files within moments of each other, though, so a file that is
newer than one which nobody edits has been changed since.
"""

import gzip
import json
import re
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_OPENINGS = {
    "lm": rb"# asrtool 1: .*",
    "tune": rb"((search|beam|ctc_weight|lm_weight): [\w.]+\n)*penalty: [\d.-]+\n",
}
STARTING_SECONDS = 30  # that it may take to start the next program, or to import matplotlib
SLOWEST_WRITING = 2e6  # bytes in a second


class _Layout(NamedTuple):
    mark: str  # shows that the command ran here
    witness: str  # dates the run
    files: str  # the names that it wrote, as a regular expression
    seconds: float = 1  # by which they may follow the witness


_TABLES = r"text|segments|spk2utt|utt2(spk|dur|speed|num_frames)|(wav|feats)\.scp|features\.yaml"
_SCORES = r"summary\.(txt|json)|(speakers|utterances|errors)\.csv|alignments\.txt|report\.html"
_LOGS = _Layout(".lock", "log.jsonl", r"log\.jsonl|curves\.png", STARTING_SECONDS)
_LAYOUTS = {
    "prep": [_Layout(".from-prep", "spk2utt", _TABLES)],
    "data": [_Layout(".from-data", "spk2utt", _TABLES)],
    "feats": [_Layout(".from-feats", "spk2utt", _TABLES + r"|feats\.[0-9a-f]{8}\.\d+\.ark")],
    "decode": [
        _Layout(".from-decode", "speed.json", r"text|nbest|speed\.json"),
        _Layout(".from-decode", "text", "text|nbest"),  # merged shards have no speed
    ],
    "score": [_Layout("report.html", "summary.json", _SCORES)],
    "train": [
        _Layout("../.lock", "model.safetensors", r"config\.yaml|model\.safetensors|tokens\.\w+"),
        _LOGS,
    ],
    "lm": [
        _Layout("../.lock", "lm.safetensors", r"lm\.(yaml|safetensors)|tokens\.txt"),
        _LOGS,
    ],
}


def unrecorded_outputs(
    folder: Path, command: str, names: Collection[str], recorded: Collection[str]
) -> set[str]:
    """The command's unchanged files that are not `recorded` in the ledger.

    These are all that the folder's marks vouch for, and those of `names` that their own contents vouch for.
    """
    found = {name for name in names if name not in recorded and _is_signed(folder / name, command)}
    for layout in _LAYOUTS.get(command, ()):
        if (folder / layout.mark).is_file() and (folder / layout.witness).is_file():
            if layout.witness not in recorded:
                found.update(_unchanged(folder, layout))
            break
    return found.difference(recorded)


def _unchanged(folder: Path, layout: _Layout) -> Iterator[str]:
    listed = set()
    with suppress(OSError, ValueError):
        if layout.mark == ".from-decode":
            listed = set(json.loads((folder / ".timed-files").read_bytes()))
    for path in folder.iterdir():
        named = path.name in listed or re.fullmatch(layout.files, path.name)
        if named and _is_no_newer(path, folder / layout.witness, layout.seconds):
            yield path.name


def _is_no_newer(path: Path, witness: Path, seconds: float = 1) -> bool:
    with suppress(FileNotFoundError):
        file, run = path.stat(), witness.stat()
        writing = (file.st_size + run.st_size) / SLOWEST_WRITING
        return not path.is_symlink() and file.st_mtime <= run.st_mtime + seconds + writing
    return False


def _is_signed(path: Path, command: str) -> bool:
    """Whether a file that stands alone is the command's, by a mark of its own or by how it starts."""
    if path.is_symlink() or not path.is_file():
        return False
    experiment = path.absolute().parent.parent
    if command in ("train", "lm", "tune") and (mark := experiment / f".made-{path.name}").is_file():
        return _is_no_newer(path, mark)
    if command == "train" and path.parent.name == "attention" and (experiment / "log.jsonl").is_file():
        return path.suffix in (".png", ".npy") and _is_no_newer(path, path.with_suffix(".npy"))
    if command == "train" and path.name in ("dropped_train.txt", "dropped_dev.txt"):
        return path.with_name(".lock").is_file()
    if command == "score" and path.name == "results.md":
        reports = path.parent.glob("decode_*/score/report.html")
        return any(_is_no_newer(path, report, STARTING_SECONDS) for report in reports)
    if command not in _OPENINGS:
        return False
    opener = gzip.open if path.suffix == ".gz" else open
    with suppress(OSError, EOFError, zlib.error), opener(path, "rb") as file:
        return bool(re.fullmatch(_OPENINGS[command], file.read(256), re.DOTALL))
    return False
