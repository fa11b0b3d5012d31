"""Steps and epochs."""

import logging
import math
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from asrtool.data.batches import shuffled_batches, sorted_batches
from asrtool.data.parallel import cores, ordered_map
from asrtool.decoding import DecodeConfig, search
from asrtool.errors import UserError, name_some
from asrtool.features.augment import spec_augment
from asrtool.hardware import choose_dtype
from asrtool.modeldir import System
from asrtool.scoring import error_rate
from asrtool.training.checkpoints import Checkpoints, Progress
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Batch, Dataset
from asrtool.training.optimizers import build_optimizers
from asrtool.training.records import Records

log = logging.getLogger(__name__)

MOST_BAD_STEPS = 10  # in a row


class Trainer:
    def __init__(
        self, config: ExperimentConfig, system: System, train_set: Dataset, dev_set: Dataset
    ) -> None:
        self.settings, self.train_set, self.dev_set = config.train, train_set, dev_set
        self.model, self.tokenizer = system.model, system.tokenizer
        self.optimizers = build_optimizers(self.model, self.settings.optimizer)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.buffers = list(self.model.buffers())
        masks = config.augment.specaugment
        self.augment = partial(spec_augment, config=masks) if masks else None
        self.dtype = choose_dtype(self.settings.precision, self.model.device)
        self.autocast = partial(
            torch.autocast, self.model.device.type, torch.bfloat16, self.dtype == torch.bfloat16
        )
        if self.settings.activation_checkpointing:
            self.model.recompute_activations()

    def plan(self, epoch: int) -> list[list[list[int]]]:
        """The epoch's steps: each is a few batches of indices."""
        settings = self.settings
        batches = shuffled_batches(self.train_set.seconds(), settings.batch_seconds, settings.seed, epoch)
        return [
            batches[start : start + settings.accumulate]
            for start in range(0, len(batches), settings.accumulate)
        ]

    def run(self, progress: Progress, checkpoints: Checkpoints, records: Records) -> Progress:
        while progress.epoch <= self.settings.epochs and not self._out_of_patience(progress):
            rate = self._train_epoch(progress, checkpoints)
            tokens = progress.sums.pop("tokens", math.nan)
            record = {"epoch": progress.epoch, "steps": progress.total_steps, "lr": rate}
            record |= {f"train_{name}": total / tokens for name, total in progress.sums.items()}
            record |= self.evaluate() | {"skipped_steps": progress.skipped, "seconds": progress.seconds}
            progress = Progress(
                progress.epoch + 1, 0, progress.total_steps, history=[*progress.history, record]
            )
            checkpoints.save_epoch(self.model, self.optimizers, progress)
            records.add_epoch(progress.history)
        return progress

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

        def load(step: list[list[int]]) -> list[Batch]:
            return [self.train_set.load(indices, (settings.seed, progress.epoch)) for indices in step]

        loaded = ordered_map(
            load, steps[progress.step :], workers=1 if self.model.device.type == "cpu" else cores()
        )
        title = f"epoch {progress.epoch}/{settings.epochs}"
        bar = tqdm(loaded, title, len(steps), leave=False, initial=progress.step, disable=None)
        self.model.train()
        bad_steps: list[list[str]] = []
        ticked = saved = time.monotonic()
        for batches in bar:
            torch.manual_seed(
                int(np.random.SeedSequence([settings.seed, progress.total_steps]).generate_state(1)[0])
            )
            progress.step, progress.total_steps = progress.step + 1, progress.total_steps + 1
            if sums := self.step(batches, self._rate(progress.total_steps, run_steps)):
                progress.sums = {name: progress.sums.get(name, 0) + value for name, value in sums.items()}
                bar.set_postfix_str(
                    f"loss {progress.sums['loss'] / progress.sums['tokens']:.3f}", refresh=False
                )
                bad_steps.clear()
            else:
                progress.skipped += 1
                bad_steps.append([utterance.id for batch in batches for utterance in batch.utterances])
                _report_bad_steps(bad_steps, len(steps))
            now = time.monotonic()
            progress.seconds, ticked = progress.seconds + now - ticked, now
            if now - saved >= 60 * settings.checkpoint_minutes:
                checkpoints.save(self.model, self.optimizers, progress)
                saved = time.monotonic()
        return self._rate(progress.total_steps, run_steps)

    def _rate(self, step: int, total: int) -> float:
        return self.settings.optimizer.lr * self.settings.schedule.factor(step, total)

    def backward(self, batches: Sequence[Batch]) -> dict[str, float]:
        """Leave the gradient of the mean loss a token in the weights. Returns summed losses and `tokens`."""
        tokens = sum(int(batch.targets.lengths.sum()) + len(batch.utterances) for batch in batches)
        for weight in self.weights:
            weight.grad = None
        rows = []
        for _, features, targets in batches:
            with self.autocast():
                losses = self.model(
                    features.to(self.model.device), targets.to(self.model.device), self.augment
                )
            (losses["loss"] / tokens).backward()
            rows.append(torch.stack(list(losses.values())).detach())
        return dict(zip(losses, torch.stack(rows).sum(0).tolist(), strict=True)) | {"tokens": tokens}

    def step(self, batches: Sequence[Batch], rate: float) -> dict[str, float] | None:
        """One update. None, with the model as it was, if the loss or its gradient is not finite."""
        statistics = [buffer.clone() for buffer in self.buffers]
        sums = self.backward(batches)
        norm = torch.nn.utils.clip_grad_norm_(self.weights, self.settings.clip, foreach=True)
        if not math.isfinite(sums["loss"] + norm.item()):
            torch._foreach_copy_(self.buffers, statistics)
            return None
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate
            optimizer.step()
        return sums

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """The dev set's losses, and its error rate under greedy search."""
        self.model.eval()
        sums: Counter[str] = Counter()
        references, hypotheses = [], []
        for indices in sorted_batches(self.dev_set.seconds(), self.settings.batch_seconds):
            utterances, features, targets = self.dev_set.load(indices)
            with self.autocast():
                encoded = self.model.encode(features.to(self.model.device))
                losses = self.model.losses(encoded, targets.to(self.model.device))
                found = search(self.model, encoded, DecodeConfig(search="greedy"))
            sums.update({name: loss.item() for name, loss in losses.items()})
            references += [utterance.text or "" for utterance in utterances]
            hypotheses += [self.tokenizer.decode(ranked[0].tokens if ranked else ()) for ranked in found]
        tokens = self.dev_set.count_tokens(range(len(references)))
        record = {f"dev_{name}": total / tokens for name, total in sums.items()}
        return record | {"dev_error": error_rate(references, hypotheses, self.settings.dev_unit)}


def _report_bad_steps(bad_steps: list[list[str]], steps_an_epoch: int) -> None:
    log.warning("skipped a step whose loss or gradient was not finite: %s", name_some(bad_steps[-1]))
    if len(bad_steps) >= min(MOST_BAD_STEPS, steps_an_epoch):
        ids = name_some([key for step in bad_steps for key in step], 20)
        raise UserError(
            f"{len(bad_steps)} steps in a row were NaN or infinite, on {ids}; "
            "lower train.optimizer.lr, or check those utterances"
        )
