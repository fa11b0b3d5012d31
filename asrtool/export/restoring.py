"""An importer's table of names, run in reverse."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from asrtool.checkpoints.translate import Conversion, Renaming


class Restoring(Renaming):
    """Takes the same calls as `Renaming`, and moves tensors from `ours` to `theirs`."""

    def __init__(self, ours: Mapping[str, Tensor], heads: int) -> None:
        self.ours, self.theirs, self.heads = dict(ours), {}, heads
        self._layers: dict[str, str] = {}  # their name for each of our layers' weights

    def tensor(self, ours: str, theirs: str) -> None:
        self.theirs[theirs] = self.ours.pop(ours)

    def convert(self, ours: Sequence[str], theirs: Sequence[str], to: Conversion, back: Conversion) -> None:
        self.theirs.update(zip(theirs, back(*map(self.ours.pop, ours)), strict=True))

    def module(self, ours: str, theirs: str) -> None:
        for part in ("weight", "bias", "running_mean", "running_var"):
            if f"{ours}.{part}" in self.ours:
                self.tensor(f"{ours}.{part}", f"{theirs}.{part}")
        if f"{theirs}.running_mean" in self.theirs:
            self.theirs[f"{theirs}.num_batches_tracked"] = torch.tensor(0)

    def layer(self, ours: str, *theirs: str, pointwise: bool = False) -> None:
        weights, biases = (self.ours.pop(f"{ours}.{part}").chunk(len(theirs)) for part in ("weight", "bias"))
        for name, weight, bias in zip(theirs, weights, biases, strict=True):
            self.theirs |= {
                f"{name}.weight": weight[..., None] if pointwise else weight,
                f"{name}.bias": bias,
            }
        self._layers[f"{ours}.weight"] = f"{theirs[0]}.weight"

    def relative_positions(self, ours: str, theirs: str, names: tuple[str, str, str]) -> None:
        self.module(f"{ours}.distance", f"{theirs}.{names[0]}")
        for bias, name in zip(("content_bias", "distance_bias"), names[1:], strict=True):
            self.theirs[f"{theirs}.{name}"] = self.ours.pop(f"{ours}.{bias}").view(self.heads, -1)

    def channels_last(self, ours: str, channels: int) -> None:
        name = self._layers[ours]
        self.theirs[name] = self.theirs[name].unflatten(1, (-1, channels)).transpose(1, 2).flatten(1)
