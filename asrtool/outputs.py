"""A command replaces or removes a file only if it wrote that file and nobody has changed it since.

Each output folder has a hidden ledger, with a line for each file written: the command, the name and a digest
of the contents. It holds no path or date, so the folder may be copied or moved. A line is added before its
file takes its place, and none is ever taken out, so the ledger is right wherever a run is killed.
"""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asrtool.errors import UserError, name_some
from asrtool.files import locked, scratch_folder, sync
from asrtool.unrecorded import unrecorded_outputs

LEDGER = ".asrtool-outputs"  # followed by the user's number, since users share folders but not files
SAMPLED_SUFFIXES = (".ark", ".pt", ".safetensors")  # large, and never edited by hand
SAMPLES, SAMPLE_BYTES = 1024, 4096
# Training does the work of these commands too, so they may make its files again.
DONE_FOR = {("train", "lm.arpa"): "lm", ("train", "tuned.yaml"): "tune"}


class _Entry(NamedTuple):
    command: str
    name: str
    digest: str


@dataclass(frozen=True)
class OutputFolder:
    """Where a command writes. `check` the names before the work, then `write` or use `staging`."""

    path: Path
    command: str
    overwrite: bool = False
    inputs: Collection[Path] = ()  # never replaced, even with `overwrite`

    def check(self, names: Iterable[str]) -> None:
        """Refuse unless each of these files is absent, or is this command's to replace."""
        if self.path.exists() and not self.path.is_dir():
            raise UserError(f"{self.path}: this is a file, where a folder is needed; choose another output")
        present = [name for name in dict.fromkeys(names) if os.path.lexists(self.path / name)]
        inputs = {path.resolve() for path in self.inputs} if present else set()
        for path in (self.path / name for name in present):
            if path.resolve() in inputs:
                raise UserError(f"{path}: this is an input, which is never changed; choose another output")
            if path.is_dir() or path.is_char_device() or path.is_fifo():
                raise UserError(f"{path}: this is a folder or a device, not a file; choose another output")
        if self.overwrite:
            return
        owned = set(self.owned(present))
        # One that has gone meanwhile was removed by another shard.
        paths = [self.path / name for name in present if name not in owned]
        if lost := [str(path) for path in paths if os.path.lexists(path)]:
            it = "it" if len(lost) == 1 else "them"
            raise UserError(
                f"{name_some(lost, 10)} would be lost: `asrtool {self.command}` did not write {it}, or "
                f"someone has changed {it} since; choose another output, move {it} away, or add --overwrite"
            )

    def owned(self, names: Collection[str]) -> list[str]:
        """Those of the files that this command wrote, and that nobody has changed since."""
        if not names:
            return []
        ledger = self._ledger()
        unrecorded = self._unrecorded(ledger, names)
        digests = defaultdict(set)
        for entry in ledger:
            if entry.command == self.command or DONE_FOR.get((entry.command, entry.name)) == self.command:
                digests[entry.name].add(entry.digest)
        return [
            name
            for name in names
            if name in unrecorded or (name in digests and _digest(self.path / name) in digests[name])
        ]

    def write(self, texts: Mapping[str, str | None], last: Collection[str] = ()) -> None:
        """Write these files in UTF-8, and remove those whose text is None."""
        with self.staging([name for name, text in texts.items() if text is None], last) as scratch:
            for name, text in texts.items():
                if text is not None:
                    (scratch / name).write_text(text, encoding="utf-8", newline="\n")

    @contextmanager
    def staging(self, remove: Iterable[str] = (), last: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty folder. When the block succeeds, its files move in, and those in `remove` go.

        `last` names the files that readers look for. They go first and return last, so that a run which is
        killed while the files move leaves no mixture that can be read. Everything else in the folder stays.
        """
        with scratch_folder(self.path) as scratch:
            yield scratch
            names = sorted(str(path.relative_to(scratch)) for path in scratch.rglob("*") if path.is_file())
            for name in names:
                sync(scratch / name)
            with locked(self._own_ledger):
                self._move_in(scratch, names, set(remove) - set(names), last)
        sync(self.path)

    def _move_in(self, scratch: Path, names: list[str], remove: set[str], last: Collection[str]) -> None:
        self.check([*names, *remove])
        ledger = self._ledger()
        entries = {self._entry(self.path, name) for name in self._unrecorded(ledger, ())}
        entries |= {self._entry(scratch, name) for name in names}
        with self._own_ledger.open("a", encoding="ascii") as file:
            # The line end comes first, so that a line which a full disk cut short cannot spoil the next.
            file.writelines(f"\n{json.dumps(entry)}" for entry in sorted(entries - ledger))
        sync(self._own_ledger)
        for name in [*(name for name in last if name in names or name in remove), *remove]:
            (self.path / name).unlink(missing_ok=True)
        for name in sorted(names, key=lambda name: name in last):
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / name).replace(self.path / name)

    @property
    def _own_ledger(self) -> Path:
        return self.path / f"{LEDGER}-{os.getuid()}"

    def _ledger(self) -> set[_Entry]:
        entries = set()
        for path in self.path.glob(f"{LEDGER}-*"):
            for line in path.read_bytes().split(b"\n") if os.access(path, os.R_OK) else ():
                with suppress(ValueError, TypeError):
                    entries.add(_Entry(*json.loads(line)))
        return entries

    def _unrecorded(self, ledger: set[_Entry], names: Collection[str]) -> set[str]:
        return unrecorded_outputs(self.path, self.command, names, {entry.name for entry in ledger})

    def _entry(self, folder: Path, name: str) -> _Entry:
        return _Entry(self.command, name, _digest(folder / name))


@dataclass(frozen=True)
class OutputFile:
    """The same for a command that writes one file."""

    path: Path
    command: str
    overwrite: bool = False
    inputs: Collection[Path] = ()

    @property
    def _folder(self) -> OutputFolder:
        return OutputFolder(self.path.parent, self.command, self.overwrite, self.inputs)

    def check(self) -> None:
        self._folder.check([self.path.name or "."])

    def write(self, text: str) -> None:
        self._folder.write({self.path.name: text})

    @contextmanager
    def staging(self) -> Iterator[Path]:
        """Yield a scratch path that takes the file's place when the block succeeds."""
        with self._folder.staging() as scratch:
            yield scratch / self.path.name


def _digest(path: Path) -> str:
    """Of a regular file's contents. Anything else, such as a link that the user put there, has none."""
    if path.is_symlink() or not path.is_file():
        return ""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if path.suffix not in SAMPLED_SUFFIXES or size <= SAMPLES * SAMPLE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
        digest = hashlib.sha256(str(size).encode())
        for n in range(SAMPLES):
            digest.update(os.pread(file.fileno(), SAMPLE_BYTES, n * (size - SAMPLE_BYTES) // (SAMPLES - 1)))
        return digest.hexdigest()[:32]
    return ""
