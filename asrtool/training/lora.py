"""Low-rank adaptation (Hu et al. 2021): a frozen linear layer, plus a trained product of thin matrices."""

import zlib
from collections.abc import Container

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.models.layers import Blocks


class LoraConfig(Config):
    rank: PositiveInt = 16
    alpha: PositiveFloat = 32  # the product is multiplied by alpha / rank


class LoraLinear(nn.Module):
    def __init__(self, base: nn.Linear, config: LoraConfig) -> None:
        super().__init__()
        self.base, self.scale = base, config.alpha / config.rank
        bound = base.in_features**-0.5
        self.down = nn.Parameter(base.weight.new_empty(config.rank, base.in_features).uniform_(-bound, bound))
        self.up = nn.Parameter(base.weight.new_zeros(base.out_features, config.rank))

    def forward(self, x: Tensor) -> Tensor:
        return self.base(x) + F.linear(self.scale * F.linear(x, self.down), self.up)

    @torch.no_grad()
    def merged(self, share: float) -> nn.Linear:
        self.base.weight.addmm_(self.up, self.down, alpha=share * self.scale)
        return self.base


def add_lora(model: nn.Module, config: LoraConfig, new_weights: Container[str]) -> None:
    """Adapt the blocks' linear layers that are not frozen. Of the rest, only `new_weights` are trained."""
    stacks = tuple(f"{name}." for name, module in model.named_modules() if isinstance(module, Blocks))
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear) and name.startswith(stacks)
        if layer.weight.requires_grad and f"{name}.weight" not in new_weights
    }
    if not layers:
        raise UserError(
            "train.lora finds no linear layer to adapt in the model's blocks; "
            "narrow train.freeze, or add --set train.lora=null"
        )
    for name, weight in model.named_parameters():
        weight.requires_grad &= name in new_weights
    for name, layer in layers.items():
        model.set_submodule(name, LoraLinear(layer, config))


def digest_frozen(model: nn.Module) -> str:
    crc = 0
    for weight in model.parameters():
        if not weight.requires_grad:
            crc = zlib.crc32(weight.cpu().numpy().tobytes(), crc)
    return f"{crc:08x}"


def merge_lora(model: nn.Module, share: float = 1) -> None:
    """Leave a plain model with this share of each product. With all of it, the model computes the same."""
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLinear):
            model.set_submodule(name, module.merged(share))
