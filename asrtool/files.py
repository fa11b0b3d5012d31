"""Writing files so that a crash leaves the old contents or the new, never a part."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from asrtool.errors import UserError

LONGEST_NAME = 240  # bytes; file systems allow 255, which leaves room for a suffix


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A hidden folder that is this run's alone. Those that killed runs left in `parent` are cleared away."""
    for left in parent.glob(".asrtool-*.partial"):
        with suppress(OSError), _opened(left) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if any(left.iterdir()):  # an empty one may be too new to be locked yet
                shutil.rmtree(left)
    scratch = parent / f".asrtool-{os.urandom(6).hex()}.partial"
    try:
        scratch.mkdir(parents=True)
        with _opened(scratch) as descriptor:
            with suppress(OSError):  # some network file systems cannot lock a folder
                fcntl.flock(descriptor, fcntl.LOCK_SH)
            yield scratch
    except OSError as error:
        # A full disk names no file, and the scratch folder's name would mean nothing to the user.
        error.filename = str(error.filename or parent).replace(str(scratch), str(parent))
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` when the block succeeds."""
    with scratch_folder(path.parent) as folder:
        scratch = folder / path.name
        try:
            yield scratch
            sync(scratch)
        except OSError as error:
            error.filename = error.filename or str(path)
            raise
        scratch.replace(path)
    sync(path.parent)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: Path) -> None:
    """Wait until it is on the disk, where it outlives the machine."""
    excused = [OSError] if path.is_dir() else []  # some network file systems cannot sync a folder
    with suppress(*excused), _opened(path) as descriptor:
        os.fsync(descriptor)


def file_name(key: str) -> str:
    """An id as a file's name, less the suffix. A slash is escaped, and a long id ends in its digest."""
    name = key.replace("%", "%25").replace("/", "%2F")
    if len(encoded := os.fsencode(name)) <= LONGEST_NAME:
        return name
    digest = hashlib.sha256(encoded).hexdigest()[:12]
    return f"{encoded[: LONGEST_NAME - 13].decode(errors='ignore')}-{digest}"


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock, waiting for it if need be. The system frees it however the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            on_wait()
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def exclusive_use(directory: Path) -> AbstractContextManager[None]:
    """Keep other runs out of a directory."""

    def refuse() -> None:
        raise UserError(f"{directory}: another run is using this directory; wait for it, or choose another")

    return locked(directory / ".in-use", refuse)
