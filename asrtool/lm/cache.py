"""Tables that are made from an ARPA file once, kept in the user's cache, and memory-mapped from then on.

Processes that open the same tables share their memory.
"""

import hashlib
import logging
import os
import pickle
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from asrtool.errors import UserError
from asrtool.files import atomic_file, locked
from asrtool.lm.arpa import read_arpa
from asrtool.lm.ngrams import Ngrams, Nodes

log = logging.getLogger(__name__)

VERSION = 1  # of the tables' layout
LEAST_BYTES = 2**20  # a smaller file is read in a moment
SOURCE = "source"  # a link to the ARPA file, beside its tables

Tables = dict[str, Any]  # of tensors and plain values


def open_arpa(path: Path) -> tuple[Ngrams, str | None]:
    """What `read_arpa` gives."""

    def make() -> Tables:
        ngrams, unit = read_arpa(path)
        nodes = list(map(torch.from_numpy, ngrams.nodes))
        return {"words": "\n".join(ngrams.words), "nodes": nodes, "ends": ngrams.ends, "unit": unit}

    tables = compiled(path, "ngrams", make)
    nodes = Nodes(*(column.numpy() for column in tables["nodes"]))
    return Ngrams(tables["words"].split("\n"), nodes, tables["ends"]), tables["unit"]


def compiled(path: Path, name: str, make: Callable[[], Tables]) -> Tables:
    """What `make` gives for the file as it is now. It is made each time if the cache cannot be written."""
    status = path.stat()
    if status.st_size < LEAST_BYTES:  # a pipe too
        return _within_memory(path, make)
    # `cp -p` can give other contents the same mtime, but not the same ctime.
    stamp = [VERSION, status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "asrtool" / "lm"
    folder = cache / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:24]
    file = folder / f"{name}.pt"
    if tables := _map(file, stamp):
        return tables
    with ExitStack() as stack:
        with suppress(OSError):
            cache.mkdir(0o700, parents=True, exist_ok=True)  # the tables give away the text
            stack.enter_context(locked(folder / "lock"))  # shards wait for the first of them
        if tables := _map(file, stamp):
            return tables
        log.info("%s: compiling it into %s", path, folder)
        tables = _within_memory(path, make) | {"stamp": stamp}
        try:
            with suppress(FileExistsError):
                (folder / SOURCE).symlink_to(path.resolve())
            _sweep(cache)
            with atomic_file(file) as scratch:
                torch.save(tables, scratch)
        except (OSError, RuntimeError):  # torch reports a full disk as the second
            log.warning("%s: cannot write here, so each run is slow to start; set XDG_CACHE_HOME", cache)
        return _map(file, stamp) or tables


def _within_memory(path: Path, make: Callable[[], Tables]) -> Tables:
    try:
        return make()
    except MemoryError:
        raise UserError(
            f"{path}: out of memory while compiling it; use a pruned model, as `asrtool lm --prune` makes"
        ) from None


def _map(file: Path, stamp: list[int]) -> Tables | None:
    with suppress(OSError, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
        tables = torch.load(file, mmap=True, weights_only=True)
        if tables["stamp"] == stamp:
            return tables
    return None


def _sweep(cache: Path) -> None:
    """Remove the tables of files that are gone."""
    for folder in cache.iterdir():
        if (folder / SOURCE).is_symlink() and not os.path.exists(folder / SOURCE):
            shutil.rmtree(folder, ignore_errors=True)
