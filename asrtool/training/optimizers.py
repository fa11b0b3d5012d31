"""Torch's optimisers by name, and Muon."""

from collections import defaultdict
from fnmatch import fnmatchcase
from typing import Any

import torch
from pydantic import NonNegativeFloat, PositiveFloat, field_validator
from torch import Tensor, nn
from torch.optim import Optimizer

from asrtool.config import Config
from asrtool.errors import UserError, name_some
from asrtool.models.ctc import PhoneHead, SpellingHead
from asrtool.models.head import token_weights
from asrtool.runtime.device import choose_dtype

# L-BFGS needs the loss again within a step, and SparseAdam needs sparse gradients.
_UNUSABLE = ("Optimizer", "LBFGS", "SparseAdam")
OPTIMIZERS: dict[str, Any] = {
    name.lower(): member
    for name, member in vars(torch.optim).items()
    if isinstance(member, type) and issubclass(member, Optimizer) and name not in _UNUSABLE
}
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
THINNEST_MATRIX = 16


class OptimizerConfig(Config):
    kind: str = "adamw"
    lr: PositiveFloat = 1e-3  # the schedule's peak
    weight_decay: NonNegativeFloat = 0.01  # of matrices, not of biases and norms
    options: dict[str, Any] = {}  # noqa: RUF012  # the optimiser's own arguments, such as betas or momentum
    lr_factors: dict[str, PositiveFloat] = {}  # noqa: RUF012  # by patterns of weights' names, as in {ctc: 30}

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if kind.lower() not in OPTIMIZERS:
            raise ValueError(f"unknown optimiser; use one of {', '.join(sorted(OPTIMIZERS))}")
        return kind.lower()


class Muon(Optimizer):
    """Steps along the momentum with its singular values set near 1 (Jordan et al. 2024).

    Unlike torch's, it takes all matrices of one shape in a single batch, which small models need for
    speed. Steps are scaled to the size of AdamW's, so one learning rate serves both.
    """

    def __init__(self, params: Any, lr: float, weight_decay: float = 0, momentum: float = 0.95) -> None:
        super().__init__(params, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                gradients = torch.stack([weight.grad for weight in weights]).flatten(2)
                state = self.state[weights[0]]
                if not state:
                    state["momentum"] = torch.zeros_like(gradients)
                momentum = state["momentum"].lerp_(gradients, 1 - group["momentum"])
                updates = orthogonalize(gradients.lerp_(momentum, group["momentum"])).float()
                rate = group["lr"] * 0.2 * max(updates.shape[1:]) ** 0.5
                torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, updates.reshape(-1, *weights[0].shape).unbind(), alpha=-rate)


def orthogonalize(matrices: Tensor) -> Tensor:
    """[N, rows, columns] with the same singular vectors, and singular values near 1."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalize(matrices.mT).mT
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    x = x.to(choose_dtype("auto", x.device), memory_format=torch.contiguous_format)
    linear, cubic, quintic = NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic), x, beta=linear)
    return x


def _hidden_matrices(model: nn.Module) -> set[str]:
    """Tables over the tokens, letters or phones, and filters of a single channel, do better under AdamW."""
    heads = (module for module in model.modules() if isinstance(module, SpellingHead | PhoneHead))
    sounds = {weight for head in heads for weight in head.parameters()}
    matrices = {
        name
        for name, weight in model.named_parameters()
        if weight.dim() > 1 and min(weight.shape[:2]) >= THINNEST_MATRIX and weight not in sounds
    }
    return matrices - token_weights(model)


def matching_weights(model: nn.Module, pattern: str, key: str) -> list[nn.Parameter]:
    """The weights whose names match a shell pattern, or lie under a module that does."""
    weights = dict(model.named_parameters())
    found = [
        x for name, x in weights.items() if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")
    ]
    if not found:
        parts = list(dict.fromkeys(".".join(name.split(".")[:3]) for name in weights))
        raise UserError(f"{key}: no weight matches '{pattern}'; names start {name_some(parts, 12)}")
    return found


def build_optimizers(model: nn.Module, config: OptimizerConfig) -> list[Optimizer]:
    """One optimiser; or Muon for the hidden matrices and AdamW for the rest.

    Each group of weights has a `factor`, by which the trainer multiplies the scheduled rate.
    """
    factors = {
        weight: factor
        for pattern, factor in config.lr_factors.items()
        for weight in matching_weights(model, pattern, "train.optimizer.lr_factors")
    }
    for_muon = _hidden_matrices(model) if config.kind == "muon" else set()
    alike = defaultdict(list)
    for name, weight in model.named_parameters():
        if weight.requires_grad:
            decay = config.weight_decay if weight.dim() > 1 else 0
            alike[name in for_muon, decay, factors.get(weight, 1)].append(weight)
    groups = defaultdict(list)
    for (by_muon, decay, factor), weights in alike.items():
        groups[by_muon].append({"params": weights, "weight_decay": decay, "factor": factor})

    try:
        if config.kind != "muon":
            return [_build(OPTIMIZERS[config.kind], config.options, groups[False], config.lr)]
        parts = [
            (Muon, config.options, groups[True]),
            (torch.optim.AdamW, {"betas": (0.9, 0.98)}, groups[False]),
        ]
        return [_build(cls, options, own, config.lr) for cls, options, own in parts if own]
    except (TypeError, ValueError) as error:
        raise UserError(f"train.optimizer.options: {config.kind} refuses {config.options}: {error}") from None


def _build(cls: Any, options: dict[str, Any], groups: list[dict[str, Any]], lr: float) -> Optimizer:
    fused = {"fused": True} if cls in (torch.optim.Adam, torch.optim.AdamW) else {}
    return cls(groups, lr=lr, **fused | options)
