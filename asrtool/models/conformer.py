"""The Conformer and the E-Branchformer: self-attention and convolutions between two half feed-forwards."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from asrtool.attention.multihead import LegacyRelativeSelfAttention, RelativeSelfAttention, mask_bias
from asrtool.models.encoder import Encoder
from asrtool.models.layers import (
    AttentionStackConfig,
    Blocks,
    Kernel,
    MaskedBatchNorm,
    Residual,
    TimeConv,
    feed_forward,
)
from asrtool.tensors import Padded


class MacaronConfig(AttentionStackConfig):
    # Both are for models imported from ESPnet.
    positions: Literal["relative", "legacy"] = "relative"
    final_norm: bool = False

    @property
    def attention(self) -> type[RelativeSelfAttention]:
        return RelativeSelfAttention if self.positions == "relative" else LegacyRelativeSelfAttention


class ConformerConfig(MacaronConfig):
    kind: Literal["conformer"] = "conformer"
    kernel: Kernel = 31
    conv_norm: Literal["batch", "layer"] = "batch"

    def build(self, input_dim: int) -> Encoder:
        return MacaronEncoder(self, input_dim, lambda: ConformerMixer(self))


class EBranchformerConfig(MacaronConfig):
    kind: Literal["e_branchformer"] = "e_branchformer"
    gated_dim: int = Field(default=1024, gt=0, multiple_of=2)  # half of it gates the other half
    kernel: Kernel = 31
    merge_kernel: Kernel = 31

    def build(self, input_dim: int) -> Encoder:
        return MacaronEncoder(self, input_dim, lambda: BranchMixer(self))


class Layout(NamedTuple):
    """Where the real frames are, in the forms that the blocks need."""

    lengths: Tensor  # [B]
    mask: Tensor  # [B, T]
    bias: Tensor  # [B, 1, 1, T]
    distances: Tensor  # [2T, D]


def _depthwise(channels: int, kernel: int) -> TimeConv:
    return TimeConv(channels, channels, kernel, groups=channels)


class ConvolutionModule(nn.Module):
    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.expand = nn.Linear(config.dim, 2 * config.dim)
        self.depthwise = _depthwise(config.dim, config.kernel)
        self.norm = MaskedBatchNorm(config.dim) if config.conv_norm == "batch" else nn.LayerNorm(config.dim)
        self.output = nn.Linear(config.dim, config.dim)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.depthwise(F.glu(self.expand(x)), layout.mask)
        x = self.norm(Padded(x, layout.lengths) if isinstance(self.norm, MaskedBatchNorm) else x)
        return self.output(F.silu(x))


class ConformerMixer(nn.Module):
    """Self-attention, then convolution."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.attention = Residual(config.attention(config.dim, config.heads), config.dim, config.dropout)
        self.convolution = Residual(ConvolutionModule(config), config.dim, config.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.convolution(self.attention(x, layout.bias, layout.distances), layout)


class GatedMlp(nn.Module):
    def __init__(self, config: EBranchformerConfig) -> None:
        super().__init__()
        half = config.gated_dim // 2
        self.expand = nn.Linear(config.dim, config.gated_dim)
        self.norm = nn.LayerNorm(half)
        self.depthwise = _depthwise(half, config.kernel)
        self.output = nn.Linear(half, config.dim)
        # The gate starts open.
        nn.init.normal_(self.depthwise.weight, std=1e-6)
        nn.init.ones_(self.depthwise.get_parameter("bias"))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        content, gate = F.gelu(self.expand(x)).chunk(2, -1)
        return self.output(content * self.depthwise(self.norm(gate), mask))


class BranchMixer(nn.Module):
    """Self-attention beside a convolution-gated MLP, merged by a depthwise convolution and a linear layer."""

    def __init__(self, config: EBranchformerConfig) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(config.dim), nn.LayerNorm(config.dim)
        self.attention = config.attention(config.dim, config.heads)
        self.mlp = GatedMlp(config)
        self.depthwise = _depthwise(2 * config.dim, config.merge_kernel)
        self.merge = nn.Linear(2 * config.dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        far = self.attention(self.attention_norm(x), layout.bias, layout.distances)
        near = self.mlp(self.mlp_norm(x), layout.mask)
        both = self.dropout(torch.cat([far, near], -1))
        return x + self.dropout(self.merge(both + self.depthwise(both, layout.mask)))


class MacaronBlock(nn.Module):
    def __init__(self, config: MacaronConfig, mixer: nn.Module) -> None:
        super().__init__()

        def half_step() -> Residual:
            network = feed_forward(config.dim, config.feed_forward, nn.SiLU())
            return Residual(network, config.dim, config.dropout, scale=0.5)

        self.before, self.mixer, self.after = half_step(), mixer, half_step()
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return self.norm(self.after(self.mixer(self.before(x), layout)))


class MacaronEncoder(Encoder):
    def __init__(self, config: MacaronConfig, input_dim: int, mixer: Callable[[], nn.Module]) -> None:
        super().__init__(config.dim)
        self.input = nn.Linear(input_dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = Blocks(MacaronBlock(config, mixer()) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.dim) if config.final_norm else nn.Identity()
        self.distances = config.attention.distances

    def forward(self, frames: Padded) -> Padded:
        x, mask = self.dropout(self.input(frames.zero_padding()) * self.dim**0.5), frames.mask()
        layout = Layout(frames.lengths, mask, mask_bias(mask[:, None]), self.distances(x))
        return Padded(self.norm(self.blocks(x, layout)), frames.lengths)
