"""Small parts that several models share."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, Self

import torch
import torch.nn.functional as F
from pydantic import AfterValidator, Field, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asrtool.config import Config
from asrtool.data.batches import sorted_batches
from asrtool.tensors import Padded, zero_padding

VALUES_AT_ONCE = 2**19  # frames times width
FRAME_STEP = 4  # a group is padded to a multiple of this: each shape has its own compiled kernels


def _odd(size: int) -> int:
    if size % 2 == 0:
        raise ValueError("a kernel's size must be odd")
    return size


Kernel = Annotated[PositiveInt, AfterValidator(_odd)]
DropoutRate = Annotated[float, Field(ge=0, lt=1)]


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


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not x.is_cpu:
            return super().forward(x)
        # On a CPU the random numbers are most of the cost, so each 64-bit draw decides four values.
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - self.p))


class Residual(nn.Module):
    """x + f(LN(x)); or, without `pre_norm`, Add & Norm: LN(x + f(x))."""

    def __init__(
        self, inner: nn.Module, dim: int, dropout: float, pre_norm: bool = True, scale: float = 1
    ) -> None:
        super().__init__()
        self.inner, self.norm, self.dropout = inner, nn.LayerNorm(dim), Dropout(dropout)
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


def in_groups(encode: Callable[[Padded], Tensor], frames: Padded, dim: int, training: bool) -> Padded:
    """`encode` gives [B, T, dim]. To decode on a CPU, it gets a few utterances of like length at a time.

    They stay in the cache, and have less padding.
    """
    values, lengths = frames
    if training or not values.is_cpu or values.size(0) * values.size(1) * dim <= VALUES_AT_ONCE:
        return Padded(encode(frames), lengths)
    parts: dict[int, Tensor] = {}
    for rows in sorted_batches(lengths.tolist(), VALUES_AT_ONCE / dim):
        width = -(-int(lengths[rows[0]]) // FRAME_STEP) * FRAME_STEP
        part = encode(Padded(values[rows, :width], lengths[rows]))
        parts.update(zip(rows, F.pad(part, (0, 0, 0, values.size(1) - part.size(1))), strict=True))
    return Padded(torch.stack([parts[row] for row in range(len(values))]), lengths)


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm over the last axis of [B, T, ..., C], with statistics of the real frames only."""

    def forward(self, x: Padded) -> Tensor:  # type: ignore[override]
        if self.training and self.weight.requires_grad and not x.lengths.is_cpu:
            return self._by_mask(x)
        # Frozen weights freeze the statistics too.
        if not (self.training and self.weight.requires_grad) or x.lengths.sum() < 2:
            flat = x.values.reshape(-1, self.num_features)
            normed = F.batch_norm(
                flat, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps
            )
            return normed.view(x.values.shape)
        real = (torch.arange(x.values.size(1)) < x.lengths[:, None]).flatten().nonzero()[:, 0]
        real = real.to(x.values.device, non_blocking=True)
        frames = x.values.flatten(0, 1)
        chosen = frames.index_select(0, real)
        normed = super().forward(chosen.view(-1, self.num_features)).view_as(chosen)
        return normed.new_zeros(frames.shape).index_copy_(0, real, normed).view(x.values.shape)

    def _by_mask(self, x: Padded) -> Tensor:
        """For a CUDA graph, in which no shape may depend on the lengths."""
        assert self.running_mean is not None and self.running_var is not None and self.momentum
        mask, axes = x.mask(), tuple(range(x.values.dim() - 1))
        count = x.lengths.sum() * x.values[0, 0, ..., 0].numel()
        mean = zero_padding(x.values, mask).sum(axes, dtype=torch.float32) / count
        centred = zero_padding(x.values - mean, mask)
        squares = centred.square().sum(axes)
        self.running_mean.lerp_(mean.detach(), self.momentum)
        self.running_var.lerp_(squares.detach() / (count - 1).clamp(min=1), self.momentum)
        scale = self.weight * (squares / count + self.eps).rsqrt()
        return torch.addcmul(self.bias, centred, scale).to(x.values.dtype)


class TimeConv(nn.Conv1d):
    """A centred convolution along the frames of [B, T, C], to which padding is zeros."""

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        # As an image one pixel thick with its channels last, x needs no copy and gets the fastest kernels.
        # A CPU's are up to 6 times as fast on a row, but for a depthwise backward pass they want a column.
        column = not x.is_cpu or (self.groups > 1 and x.requires_grad)
        thin = 3 if column else 2

        def along_time(size: int, across: int) -> tuple[int, int]:
            return (size, across) if column else (across, size)

        image = zero_padding(x, mask).unsqueeze(thin - 1).permute(0, 3, 1, 2)
        (stride,), (dilation,) = self.stride, self.dilation
        margin = self.kernel_size[0] // 2 * dilation
        sizes = along_time(stride, 1), along_time(margin, 0), along_time(dilation, 1)
        y = F.conv2d(image, self.weight.unsqueeze(thin), self.bias, *sizes, self.groups)
        return y.squeeze(thin).transpose(1, 2)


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
