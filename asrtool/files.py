"""Writing files so that a crash leaves the old contents or the new, never a part."""

import fcntl
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from asrtool.errors import UserError


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` when the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        _sync(scratch)
        scratch.replace(path)
        with suppress(OSError):  # some network file systems cannot sync a folder
            _sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)  # a full disk names no file
        raise
    finally:
        scratch.unlink(missing_ok=True)


def _sync(path: Path) -> None:
    """Wait until it is on the disk, where it outlives the machine."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def file_name(key: str) -> str:
    """An id as a file's name. It may hold a slash, which must not lead out of the folder."""
    return key.replace("%", "%25").replace("/", "%2F")


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def atomic_directory(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that takes the place of `path`, and all in it, when the block succeeds."""
    path = path.resolve()
    scratch, old = path.with_name(f".{path.name}.partial"), path.with_name(f".{path.name}.old")
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        for file in filter(Path.is_file, scratch.rglob("*")):
            _sync(file)
        if path.exists():
            shutil.rmtree(old, ignore_errors=True)
            path.rename(old)
        scratch.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(path: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Hold a lock, waiting for it if need be. The system frees it however the process ends."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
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

    return locked(directory / ".lock", refuse)


def claim_output(directory: Path, command: str) -> None:
    """Mark a directory as this command's. One with tables of another origin is refused, not written over."""
    mark = directory / f".from-{command}"
    if not mark.exists() and any((directory / name).exists() for name in ("text", "wav.scp", "feats.scp")):
        raise UserError(
            f"{directory}: this is a data directory or transcript that `asrtool {command}` did not write, "
            "and it would be lost; name another output directory, or delete this one"
        )
    directory.mkdir(parents=True, exist_ok=True)
    mark.touch()
