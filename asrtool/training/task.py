"""What `fit` needs to know about a model and its data."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence

from torch import nn

from asrtool.outputs import OutputFolder
from asrtool.training.checkpoints import Fingerprints, Progress, Record, RunConfig
from asrtool.training.ranks import Ranks
from asrtool.training.updates import Batch

Indices = list[int]  # the examples of one batch
Share = Callable[[Sequence[Indices]], Iterable[Indices]]  # picks this rank's batches


class Task(ABC):
    config: RunConfig
    model: nn.Module  # on its device
    out: OutputFolder  # the experiment's directory
    ranks: Ranks
    # The settings to lower when memory runs out.
    batch_size_key: str
    max_length_key: str

    @abstractmethod
    def fingerprints(self) -> Fingerprints:
        """Digests of the data, by which a checkpoint knows its own."""

    @abstractmethod
    def start(self, saved: Progress | None) -> None:
        """Called once, when the directory is known to hold no other run. `saved` is its checkpoint's."""

    def start_epoch(self, progress: Progress, share: Share) -> None:  # noqa: B027
        """Called before each epoch, and on resuming within one."""

    @abstractmethod
    def batches(self, epoch: int) -> list[Indices]:
        """The training batches: a pure function of the seed and the epoch."""

    @abstractmethod
    def dev_batches(self) -> list[Indices]: ...

    @abstractmethod
    def largest(self, batches: Sequence[Indices]) -> list[Indices]:
        """The training batches that need most memory."""

    @abstractmethod
    def load(self, indices: Indices, epoch: int) -> Batch:
        """A pure function of its arguments, so any thread may call it."""

    @abstractmethod
    def name(self, index: int) -> str:
        """What a message calls a training example."""

    @abstractmethod
    def evaluate(self, batches: Iterable[Indices]) -> Record:
        """`dev_loss` and the task's other scores over all ranks, from this rank's dev batches."""
