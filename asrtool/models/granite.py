"""Granite Speech's encoder: a Conformer that attends within chunks, and subsamples in its first blocks."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from asrtool.attention.multihead import ChunkedSelfAttention
from asrtool.models.conformer import ConditioningConfig, ConvolutionModule, MacaronBlock, SelfConditioning
from asrtool.models.encoder import Encoder
from asrtool.models.layers import AttentionStackConfig, Blocks, Kernel, Residual
from asrtool.tensors import Padded


class GraniteConfig(AttentionStackConfig):
    kind: Literal["granite"] = "granite"
    chunk: PositiveInt = 128  # frames that attend to one another
    kernel: Kernel = 7
    expansion: PositiveInt = 2  # the convolution's channels, as a multiple of `dim`
    strides: tuple[Literal[1, 2], ...] = (2, 2)  # of the first blocks
    conditioning: ConditioningConfig | None = None

    def build(self, input_dim: int) -> Encoder:
        return GraniteEncoder(self, input_dim)


class GraniteMixer(nn.Module):
    """Self-attention, then a convolution whose stride the residual path follows by averaging."""

    def __init__(self, config: GraniteConfig, stride: int) -> None:
        super().__init__()
        dim, self.stride = config.dim, stride
        self.attention = Residual(ChunkedSelfAttention(dim, config.heads, config.chunk), dim, config.dropout)
        convolution = ConvolutionModule(dim, config.kernel, "batch", config.expansion, stride)
        self.convolution = Residual(convolution, dim, config.dropout)

    def forward(self, x: Tensor, lengths: Tensor, mask: Tensor) -> Tensor:
        x, convolution = self.attention(x, mask), self.convolution
        if self.stride == 1:
            return convolution(x, lengths, mask)
        change = convolution.dropout(convolution.inner(convolution.norm(x), lengths, mask))
        pooled = F.avg_pool1d(x.transpose(1, 2), self.stride).transpose(1, 2)
        return pooled + change.index_select(1, torch.arange(pooled.size(1), device=x.device))


class GraniteEncoder(Encoder):
    def __init__(self, config: GraniteConfig, input_dim: int) -> None:
        self.strides = (config.strides + (1,) * config.layers)[: config.layers]
        super().__init__(config.dim, stride=2 ** self.strides.count(2))
        self.input = nn.Linear(input_dim, config.dim)
        self.blocks = Blocks(MacaronBlock(config, GraniteMixer(config, stride)) for stride in self.strides)
        self.conditioning = SelfConditioning(config.conditioning, config.dim) if config.conditioning else None

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return lengths // self.stride

    def forward(self, frames: Padded) -> Padded:
        x, lengths = self.input(frames.zero_padding()), frames.lengths
        for number, (block, stride) in enumerate(zip(self.blocks, self.strides, strict=True), 1):
            x, lengths = self.blocks.run(block, x, lengths, Padded(x, lengths).mask()), lengths // stride
            if self.conditioning and number in self.conditioning.after:
                x = x + self.conditioning(x)
        return Padded(x, lengths)
