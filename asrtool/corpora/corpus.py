"""What every kind of corpus takes and gives."""

import logging
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asrtool.corpora.columns import IGNORE
from asrtool.data.datadir import Utterance, as_id
from asrtool.errors import UserError, name_some

logger = logging.getLogger(__name__)

Sets = dict[str, list[Utterance]]
# The name of the one set of a source that names none.
UNSPLIT = "all"
# What people call the three sets.
SET_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


@dataclass(frozen=True)
class Corpus:
    path: Path  # absolute
    encoding: str | None  # None: the corpus's own
    transcript: str
    unpacked: Path  # the folder for audio that the corpus stores inside other files
    columns: Mapping[str, str]  # a column's own name, in lower case -> the name to read it under
    faults: list[str] = field(default_factory=list)  # of single utterances, which are left out
    origins: dict[str, Path] = field(default_factory=dict)  # the data directory that a set came from

    def __post_init__(self) -> None:
        if not self.path.exists():
            raise UserError(f"{self.path}: no such file or folder")
        try:
            "a".encode(self.text_encoding)
        except LookupError:
            raise UserError(
                f"--encoding {self.encoding}: unknown; try cp1252, cp949, gbk or utf-16"
            ) from None

    def renamed(self, names: Collection[str]) -> tuple[str, ...]:
        """A column that is given a meaning displaces the one that has that name."""
        if not self.columns:
            return tuple(names)
        plain = {name: name.strip().lower() for name in names}
        taken = {self.columns[name] for name in plain.values() if name in self.columns}
        return tuple(
            self.columns.get(plain[name], IGNORE if plain[name] in taken else name) for name in names
        )

    @property
    def text_encoding(self) -> str:
        return self.encoding or "utf-8"

    def find(self, marker: str, *folders: str) -> Path:
        """The corpus, or else the one of its `folders`, that holds `marker`. All are glob patterns."""
        if any(self.path.glob(marker)):
            return self.path
        roots = sorted(root for name in folders for root in self.path.glob(name) if any(root.glob(marker)))
        if len(roots) > 1:
            raise UserError(f"{self.path}: choose one of {name_some([str(root) for root in roots])}")
        if not roots:
            raise UserError(f"{self.path}: it holds no {marker}; name the folder of the unpacked corpus")
        return roots[0]


def set_named_in(name: str) -> str | None:
    """train, dev or test, if a word of a file's name is one of their names."""
    return next(
        (SET_NAMES[word] for word in re.split("[^a-z]", name.lower())[::-1] if word in SET_NAMES), None
    )


def walk(root: Path) -> Iterator[Path]:
    """Files at any depth, in order. Links are followed; hidden files, such as macOS's ._a.wav, are not."""

    def fail(error: OSError) -> None:
        raise error

    seen = set()
    for folder, folders, names in os.walk(root, onerror=fail, followlinks=True):
        repeated = (real := os.path.realpath(folder)) in seen
        seen.add(real)
        folders[:] = [] if repeated else sorted(name for name in folders if not name.startswith("."))
        for name in [] if repeated else sorted(names):
            if not name.startswith("."):
                yield Path(folder, name)


def ids_of_files(paths: Collection[Path]) -> dict[Path, str]:
    """Each file's stem or, if two are equal, its path below the folder that holds them all."""
    ids = {path: as_id(path.stem) for path in paths}
    if len(set(ids.values())) == len(ids):
        return ids
    top = os.path.commonpath([path.parent for path in paths])
    return {path: as_id("-".join([*path.parent.relative_to(top).parts, path.stem])) for path in paths}


def report_dropped(names: Sequence[str], reason: str) -> None:
    """For gaps that a corpus is known to have, and that are no fault."""
    if names:
        logger.warning(f"dropped {len(names)} {reason}: {name_some(names)}")
