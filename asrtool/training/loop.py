"""Epochs: their batches, evaluation, and when to save or stop."""

import logging
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Protocol

from tqdm import tqdm

from asrtool.data.parallel import cores, ordered_map
from asrtool.errors import UserError, name_some
from asrtool.training.checkpoints import Checkpoints, Progress
from asrtool.training.dataset import Batch
from asrtool.training.ranks import Ranks
from asrtool.training.records import Records
from asrtool.training.steps import Stepper
from asrtool.training.stopping import StopRequest

log = logging.getLogger(__name__)

MOST_BAD_STEPS = 10  # in a row

Step = list[list[int]]  # the batches of all ranks, as indices


class Examples(Protocol):
    def load(self, indices: Sequence[int], seed: Sequence[int] = ()) -> Batch: ...

    def largest(self, batches: Sequence[list[int]]) -> list[list[int]]: ...

    def fingerprint(self) -> str: ...


class Loop(Stepper, ABC):
    """Trains any model. A subclass says how its examples are batched and evaluated."""

    size_key: str  # the setting that sizes a batch
    train_set: Examples
    dev_set: Examples

    def __init__(self, config: Any, model: Any, ranks: Ranks) -> None:
        """Of the config, only `train` and `augment` are read."""
        super().__init__(config, model, ranks)
        self.stop = StopRequest()

    @abstractmethod
    def batches(self, epoch: int) -> list[list[int]]:
        """A pure function of the seed and the epoch."""

    @abstractmethod
    def name(self, index: int) -> str:
        """A training example's, for a message."""

    @abstractmethod
    def evaluate(self) -> dict[str, float]:
        """`dev_loss`, and the other figures for an epoch's record."""

    def plan(self, epoch: int) -> list[Step]:
        batches, size = self.batches(epoch), self.settings.accumulate * self.ranks.size
        return [batches[start : start + size] for start in range(0, len(batches), size)]

    def load(self, step: Step, epoch: int) -> list[Batch]:
        """This rank's batches. All ranks get equally many, or some would wait for ever for the others."""
        own = [self.train_set.load(batch, (self.settings.seed, epoch)) for batch in self.ranks.share(step)]
        if len(own) * self.ranks.size < len(step):
            own.append(self.train_set.load(step[0], (self.settings.seed, epoch))._replace(filler=True))
        return own

    def run(self, progress: Progress, checkpoints: Checkpoints, records: Records | None) -> Progress:
        """Train to the end. The leading rank has `records`."""
        if progress.epoch <= self.settings.epochs:
            self._rehearse_largest(progress.epoch)
        with self.stop:
            while progress.epoch <= self.settings.epochs and not self._out_of_patience(progress):
                rate = self._train_epoch(progress, checkpoints)
                dev = self.evaluate()
                self._stop_if_asked(progress, checkpoints)
                progress = _end_epoch(progress, rate, dev)
                if records:
                    checkpoints.save_epoch(self.model, self.optimizers, progress)
                    records.add_epoch(progress.history)
                self.ranks.wait()
        return progress

    def _rehearse_largest(self, epoch: int) -> None:
        """Running out of memory is better now than hours into the epoch."""
        log.info("trying the largest batches; if the system kills this process, lower %s", self.size_key)
        for indices in self.train_set.largest([batch for step in self.plan(epoch) for batch in step]):
            self.rehearse(self.train_set.load(indices))

    def _out_of_patience(self, progress: Progress) -> bool:
        if not (self.settings.patience and progress.history):
            return False
        best = progress.ranking(self.settings.select_by)[0]
        if len(progress.history) - best < self.settings.patience:
            return False
        log.info("stopping early: epoch %d still has the best %s", best, self.settings.select_by)
        return True

    def _train_epoch(self, progress: Progress, checkpoints: Checkpoints) -> float:
        """Go on from `progress` to the epoch's end. Returns the last learning rate."""
        settings, steps = self.settings, self.plan(progress.epoch)
        # Epochs differ by a few batches, so the run's length is an estimate until the last one.
        run_steps = progress.total_steps - progress.step + len(steps) * (settings.epochs - progress.epoch + 1)
        # On a CPU a loading thread gets its own OpenMP team. With more threads than cores, OpenMP then
        # sleeps between operations, and two cores are slower than one.
        workers = 0 if self.model.device.type == "cpu" else cores()
        loaded = ordered_map(lambda step: self.load(step, progress.epoch), steps[progress.step :], workers)
        title, hidden = f"epoch {progress.epoch}/{settings.epochs}", None if self.ranks.leads else True
        bar = tqdm(loaded, title, len(steps), leave=False, initial=progress.step, disable=hidden)
        self.model.train()
        bad_steps: list[list[str]] = []
        ticked = saved = time.monotonic()
        for batches in bar:
            rate = self._rate(progress.total_steps + 1, run_steps)
            if sums := self.step(batches, rate, progress.total_steps):
                progress.sums = {name: progress.sums.get(name, 0) + value for name, value in sums.items()}
                bar.set_postfix_str(
                    f"loss {progress.sums['loss'] / progress.sums['tokens']:.3f}", refresh=False
                )
                bad_steps.clear()
            else:
                progress.skipped += 1
                bad_steps.append([self.name(index) for batch in steps[progress.step] for index in batch])
                _report_bad_steps(bad_steps, len(steps))
            progress.step, progress.total_steps = progress.step + 1, progress.total_steps + 1
            now = time.monotonic()
            progress.seconds, ticked = progress.seconds + now - ticked, now
            self._stop_if_asked(progress, checkpoints)
            if self.ranks.leads and now - saved >= 60 * settings.checkpoint_minutes:
                checkpoints.save(self.model, self.optimizers, progress)
                saved = time.monotonic()
        return self._rate(progress.total_steps, run_steps)

    def _rate(self, step: int, total: int) -> float:
        return self.settings.optimizer.lr * self.settings.schedule.factor(step, total)

    def _stop_if_asked(self, progress: Progress, checkpoints: Checkpoints) -> None:
        """A signal to any rank stops them all at the same step."""
        if any(self.ranks.total(self.stop.signal)):
            self._save_and_exit(progress, checkpoints, max(self.ranks.gather(self.stop.signal)))

    def _save_and_exit(self, progress: Progress, checkpoints: Checkpoints, number: int) -> NoReturn:
        if self.ranks.leads:
            checkpoints.save(self.model, self.optimizers, progress)
        log.warning(
            f"{signal.Signals(number).name}: saved after step {progress.step} of epoch {progress.epoch}; "
            "the same command goes on from there"
        )
        self.ranks.wait()  # torchrun ends every rank once one has left
        sys.exit(128 + number)

    def dev_means(self, sums: Counter[str]) -> dict[str, float]:
        """From this rank's summed losses and `tokens`, to the losses a token over all ranks."""
        totals: Counter[str] = Counter()
        for rank_sums in self.ranks.gather(sums):
            totals.update(rank_sums)
        return _means("dev", totals)


def _means(prefix: str, sums: Mapping[str, float]) -> dict[str, float]:
    return {f"{prefix}_{name}": total / sums["tokens"] for name, total in sums.items() if name != "tokens"}


def _end_epoch(progress: Progress, rate: float, dev: dict[str, float]) -> Progress:
    record = {"epoch": progress.epoch, "steps": progress.total_steps, "lr": rate}
    record |= _means("train", progress.sums) | dev
    record |= {"skipped_steps": progress.skipped, "seconds": progress.seconds}
    history = [*progress.history, record]
    return Progress(
        progress.epoch + 1, 0, progress.total_steps, history=history, stretches=progress.stretches
    )


def _report_bad_steps(bad_steps: list[list[str]], steps_an_epoch: int) -> None:
    log.warning("skipped a step whose loss or gradient was not finite: %s", name_some(bad_steps[-1]))
    if len(bad_steps) >= min(MOST_BAD_STEPS, steps_an_epoch):
        ids = name_some([key for step in bad_steps for key in step], 20)
        raise UserError(
            f"{len(bad_steps)} steps in a row were NaN or infinite, on {ids}; "
            "lower train.optimizer.lr, or check those utterances"
        )
