"""One update of the weights, from a few batches on each rank."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch

from asrtool.errors import UserError
from asrtool.features.augment import spec_augment
from asrtool.models.model import Model
from asrtool.models.rnn_encoder import RnnEncoder
from asrtool.runtime.cuda_graphs import CudaGraphs
from asrtool.runtime.device import choose_dtype, is_out_of_memory
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Batch
from asrtool.training.optimizers import build_optimizers
from asrtool.training.ranks import ALONE, Ranks, holding_gradients


class Stepper:
    def __init__(self, config: ExperimentConfig, model: Model, ranks: Ranks = ALONE) -> None:
        self.settings, self.model, self.ranks = config.train, model, ranks
        self.optimizers = build_optimizers(model, self.settings.optimizer)
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.buffers = list(model.buffers())
        masks = config.augment.specaugment
        self.augment = partial(spec_augment, config=masks) if masks else None
        self.dtype = choose_dtype(self.settings.precision, model.device)
        self.autocast = partial(
            torch.autocast, model.device.type, torch.bfloat16, self.dtype == torch.bfloat16
        )
        if self.settings.activation_checkpointing:
            model.recompute_activations()
        elif self.settings.cuda_graphs and model.device.type == "cuda":
            # cuDNN launches a recurrent encoder's kernels itself.
            for stack in (None if isinstance(model.encoder, RnnEncoder) else model.encoder, model.decoder):
                if stack and any(weight.requires_grad for weight in stack.parameters()):
                    CudaGraphs(stack)
        self.replica = ranks.replicate(model)

    def backward(self, batches: Sequence[Batch], number: int = 0) -> dict[str, float]:
        """Leave the gradient of the mean loss a token, over all ranks, in the weights.

        Returns the summed losses and `tokens`. `number` counts the run's steps, and seeds this one.
        """
        (tokens,) = self.ranks.total(sum(batch.count_tokens() for batch in batches if not batch.filler))
        for weight in self.weights:
            weight.grad = None
        rows = []
        for index, batch in enumerate(batches):
            # By its place in the whole step, a batch has the same masks and dropout on any number of ranks.
            seed = [self.settings.seed, number, index * self.ranks.size + self.ranks.rank]
            torch.manual_seed(int(np.random.SeedSequence(seed).generate_state(1)[0]))
            with self._advising(batch), holding_gradients(self.replica, hold=index + 1 < len(batches)):
                with self.autocast():
                    device = self.model.device
                    losses = self.replica(batch.features.to(device), batch.targets.to(device), self.augment)
                if batch.filler:
                    losses = {name: 0 * loss for name, loss in losses.items()}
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
            torch._foreach_copy_(self.buffers, statistics)
            return None
        for optimizer in self.optimizers:
            for group in optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            optimizer.step()
        return sums

    def rehearse(self, batch: Batch) -> None:
        """Need as much memory as a step on this batch would, and leave the model as it was."""
        statistics = [buffer.clone() for buffer in self.buffers]
        # An optimiser makes its state, at most about two copies of the weights, in its first step.
        copies = 0 if any(optimizer.state for optimizer in self.optimizers) else 2
        with self._advising(batch):
            reserved = [torch.empty_like(weight) for weight in self.weights * copies]
        self.model.train()
        self.backward([batch])
        del reserved
        torch._foreach_copy_(self.buffers, statistics)

    @contextmanager
    def _advising(self, batch: Batch) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            raise UserError(f"out of memory on {self.model.device} {self._memory_advice(batch)}") from None

    def _memory_advice(self, batch: Batch) -> str:
        settings, count = self.settings, len(batch.utterances)
        remedy = (
            f"lower train.batch_seconds (now {settings.batch_seconds:g}) and raise train.accumulate"
            if count > 1
            else f"lower train.max_seconds (now {settings.max_seconds:g})"
        )
        if not settings.activation_checkpointing:
            remedy += ", or set train.activation_checkpointing=true"
        longest = batch.utterances[int(batch.features.lengths.argmax())].id
        frames = int(batch.features.lengths.max())
        return f"with a batch of {count}, whose longest utterance is {longest} ({frames} frames); {remedy}"
