"""The Conformer and the E-Branchformer: self-attention and convolutions between two half feed-forwards."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from asrtool.attention.cache import Cache
from asrtool.attention.multihead import LegacyRelativeSelfAttention, RelativeSelfAttention
from asrtool.config import Config
from asrtool.models.chunks import ChunkedEncoder, StreamingConfig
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


class ConditioningConfig(Config):
    """Self-conditioned CTC, for imported models: later blocks are told what earlier ones would write."""

    after: tuple[PositiveInt, ...]  # these blocks, counted from 1
    classes: PositiveInt  # the tokens that the model was first trained on


class MacaronConfig(AttentionStackConfig):
    streaming: StreamingConfig | None = None  # train for live audio: in chunks, with causal convolutions
    # These are for models imported from ESPnet.
    positions: Literal["relative", "legacy"] = "relative"
    final_norm: bool = False
    macaron: bool = True  # without it, a block has one whole feed-forward, at its end

    @model_validator(mode="after")
    def _positions_stream(self) -> Self:
        if self.streaming and self.positions == "legacy":
            raise ValueError("legacy positions depend on the utterance's length, so they cannot stream")
        return self

    @property
    def attention(self) -> type[RelativeSelfAttention]:
        return RelativeSelfAttention if self.positions == "relative" else LegacyRelativeSelfAttention


class ConformerConfig(MacaronConfig):
    kind: Literal["conformer"] = "conformer"
    kernel: Kernel = 31
    conv_norm: Literal["batch", "layer"] = "batch"
    conditioning: ConditioningConfig | None = None

    def build(self, input_dim: int) -> Encoder:
        return MacaronEncoder(self, input_dim, lambda: ConformerMixer(self), self.conditioning)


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
    bias: Tensor  # [B, 1, 1 or T, keys]
    distances: Tensor  # [keys + T, D]
    past: Cache | None  # in a stream, where the keys start before the chunk


def _depthwise(channels: int, kernel: int, causal: bool, stride: int = 1) -> TimeConv:
    return TimeConv(channels, channels, kernel, stride, groups=channels, causal=causal)


class ConvolutionModule(nn.Module):
    def __init__(
        self,
        dim: int,
        kernel: int,
        norm: Literal["batch", "layer"],
        expansion: int = 1,
        stride: int = 1,
        causal: bool = False,
    ) -> None:
        super().__init__()
        channels, self.stride = expansion * dim, stride
        self.expand = nn.Linear(dim, 2 * channels)
        self.depthwise = _depthwise(channels, kernel, causal, stride)
        self.norm = MaskedBatchNorm(channels) if norm == "batch" else nn.LayerNorm(channels)
        self.output = nn.Linear(channels, dim)

    def forward(self, x: Tensor, lengths: Tensor, mask: Tensor, past: Cache | None = None) -> Tensor:
        x = self.depthwise(F.glu(self.expand(x)), mask, past)
        x = self.norm(Padded(x, lengths // self.stride) if isinstance(self.norm, MaskedBatchNorm) else x)
        return self.output(F.silu(x))


class ConformerMixer(nn.Module):
    """Self-attention, then convolution."""

    def __init__(self, config: ConformerConfig) -> None:
        super().__init__()
        self.attention = Residual(config.attention(config.dim, config.heads), config.dim, config.dropout)
        convolution = ConvolutionModule(
            config.dim, config.kernel, config.conv_norm, causal=bool(config.streaming)
        )
        self.convolution = Residual(convolution, config.dim, config.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        x = self.attention(x, layout.bias, layout.distances, layout.past)
        return self.convolution(x, layout.lengths, layout.mask, layout.past)


class GatedMlp(nn.Module):
    def __init__(self, config: EBranchformerConfig) -> None:
        super().__init__()
        half = config.gated_dim // 2
        self.expand = nn.Linear(config.dim, config.gated_dim)
        self.norm = nn.LayerNorm(half)
        self.depthwise = _depthwise(half, config.kernel, bool(config.streaming))
        self.output = nn.Linear(half, config.dim)
        # The gate starts open.
        nn.init.normal_(self.depthwise.weight, std=1e-6)
        nn.init.ones_(self.depthwise.get_parameter("bias"))

    def forward(self, x: Tensor, mask: Tensor, past: Cache | None) -> Tensor:
        content, gate = F.gelu(self.expand(x)).chunk(2, -1)
        return self.output(content * self.depthwise(self.norm(gate), mask, past))


class BranchMixer(nn.Module):
    """Self-attention beside a convolution-gated MLP, merged by a depthwise convolution and a linear layer."""

    def __init__(self, config: EBranchformerConfig) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(config.dim), nn.LayerNorm(config.dim)
        self.attention = config.attention(config.dim, config.heads)
        self.mlp = GatedMlp(config)
        self.depthwise = _depthwise(2 * config.dim, config.merge_kernel, bool(config.streaming))
        self.merge = nn.Linear(2 * config.dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        far = self.attention(self.attention_norm(x), layout.bias, layout.distances, layout.past)
        near = self.mlp(self.mlp_norm(x), layout.mask, layout.past)
        both = self.dropout(torch.cat([far, near], -1))
        return x + self.dropout(self.merge(both + self.depthwise(both, layout.mask, layout.past)))


class MacaronBlock(nn.Module):
    def __init__(self, config: AttentionStackConfig, mixer: nn.Module, macaron: bool = True) -> None:
        super().__init__()

        def step() -> Residual:
            network = feed_forward(config.dim, config.feed_forward, nn.SiLU())
            return Residual(network, config.dim, config.dropout, scale=0.5 if macaron else 1)

        self.before, self.mixer, self.after = step() if macaron else nn.Identity(), mixer, step()
        self.norm = nn.LayerNorm(config.dim)

    def forward(self, x: Tensor, *arguments: Any) -> Tensor:
        return self.norm(self.after(self.mixer(self.before(x), *arguments)))


class SelfConditioning(nn.Module):
    """It has its own copy of the CTC head, so the encoder stays whole under new tokens or another head."""

    def __init__(self, config: ConditioningConfig, dim: int) -> None:
        super().__init__()
        self.after = config.after
        self.classifier, self.output = nn.Linear(dim, config.classes), nn.Linear(config.classes, dim)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.classifier(x).softmax(-1))


class MacaronEncoder(ChunkedEncoder):
    def __init__(
        self,
        config: MacaronConfig,
        input_dim: int,
        mixer: Callable[[], nn.Module],
        conditioning: ConditioningConfig | None = None,
    ) -> None:
        super().__init__(config.dim, config.streaming)
        self.input = nn.Linear(input_dim, config.dim)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = Blocks(MacaronBlock(config, mixer(), config.macaron) for _ in range(config.layers))
        self.conditioning = SelfConditioning(conditioning, config.dim) if conditioning else None
        self.norm = nn.LayerNorm(config.dim) if config.final_norm else nn.Identity()
        self.distances = config.attention.distances

    def encode(self, frames: Padded, bias: Tensor | None, past: Cache | None, seen: Tensor | None) -> Tensor:
        assert bias is not None
        x = self.embed(frames.zero_padding())
        layout = Layout(frames.lengths, frames.mask(), bias, self.distances(x, bias.size(3)), past)
        return self.through_blocks(x, layout)

    def embed(self, frames: Tensor) -> Tensor:
        return self.dropout(self.input(frames) * self.dim**0.5)

    def through_blocks(self, x: Tensor, layout: Layout) -> Tensor:
        for number, block in enumerate(self.blocks, 1):
            x = self.blocks.run(block, x, layout)
            if self.conditioning and number in self.conditioning.after:
                x = x + self.conditioning(self.norm(x))
        return self.norm(x)
