"""What every kind of corpus takes and gives."""

from dataclasses import dataclass, field
from pathlib import Path

from asrtool.data.datadir import Utterance
from asrtool.errors import UserError

Sets = dict[str, list[Utterance]]
# The name of the one set of a source that has no splits.
UNSPLIT = "all"


@dataclass(frozen=True)
class Source:
    path: Path  # absolute
    encoding: str = "utf-8"
    transcript: str = "phonetic"
    normalize: bool | None = None  # None: the kind's default
    faults: list[str] = field(default_factory=list)  # of single utterances, which are then left out
    origins: dict[str, Path] = field(default_factory=dict)  # the data directory that a set came from

    def find(self, marker: str, *folders: str) -> Path:
        """The source, or one of the folders that its archive unpacks to, whichever holds `marker`."""
        for root in (self.path, *(found for name in folders for found in sorted(self.path.glob(name)))):
            if any(root.glob(marker)):
                return root
        raise UserError(f"{self.path}: it holds no {marker}; name the folder of the unpacked corpus")
