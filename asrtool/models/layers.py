"""Small parts that several models share."""

from collections.abc import Iterable
from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asrtool.attention.cache import Cache, Cached
from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.tensors import Padded, zero_padding


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel's size must be odd")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


def build_part(config: Any, role: type, *arguments: Any) -> Any:
    """The module that a config builds, which for a user's own config may be of the wrong class."""
    part = config.build(*arguments)
    if not isinstance(part, role):
        needed = f"{role.__module__}.{role.__name__}"
        raise UserError(f"{config.kind} must build a subclass of {needed}, not {type(part).__name__}")
    return part


class AttentionStackConfig(Config):
    """The sizes of any stack of self-attention blocks."""

    layers: PositiveInt = 12
    dim: PositiveInt = 256
    heads: PositiveInt = 4
    feed_forward: PositiveInt = 1024
    dropout: DropoutRate = 0.1

    @model_validator(mode="after")
    def _heads_divide_dim(self) -> Self:
        if self.dim % self.heads:
            raise ValueError(f"dim ({self.dim}) must be a multiple of heads ({self.heads})")
        return self


class Residual(nn.Module):
    """x + f(LN(x)); or, without `pre_norm`, Add & Norm: LN(x + f(x))."""

    def __init__(
        self, inner: nn.Module, dim: int, dropout: float, pre_norm: bool = True, scale: float = 1
    ) -> None:
        super().__init__()
        self.inner, self.norm, self.dropout = inner, nn.LayerNorm(dim), nn.Dropout(dropout)
        self.pre_norm, self.scale = pre_norm, scale

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        change = self.dropout(self.inner(self.norm(x) if self.pre_norm else x, *arguments))
        x = torch.add(x, change, alpha=self.scale)
        return x if self.pre_norm else self.norm(x)


def feed_forward(dim: int, hidden: int, activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(dim, hidden), activation, nn.Linear(hidden, dim))


class Blocks(nn.ModuleList):
    """Layers that can trade time for memory: with `recompute`, the backward pass runs each of them again."""

    def __init__(self, blocks: Iterable[nn.Module]) -> None:
        super().__init__(blocks)
        self.recompute = False

    def run(self, block: nn.Module, *arguments: Any) -> Any:
        if self.recompute and self.training:
            return checkpoint(block, *arguments, use_reentrant=False)
        return block(*arguments)

    def forward(self, x: Any, *arguments: Any) -> Any:
        for block in self:
            x = self.run(block, x, *arguments)
        return x


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm over the last axis of [B, T, ..., C], with statistics of the real frames only."""

    def forward(self, x: Padded) -> Tensor:  # type: ignore[override]
        # Frozen weights freeze the statistics too.
        if self.training and self.weight.requires_grad:
            return self.by_batch_statistics(x)
        flat = x.values.reshape(-1, self.num_features)
        normed = F.batch_norm(flat, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        return normed.view(x.values.shape)

    def by_batch_statistics(self, x: Padded) -> Tensor:
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        mask, axes = x.mask(), tuple(range(x.values.dim() - 1))
        count = mask.sum() * x.values[0, 0, ..., 0].numel()
        mean = zero_padding(x.values, mask).sum(axes, dtype=self.weight.dtype) / count
        centred = zero_padding(x.values - mean, mask)
        squares = centred.square().sum(axes)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(squares.detach() / (count - 1).clamp(min=1), self.momentum)
        scale = self.weight * (squares / count + self.eps).rsqrt()
        return torch.addcmul(self.bias, centred, scale).to(x.values.dtype)


class TimeConv(nn.Conv1d, Cached):
    """A convolution along the frames of [B, T, C], to which padding is zeros. It is centred, or causal."""

    def __init__(self, *arguments: Any, causal: bool = False, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.causal = causal

    @property
    def margin(self) -> int:
        """How many frames it reads beyond either end of `padded`."""
        return 0 if self.causal else self.kernel_size[0] // 2 * self.dilation[0]

    def tail_shape(self, left: int = 0) -> tuple[int, int]:
        return (self.kernel_size[0] - 1) * self.dilation[0], self.in_channels

    def padded(self, x: Tensor, mask: Tensor, past: Cache | None) -> Tensor:
        if not self.causal:
            return zero_padding(x, mask)
        return F.pad(x, (0, 0, self.tail_shape()[0], 0)) if past is None else past.prepend(x)

    def forward(self, x: Tensor, mask: Tensor, past: Cache | None = None) -> Tensor:  # type: ignore[override]
        x = self.padded(x, mask, past).transpose(1, 2)
        y = F.conv1d(x, self.weight, self.bias, self.stride, self.margin, self.dilation, self.groups)
        return y.transpose(1, 2)


class LstmStack(nn.Module):
    """LSTM layers run one token at a time. The state is [B, K, layers, 2, dim]: outputs, then cells."""

    def __init__(self, input_dim: int, dim: int, layers: int) -> None:
        super().__init__()
        self.dim = dim
        self.cells = nn.ModuleList(nn.LSTMCell(dim if index else input_dim, dim) for index in range(layers))

    def start(self, batch: int, beam: int) -> Tensor:
        return next(self.parameters()).new_zeros(batch, beam, len(self.cells), 2, self.dim)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """x [B, K, input_dim] -> the top layer's output [B, K, dim], and the next state."""
        rows, stepped = x.flatten(0, 1), []
        for cell, layer_state in zip(self.cells, state.flatten(0, 1).unbind(1), strict=True):
            rows, memory = cell(rows, layer_state.unbind(1))
            stepped += [rows, memory]
        return rows.unflatten(0, x.shape[:2]), torch.stack(stepped, 1).view(state.shape)
