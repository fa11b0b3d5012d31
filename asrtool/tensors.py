"""Padded batches of sequences.

Axes, here and in the packages above: B utterances, K hypotheses of one utterance, T frames, F feature bins,
D width, H heads, U tokens of a transcript, V vocabulary. Lengths stay on the CPU, so that reading
them never waits for a GPU.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Padded(NamedTuple):
    """Sequences along axis 1. Values past a sequence's length mean nothing."""

    values: Tensor  # [B, T, ...]
    lengths: Tensor  # [B]

    def mask(self) -> Tensor:
        """[B, T], true on real positions."""
        real = torch.arange(self.values.size(1), device=self.lengths.device) < self.lengths[:, None]
        return real.to(self.values.device, non_blocking=True)

    def zero_padding(self) -> Tensor:
        return zero_padding(self.values, self.mask())

    def to(self, device: torch.device) -> "Padded":
        return Padded(self.values.to(device, non_blocking=True), self.lengths)


def zero_padding(values: Tensor, mask: Tensor) -> Tensor:
    """values [B, T, ...] with zeros where mask [B, T] is false."""
    return values.masked_fill(~mask.view(*mask.shape, *[1] * (values.dim() - 2)), 0)


def round_up(length: int, least_step: int) -> int:
    """Round up to one of eight sizes an octave: kernels are compiled and tuned once for each shape."""
    step = max(least_step, 1 << max(length.bit_length() - 4, 0))
    return max(-(-length // step), 1) * step


def pad(sequences: Sequence[Tensor], least_step: int = 1, least_size: int = 0) -> Padded:
    """Sequences [T, ...] as one batch, padded with zeros to a size that `round_up` chooses."""
    lengths = [len(sequence) for sequence in sequences]
    first, size = sequences[0], round_up(max(least_size, *lengths), least_step)
    values = first.new_zeros(len(sequences), size, *first.shape[1:])
    for row, sequence in zip(values, sequences, strict=True):
        row[: len(sequence)] = sequence
    return Padded(values, torch.tensor(lengths))


def concatenate(batches: Sequence[Padded]) -> Padded:
    if len(batches) == 1:
        return batches[0]
    return pad([row[:length] for batch in batches for row, length in zip(*batch, strict=True)])


def reorder(values: Tensor, parent: Tensor) -> Tensor:
    """Give hypothesis k of utterance b the row values[b, parent[b, k]]: [B, K, ...] -> [B, K', ...]."""
    first = torch.arange(parent.size(0), device=parent.device)[:, None] * values.size(1)
    return values.flatten(0, 1).index_select(0, (first + parent).flatten()).unflatten(0, parent.shape)


def map_tensors(function: Callable[[Tensor], Tensor], state: Any) -> Any:
    """Apply `function` to each tensor in nested tuples and lists."""
    if isinstance(state, Tensor):
        return function(state)
    if isinstance(state, tuple | list):
        build = getattr(state, "_make", type(state))
        return build(map_tensors(function, part) for part in state)
    return state


def join_states(states: Sequence[Any]) -> Any:
    """Join the matching tensors of like nested tuples and lists along axis 0."""
    first = states[0]
    if len(states) == 1:
        return first
    if isinstance(first, Tensor):
        return torch.cat(list(states))
    return getattr(first, "_make", type(first))(map(join_states, zip(*states, strict=True)))


def running_logaddexp(entering: Tensor, staying: Tensor) -> Tensor:
    """Solve r(t) = logaddexp(r(t - 1), entering(t)) + staying(t) along the last axis, without a loop.

    `staying` must be finite. Use float64: its running sum is added and taken away again.
    """
    total = staying.cumsum(-1)
    return total + (entering - (total - staying)).logcumsumexp(-1)
