"""Taking options and weights out of a foreign checkpoint, so that whatever is left over can be refused."""

import json
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from asrtool.errors import UserError, name_some
from asrtool.runtime.weights import load_weights

WEIGHT_FILES = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
Conversion = Callable[..., Sequence[Tensor]]


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path}: not a valid JSON object ({error}); fetch the model again") from None


def read_feature_extractor(directory: Path) -> dict[str, Any]:
    """transformers 4 saves its settings in a file of their own, and transformers 5 among the processor's."""
    path = directory / "preprocessor_config.json"
    if path.exists() or not (directory / "processor_config.json").exists():
        return read_json(path)
    return dict(read_json(directory / "processor_config.json")["feature_extractor"])


def read_pickled_weights(path: Path) -> dict[str, Any]:
    """A file of `torch.save`. Only tensors and plain containers are unpickled, so no code runs."""
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, EOFError, TypeError, ValueError, LookupError, pickle.UnpicklingError):
        raise UserError(f"{path}: damaged, or it holds more than tensors; name a file of weights") from None


@contextmanager
def needing_keys(origin: Path) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(
            f"{origin}: its config or weights lack {error}, which this kind of model needs"
        ) from None


def require(settings: Mapping[str, Any], where: str, **allowed: Any) -> None:
    """Refuse any of these options that is set to something other than its allowed value."""
    for key, value in allowed.items():
        if settings.get(key, value) != value:
            raise UserError(f"{where}{key} = {settings[key]} is not implemented; only {value} is")


class Renaming:
    """Moves tensors from their names there to ours. They keep their precision, to be converted only once."""

    def __init__(self, theirs: Mapping[str, Tensor]) -> None:
        self.theirs = {name: x for name, x in theirs.items() if not name.endswith("num_batches_tracked")}
        self.ours: dict[str, Tensor] = {}

    @classmethod
    def of_folder(cls, directory: Path) -> "Renaming":
        """The weights that transformers saved, whole or in shards."""
        paths = next(filter(None, (sorted(directory.glob(pattern)) for pattern in WEIGHT_FILES)), None)
        if not paths:
            raise UserError(
                f"{directory}: there is no model.safetensors or pytorch_model.bin; "
                "fetch the model again, or save it with transformers' save_pretrained"
            )
        read = read_pickled_weights if paths[0].suffix == ".bin" else load_weights
        return cls({name: tensor for path in paths for name, tensor in read(path).items()})

    def tensor(self, ours: str, theirs: str) -> None:
        self.ours[ours] = self.theirs.pop(theirs)

    def convert(self, ours: Sequence[str], theirs: Sequence[str], to: Conversion, back: Conversion) -> None:
        """`to` makes our tensors of theirs. `back` undoes it, for an export."""
        self.ours.update(zip(ours, to(*map(self.theirs.pop, theirs)), strict=True))

    def module(self, ours: str, theirs: str) -> None:
        """A weight and whatever else lies beside it."""
        self.tensor(f"{ours}.weight", f"{theirs}.weight")
        for part in ("bias", "running_mean", "running_var"):
            if f"{theirs}.{part}" in self.theirs:
                self.tensor(f"{ours}.{part}", f"{theirs}.{part}")

    def layer(self, ours: str, *theirs: str, pointwise: bool = False) -> None:
        """Layers with their outputs joined. A missing bias is zero; `pointwise` convolutions turn linear."""
        weights = [self.theirs.pop(f"{name}.weight") for name in theirs]
        biases = [
            self.theirs.pop(f"{n}.bias", w.new_zeros(len(w))) for n, w in zip(theirs, weights, strict=True)
        ]
        weight = torch.cat(weights) if len(weights) > 1 else weights[0]
        self.ours[f"{ours}.weight"] = weight.flatten(1) if pointwise else weight
        self.ours[f"{ours}.bias"] = torch.cat(biases)

    def attention(self, ours: str, theirs: str, names: tuple[str, str, str, str]) -> None:
        """`names` are those of the query, key, value and output projections."""
        query, key, value, output = (f"{theirs}.{name}" for name in names)
        self.layer(f"{ours}.query", query)
        self.layer(f"{ours}.key_value", key, value)
        self.layer(f"{ours}.output", output)

    def relative_positions(self, ours: str, theirs: str, names: tuple[str, str, str]) -> None:
        """`names` are those of the distances' projection and of the two biases."""
        self.module(f"{ours}.distance", f"{theirs}.{names[0]}")
        self.ours[f"{ours}.content_bias"] = self.theirs.pop(f"{theirs}.{names[1]}").flatten()
        self.ours[f"{ours}.distance_bias"] = self.theirs.pop(f"{theirs}.{names[2]}").flatten()

    def feed_forward(self, ours: str, norm: str, first: str, second: str) -> None:
        self.module(f"{ours}.norm", norm)
        self.layer(f"{ours}.inner.0", first)
        self.layer(f"{ours}.inner.2", second)

    def convolution_module(
        self, ours: str, norm: str, theirs: str, pointwise: str = "pointwise_conv"
    ) -> None:
        """The Conformer's, whose parts have nearly the same names everywhere."""
        convolves = pointwise.endswith("conv")
        self.module(f"{ours}.norm", norm)
        self.layer(f"{ours}.inner.expand", f"{theirs}.{pointwise}1", pointwise=convolves)
        self.layer(f"{ours}.inner.depthwise", f"{theirs}.depthwise_conv")
        self.module(f"{ours}.inner.norm", f"{theirs}.norm")
        self.layer(f"{ours}.inner.output", f"{theirs}.{pointwise}2", pointwise=convolves)

    def channels_last(self, ours: str, channels: int) -> None:
        """They flatten a subsampler's output channel by channel, and we do it bin by bin."""
        self.ours[ours] = self.ours[ours].unflatten(1, (channels, -1)).transpose(1, 2).flatten(1)

    def scale(self, ours: str, factor: float) -> None:
        for part in ("weight", "bias"):
            self.ours[f"{ours}.{part}"] = self.ours[f"{ours}.{part}"].float() * factor

    def finish(self, origin: Path) -> dict[str, Tensor]:
        if self.theirs:
            raise UserError(
                f"{origin}: it has weights of parts that are not implemented: {name_some(list(self.theirs))}"
            )
        return self.ours
