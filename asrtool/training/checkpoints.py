"""What an experiment directory keeps so that a run can go on, and the averaging of its best epochs."""

import logging
import math
import pickle
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from asrtool.checkpoints.migration import migrate
from asrtool.config import Settings, check_version, code_named, differences, parse_config
from asrtool.errors import UserError
from asrtool.files import atomic_file
from asrtool.runtime.weights import load_weights, save_weights
from asrtool.training.config import TrainConfig
from asrtool.training.splicing import Stretches

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# A run may go on with these changed: they say how long it lasts, what it records or how it is decoded.
FREE_KEYS = (
    "decode.",
    "model.decoder.prompt.timestamps",
    "model.decoder.prompt.alignment_heads",
    "train.epochs",
    "train.accumulate",  # as long as a step has the same batches on all ranks together
    "train.patience",
    "train.average",
    "train.activation_checkpointing",
    "train.cuda_graphs",
    "train.checkpoint_minutes",
    "train.attention_plots",
    "train.tensorboard",
    "train.source_share",
    "train.must_beat_source",
)
REMEDY = "train in another directory (in a recipe: --tag NAME), or delete this one to start afresh"

Record = dict[str, float]  # an epoch's line of log.jsonl
Fingerprints = dict[str, str | None]  # by what each is of; one that is not known is None, and matches any


class RunConfig(Protocol):
    """A speech model's config or a language model's."""

    @property
    def train(self) -> TrainConfig: ...

    def settings(self) -> Settings: ...


@dataclass
class Progress:
    """Where a run stands. The batch plan and all randomness follow from the seed and this position."""

    epoch: int = 1  # the one under way
    step: int = 0  # steps done in it
    total_steps: int = 0
    skipped: int = 0  # steps of this epoch whose gradient was not finite
    seconds: float = 0  # spent on this epoch
    sums: dict[str, float] = field(default_factory=dict)  # this epoch's losses, and `tokens`
    history: list[Record] = field(default_factory=list)  # of the finished epochs
    stretches: list[Stretches] = field(default_factory=list)  # of each training utterance, for splicing

    def ranking(self, select_by: str) -> list[int]:
        """Finished epochs, best first. Of equals, the later is better."""
        scores = {int(record["epoch"]): record.get(select_by, 0) for record in self.history}
        return sorted(scores, key=lambda n: (math.inf if math.isnan(scores[n]) else scores[n], -n))

    def is_finished(self, settings: TrainConfig) -> bool:
        since_best = len(self.history) - self.ranking(settings.select_by)[0] if self.history else 0
        return self.epoch > settings.epochs or since_best >= (settings.patience or math.inf)

    def steps_left(self, epochs: int, steps_an_epoch: int) -> int:
        return (epochs - self.epoch + 1) * steps_an_epoch - self.step

    def next_epoch(self, record: Record) -> "Progress":
        history = [*self.history, record]
        return Progress(self.epoch + 1, 0, self.total_steps, history=history, stretches=self.stretches)


@dataclass(frozen=True)
class Checkpoints:
    directory: Path
    config: RunConfig
    data: Fingerprints
    processes: int = 1

    @property
    def latest(self) -> Path:
        return self.directory / "latest.pt"

    def _epoch_path(self, epoch: int) -> Path:
        return self.directory / f"epoch-{epoch}.safetensors"

    def _weights(self, model: nn.Module) -> dict[str, Tensor]:
        """With LoRA the frozen weights are left out, since the source has them."""
        frozen = {name for name, weight in model.named_parameters() if not weight.requires_grad}
        return {
            name: x
            for name, x in model.state_dict().items()
            if not (self.config.train.lora and name in frozen)
        }

    def save(self, model: nn.Module, optimizers: list[Optimizer], progress: Progress) -> None:
        contents = {
            "format_version": FORMAT_VERSION,
            "config": self.config.settings(),
            "data": self.data,
            "processes": self.processes,
            "progress": asdict(progress),
            "model": self._weights(model),
            "optimizers": [optimizer.state_dict() for optimizer in optimizers],
        }
        with atomic_file(self.latest) as scratch, scratch.open("wb") as file:
            try:
                torch.save(contents, file)
            except RuntimeError as error:
                # Torch's writer fails again as it closes, which hides a full disk.
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None

    def save_epoch(self, model: nn.Module, optimizers: list[Optimizer], progress: Progress) -> None:
        """Old epochs go last, so that after a crash the checkpoint has every epoch that it counts on."""
        with atomic_file(self._epoch_path(progress.epoch - 1)) as scratch:
            save_weights(self._weights(model), scratch)
        self.save(model, optimizers, progress)
        for epoch in progress.ranking(self.config.train.select_by)[self.config.train.average :]:
            self._epoch_path(epoch).unlink(missing_ok=True)

    def read_progress(self) -> Progress | None:
        """Where the checkpoint stands, if there is one. It must be of these settings and this data."""
        if not self.latest.exists():
            return None
        contents = self._read(mmap=True)
        check_version(self.latest, contents.get("format_version"), FORMAT_VERSION)
        progress = Progress(**contents["progress"])
        self._check_same_run(contents, progress)
        return progress

    def restore(self, model: nn.Module, optimizers: list[Optimizer]) -> None:
        contents = self._read(mmap=False)
        model.load_state_dict(model.state_dict() | contents["model"])
        for optimizer, state in zip(optimizers, contents["optimizers"], strict=True):
            optimizer.load_state_dict(state)

    def _read(self, mmap: bool) -> dict[str, Any]:
        try:
            return torch.load(self.latest, map_location="cpu", weights_only=True, mmap=mmap)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
            raise UserError(f"{self.latest}: damaged, or not a checkpoint; restore it, or {REMEDY}") from None

    def _check_same_run(self, contents: dict[str, Any], progress: Progress) -> None:
        run, theirs, ours = self.directory.parent, migrate(contents["config"]), self.config.settings()
        if ("features" in theirs) != ("features" in ours) or code_named(theirs) != code_named(ours):
            raise UserError(f"{run} holds the run of another kind of model; {REMEDY}")
        # Parsed, so that a key which came with a later release has its default.
        stored: RunConfig = parse_config(
            cast(Any, type(self.config)), theirs, str(self.latest), trust_code=True
        )
        # Epochs cannot be ranked by error rates in two units.
        free = FREE_KEYS if stored.train.select_by == "dev_error" else (*FREE_KEYS, "train.dev_unit")
        for key, (old, new) in differences(stored.settings(), ours).items():
            if not key.startswith(free):
                raise UserError(f"{run} holds a run with {key} = {old}, not {new}; {REMEDY}")
        accumulate, processes = stored.train.accumulate, contents["processes"]
        if accumulate * processes != self.config.train.accumulate * self.processes:
            raise UserError(
                f"{run} holds a run with train.accumulate = {accumulate} on {processes} processes, not "
                f"{self.config.train.accumulate} on {self.processes}; keep their product, or {REMEDY}"
            )
        for name, (old, new) in differences(contents["data"], self.data).items():
            if old and new:
                raise UserError(f"{run} holds a run on other {name} data; {REMEDY}")
        begun = progress.epoch if progress.step else progress.epoch - 1
        if begun > self.config.train.epochs:
            raise UserError(
                f"{run} holds a run that is past train.epochs = {self.config.train.epochs}; {REMEDY}"
            )

    def average(self, progress: Progress) -> dict[str, Tensor]:
        """The mean weights of the best epochs."""
        train = self.config.train
        best = progress.ranking(train.select_by)[: train.average]
        epochs = sorted(epoch for epoch in best if self._epoch_path(epoch).exists())
        if not epochs:
            raise UserError(f"{self.directory}: the epochs' weights are gone; {REMEDY}")
        fewer = f" ({train.average} asked for, {len(epochs)} kept)" if len(epochs) < train.average else ""
        log.info("averaging epochs %s, chosen by %s%s", ", ".join(map(str, epochs)), train.select_by, fewer)
        total: dict[str, Tensor] = {}
        for epoch in epochs:
            for name, weight in load_weights(self._epoch_path(epoch)).items():
                total[name] = total.get(name, 0) + weight.double()
        return {name: weight / len(epochs) for name, weight in total.items()}
