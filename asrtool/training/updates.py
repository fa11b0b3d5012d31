"""One update of the weights, from a few batches on each rank."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from asrtool.errors import UserError
from asrtool.runtime.accelerate import accelerate_training
from asrtool.runtime.device import choose_dtype, has_native_bf16
from asrtool.training.config import TrainConfig
from asrtool.training.optimizers import build_optimizers
from asrtool.training.ranks import ALONE, Ranks, holding_gradients


class Batch(Protocol):
    def count_tokens(self) -> int:
        """What the summed losses are divided by."""

    def losses(self, model: nn.Module, device: torch.device) -> dict[str, Tensor]:
        """`loss` and its parts, each summed over the batch."""


class Filler(NamedTuple):
    """Counts for nothing. It keeps a rank that has no batch left in step with the others."""

    batch: Batch

    def count_tokens(self) -> int:
        return 0

    def losses(self, model: nn.Module, device: torch.device) -> dict[str, Tensor]:
        return {name: 0 * loss for name, loss in self.batch.losses(model, device).items()}


def autocast(settings: TrainConfig, device: torch.device) -> torch.autocast:
    enabled = choose_dtype(settings.precision, device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled)


def mean_losses(prefix: str, sums: Mapping[str, float]) -> dict[str, float]:
    """From summed losses and their `tokens`, to the losses a token."""
    return {f"{prefix}_{name}": total / sums["tokens"] for name, total in sums.items() if name != "tokens"}


class Updater:
    def __init__(self, model: nn.Module, settings: TrainConfig, ranks: Ranks = ALONE) -> None:
        self.model, self.settings, self.ranks = model, settings, ranks
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.buffers = list(model.buffers())
        self.device = self.weights[0].device
        is_emulated = settings.precision == "bf16" and not has_native_bf16(self.device)
        if is_emulated and self.device.type == "cpu" and any(isinstance(x, nn.LSTM) for x in model.modules()):
            raise UserError("this CPU has no bf16 to train an LSTM in; add --set train.precision=auto")
        self.optimizers = build_optimizers(model, settings.optimizer)
        accelerate_training(
            model, cuda_graphs=settings.cuda_graphs, checkpointing=settings.activation_checkpointing
        )
        self.replica = ranks.replicate(model)

    def backward(self, batches: Sequence[Batch], number: int = 0) -> dict[str, float]:
        """Leave the gradient of the mean loss a token, over all ranks, in the weights.

        Returns the summed losses and `tokens`. `number` counts the run's steps, and seeds this one.
        """
        (tokens,) = self.ranks.total(sum(batch.count_tokens() for batch in batches))
        for weight in self.weights:
            weight.grad = None
        rows = []
        for index, batch in enumerate(batches):
            # By its place in the whole step, a batch has the same masks and dropout on any number of ranks.
            seed = [self.settings.seed, number, index * self.ranks.size + self.ranks.rank]
            torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
            with holding_gradients(self.replica, hold=index + 1 < len(batches)):
                with autocast(self.settings, self.device):
                    losses = batch.losses(self.replica, self.device)
                # Ranks average their gradients, where a sum is wanted.
                (losses["loss"] / (tokens / self.ranks.size)).backward()
            rows.append(torch.stack(list(losses.values())).detach())
        sums = self.ranks.total(*torch.stack(rows).sum(0).tolist())
        return dict(zip(losses, sums, strict=True)) | {"tokens": tokens}

    def step(self, batches: Sequence[Batch], rate: float, number: int = 0) -> dict[str, float] | None:
        """One update. None on every rank, with the model as it was, if a loss or gradient is not finite."""
        statistics = [buffer.clone() for buffer in self.buffers]
        sums = self.backward(batches, number)
        norm = torch.nn.utils.clip_grad_norm_(self.weights, self.settings.clip, foreach=True)
        if not math.isfinite(sums["loss"] + norm.item()):
            self._restore(statistics)
            return None
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            optimizer.step()
        return sums

    @contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Steps at a rate of 0 leave no trace after this block, as it ends with new optimisers."""
        statistics = [buffer.clone() for buffer in self.buffers]
        self.model.train()
        yield
        self._restore(statistics)
        self.optimizers = build_optimizers(self.model, self.settings.optimizer)

    def _restore(self, statistics: Sequence[Tensor]) -> None:
        for buffer, saved in zip(self.buffers, statistics, strict=True):
            buffer.copy_(saved)
