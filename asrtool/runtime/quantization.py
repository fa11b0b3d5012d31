"""Which of a model's layers go into int8, and the model that runs them."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from asrtool.attention.multihead import RelativeSelfAttention
from asrtool.models.encoder import Encoder
from asrtool.models.model import Model
from asrtool.models.subsamplers import Subsampler
from asrtool.models.transformer import TransformerDecoder
from asrtool.runtime.accelerate import replace_modules
from asrtool.runtime.int8 import Avx2Conv, Avx2Linear, Int8Linear, Quantized
from asrtool.runtime.packing import remove_padding

LEAST_WEIGHTS = 2**17  # of a layer; in a smaller one, rounding the inputs takes what the product saves
STEPPING_FACTOR = 4  # a layer that gets a few rows at a time needs so many times as many
LARGE_CLASSIFIER = 2**22  # a smaller CTC head takes little time, and its errors reach the scores directly
MOST_DISTANCES = 1024  # rows that each layer keeps
TIED_CLASSIFIER = "decoder.classifier"


class Quantization(NamedTuple):
    kernel: type[Int8Linear]
    dtype: torch.dtype  # of everything else


def large_layers(part: nn.Module) -> dict[str, int]:
    """How many weights each linear layer has that gains by int8."""
    takes_steps = isinstance(part, TransformerDecoder) or (isinstance(part, Encoder) and part.streams)
    least = LEAST_WEIGHTS * (STEPPING_FACTOR if takes_steps else 1)
    sizes = {name: layer.weight.numel() for name, layer in part.named_modules() if type(layer) is nn.Linear}
    return {name: size for name, size in sizes.items() if size >= least}


def quantize_layers(model: Model, quantization: Quantization) -> Iterator[tuple[str, Quantized]]:
    """Each layer that gains by int8, by name. They come one at a time, so that each can free its weights."""
    (kernel, dtype), decoder = quantization, model.decoder
    parts = ["encoder"]
    if kernel.suits_few_rows and model.ctc and model.ctc.classifier.weight.numel() >= LARGE_CLASSIFIER:
        parts.append("ctc")
    if kernel.suits_few_rows and isinstance(decoder, TransformerDecoder):
        parts.append("decoder")
        if decoder.classifier is None and decoder.embedding.weight.numel() >= LEAST_WEIGHTS * STEPPING_FACTOR:
            yield TIED_CLASSIFIER, kernel.quantize(decoder.embedding.weight, None, dtype)
    for name in [f"{part}.{name}" for part in parts for name in large_layers(model.get_submodule(part))]:
        layer = cast(nn.Linear, model.get_submodule(name))
        yield name, kernel.quantize(layer.weight, layer.bias, dtype)
    # A stream has no whole utterance to take a scale from.
    if kernel is Avx2Linear and isinstance(model.subsampler, Subsampler) and model.encoder.chunks is None:
        for index, (before, stage) in enumerate(pairwise(model.subsampler.stages), 1):
            conv = cast(nn.Conv2d, stage.conv)
            if before.activation != "none" and conv.groups == 1 and conv.weight.numel() >= LEAST_WEIGHTS:
                yield f"subsampler.stages.{index}.conv", Avx2Conv.quantize(conv)


def put_layers(model: Model, kernel: type[Int8Linear], layers: Iterable[tuple[str, Quantized]]) -> None:
    """Have the model use what `quantize_layers` gave."""
    for name, quantized in layers:
        owner, _, attribute = name.rpartition(".")
        parent = model.get_submodule(owner)
        plain = getattr(parent, attribute)
        layer = Avx2Conv(plain, quantized) if isinstance(plain, nn.Conv2d) else kernel(quantized)
        is_distance = isinstance(parent, RelativeSelfAttention) and attribute == "distance"
        setattr(parent, attribute, KeptDistances(layer) if is_distance else layer)
        if plain is None:
            replace_modules(model, {TransformerDecoder: TiedInt8Decoder})
    if kernel.suits_few_rows:
        remove_padding(model)


class KeptDistances(nn.Module):
    """Keeps the projection of the longest table of distances so far. A shorter table is a run of its rows."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.kept = torch.empty(0, 1), torch.empty(0)

    def forward(self, distances: Tensor) -> Tensor:
        """[N, D] -> [N, D]"""
        table, projected = self.kept
        for first in (table[:, 0] == distances[0, 0]).nonzero()[:, 0].tolist():
            rows = slice(first, first + len(distances))
            if torch.equal(table[rows], distances):
                return projected[rows]
        projected = self.layer(distances)
        if len(table) <= len(distances) <= MOST_DISTANCES:
            self.kept = distances, projected
        return projected


class TiedInt8Decoder(TransformerDecoder):
    """Its classifier is its embedding in int8."""

    def logits(self, x: Tensor) -> Tensor:
        assert self.classifier
        x = self.norm(x)
        return self.correct_best(self.classifier(x), x)
