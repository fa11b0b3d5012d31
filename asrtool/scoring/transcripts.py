"""What the readers return."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Segment(NamedTuple):
    """A line of an stm file. The recording and the channel are spelt as they are compared with a ctm's."""

    id: str
    recording: str
    channel: str
    start: float
    end: float


@dataclass(frozen=True)
class Transcripts:
    name: str
    texts: dict[str, str]
    format: str = "kaldi"
    # From an stm file only. A segment that is not to be scored has no text.
    segments: list[Segment] = field(default_factory=list)
    speakers: dict[str, str] = field(default_factory=dict)
    # A message, if the format was guessed and what it took for ids may be something else.
    doubt: str | None = None

    @property
    def is_nist(self) -> bool:
        return self.format in ("trn", "stm", "ctm")
