"""The front end and the encoder of wav2vec2, XLS-R and HuBERT. N counts samples, and C channels."""

import math
from typing import Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor, nn

from asrtool.attention.multihead import mask_bias
from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.models.encoder import Encoder
from asrtool.models.layers import AttentionStackConfig, Blocks, Kernel, TimeConv
from asrtool.models.transformer import Block, TransformerEncoderConfig
from asrtool.tensors import Padded, zero_padding


class WaveformSubsamplerConfig(Config):
    """Strided convolutions over samples, for `features.kind: waveform`."""

    kind: Literal["waveform"] = "waveform"
    channels: tuple[PositiveInt, ...] = Field(default=(512,) * 7, min_length=1)
    kernels: tuple[PositiveInt, ...] = (10, 3, 3, 3, 3, 2, 2)
    strides: tuple[PositiveInt, ...] = (5, 2, 2, 2, 2, 2, 2)
    norm: Literal["layer", "time"] = "layer"  # of each layer's frames, or of the first layer's channels
    standardize: bool = True  # each utterance's samples, to a mean of 0 and a variance of 1
    final_norm: bool = True

    @model_validator(mode="after")
    def _lists_agree(self) -> Self:
        if not len(self.channels) == len(self.kernels) == len(self.strides):
            raise ValueError("channels, kernels and strides must have an entry for each layer")
        return self

    def build(self, bins: int) -> Encoder:
        return WaveformSubsampler(self, bins)


class Wav2Vec2Config(AttentionStackConfig):
    """A Transformer that is told positions by a wide convolution."""

    kind: Literal["wav2vec2"] = "wav2vec2"
    norm: Literal["pre", "post"] = "pre"
    position_kernel: Kernel = 129
    position_groups: PositiveInt = 16

    @model_validator(mode="after")
    def _groups_divide_dim(self) -> Self:
        if self.dim % self.position_groups:
            raise ValueError(f"dim ({self.dim}) must be a multiple of position_groups")
        return self

    def build(self, input_dim: int) -> Encoder:
        return Wav2Vec2Encoder(self, input_dim)


def standardize_over_time(x: Padded, eps: float) -> Tensor:
    """[B, T, C] in fp32, with each channel at a mean of 0 and a variance of 1 over the real frames."""
    mask, values = x.mask(), x.values.float()
    count = mask.sum(1).clamp(min=1)[:, None, None]
    centred = zero_padding(values - zero_padding(values, mask).sum(1, keepdim=True) / count, mask)
    return centred * (centred.square().sum(1, keepdim=True) / count + eps).rsqrt()


class TimeNorm(nn.InstanceNorm1d):
    """Instance norm of [B, T, C], whose statistics leave the padding out."""

    def forward(self, x: Padded) -> Tensor:  # type: ignore[override]
        return torch.addcmul(self.bias, standardize_over_time(x, self.eps), self.weight).to(x.values.dtype)


class WaveformStage(nn.Module):
    """A convolution without a margin, so that no real frame reads padding; its norm; and GELU."""

    def __init__(self, conv: nn.Conv1d, norm: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return ((lengths - self.conv.kernel_size[0]) // self.conv.stride[0] + 1).clamp(min=0)

    def forward(self, x: Padded) -> Padded:
        y = Padded(self.conv(x.values.transpose(1, 2)).transpose(1, 2), self.output_lengths(x.lengths))
        return Padded(F.gelu(self.norm(y if isinstance(self.norm, TimeNorm) else y.values)), y.lengths)


class WaveformSubsampler(Encoder):
    reads_samples = True

    def __init__(self, config: WaveformSubsamplerConfig, bins: int) -> None:
        hop = math.prod(config.strides)
        if hop % bins:
            raise UserError(
                f"model.subsampler moves by {hop} samples, which is no whole number of feature frames "
                f"of {bins} values; use features.kind waveform, with a frame shift that divides it"
            )
        super().__init__(config.channels[-1], stride=hop // bins)
        self.bins, self.standardize = bins, config.standardize
        stages: list[WaveformStage] = []
        for sizes in zip(
            (1, *config.channels), config.channels, config.kernels, config.strides, strict=False
        ):
            norm: nn.Module = nn.LayerNorm(sizes[1])
            if config.norm == "time":
                norm = nn.Identity() if stages else TimeNorm(sizes[1], affine=True)
            stages.append(WaveformStage(nn.Conv1d(*sizes), norm))
        self.stages = Blocks(stages)
        self.norm = nn.LayerNorm(self.dim) if config.final_norm else nn.Identity()

    def output_lengths(self, lengths: Tensor) -> Tensor:
        lengths = lengths * self.bins
        for stage in self.stages:
            lengths = stage.output_lengths(lengths)  # type: ignore[operator]
        return lengths

    def forward(self, features: Padded) -> Padded:
        samples = Padded(features.zero_padding().flatten(1)[..., None], features.lengths * self.bins)
        if self.standardize:
            samples = Padded(standardize_over_time(samples, 1e-7).to(samples.values.dtype), samples.lengths)
        values, lengths = self.stages(samples)  # [B, N, 1] -> [B, T, C]
        return Padded(self.norm(values), lengths)


class Wav2Vec2Encoder(Encoder):
    def __init__(self, config: Wav2Vec2Config, input_dim: int) -> None:
        super().__init__(config.dim)
        self.input = nn.Linear(input_dim, config.dim)
        self.positions = TimeConv(
            config.dim, config.dim, config.position_kernel, groups=config.position_groups
        )
        self.dropout = nn.Dropout(config.dropout)
        shared = config.model_dump(include={*AttentionStackConfig.model_fields, "norm"})
        block_config = TransformerEncoderConfig(**shared, activation="gelu")
        self.blocks = Blocks(Block(block_config) for _ in range(config.layers))
        self.norm, self.pre_norm = nn.LayerNorm(config.dim), config.norm == "pre"

    def forward(self, frames: Padded) -> Padded:
        x, mask = self.input(frames.zero_padding()), frames.mask()
        x, bias = x + F.gelu(self.positions(x, mask)), mask_bias(mask[:, None])
        if self.pre_norm:
            return Padded(self.norm(self.blocks(self.dropout(x), bias)), frames.lengths)
        return Padded(self.blocks(self.dropout(self.norm(x)), bias), frames.lengths)
