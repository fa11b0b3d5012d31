"""Tables that are made from a file or a folder once, kept in the user's cache, and mapped from then on.

Processes that open the same tables share their memory.
"""

import hashlib
import logging
import os
import pickle
import shutil
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch

from asrtool.files import atomic_file, locked

log = logging.getLogger(__name__)

SOURCE = "source"  # a link to what the tables were made from, beside them
UNUSED_SECONDS = 30 * 24 * 3600

Tables = dict[str, Any]  # of tensors and plain values


class CacheEntry:
    """One set of a source's tables, which holds for the `files` as they are now."""

    def __init__(self, kind: str, source: Path, name: str, files: Iterable[Path]) -> None:
        home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        self.source, self.cache = source, home / "asrtool" / kind
        self.folder = self.cache / hashlib.sha256(os.fsencode(source.resolve())).hexdigest()[:24]
        self.file, self.source_bytes = self.folder / f"{name}.pt", 0
        self.stamp: list[int] = []
        for status in map(Path.stat, files):
            # `cp -p` can give other contents the same mtime, but not the same ctime.
            self.stamp += [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            self.source_bytes += status.st_size

    def read(self) -> Tables | None:
        with suppress(OSError, RuntimeError, EOFError, ValueError, pickle.UnpicklingError):
            tables = torch.load(self.file, mmap=True, weights_only=True)
            if tables["stamp"] == self.stamp:
                return tables
        return None

    def read_or_make(self, make: Callable[[], Tables], what: str) -> Tables:
        """They are made each time if the cache cannot be written. `what` names them in the log."""
        if tables := self.read():
            return tables
        with ExitStack() as stack:
            with suppress(OSError):
                self.cache.mkdir(0o700, parents=True, exist_ok=True)  # the tables give away their source
                stack.enter_context(locked(self.folder / "lock"))  # shards wait for the first of them
            if tables := self.read():
                return tables
            log.info("%s: making %s, to be kept in %s", self.source, what, self.folder)
            tables = make() | {"stamp": self.stamp}
            self._write(tables)
            return self.read() or tables

    def _write(self, tables: Tables) -> None:
        try:
            with suppress(FileExistsError):
                (self.folder / SOURCE).symlink_to(self.source.resolve())
            self._sweep()
            with atomic_file(self.file) as scratch:
                torch.save(tables, scratch)
        except (OSError, RuntimeError):  # torch reports a full disk as the second
            log.warning("%s: cannot write here, so each run is slow to start; set XDG_CACHE_HOME", self.cache)

    def _sweep(self) -> None:
        """Remove the tables of sources that are gone, and those that nothing has read for long."""
        for file in self.cache.glob("*/*.pt"):
            with suppress(OSError):
                if file.stat().st_atime < time.time() - UNUSED_SECONDS:
                    file.unlink()
        for folder in self.cache.iterdir():
            if (folder / SOURCE).is_symlink() and not os.path.exists(folder / SOURCE):
                shutil.rmtree(folder, ignore_errors=True)
