"""Convolutions that turn features [B, T, F] into fewer, wider frames [B, T', dim]."""

from collections.abc import Iterable, Sequence
from typing import Literal, TypeVar

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.errors import UserError
from asrtool.models.encoder import Encoder
from asrtool.models.layers import Blocks, MaskedBatchNorm, TimeConv
from asrtool.tensors import Padded, reorder

Size = TypeVar("Size", int, Tensor)
TIME, FREQUENCY = 0, 1


class Stage(nn.Module):
    """A convolution, its activation and an optional pooling, over [B, T, F, C]."""

    def __init__(
        self,
        conv: nn.Conv2d,
        activation: Literal["relu", "norm_clip", "none"],
        pool: Literal[1, 2] = 1,
        causal: bool = False,
    ) -> None:
        """A `causal` one has NeMo's margins on both axes: kernel - 1 before, and stride - 1 after."""
        super().__init__()
        self.margins = (conv.kernel_size[TIME] - 1, conv.stride[TIME] - 1) if causal else None
        self.conv, self.activation, self.pool = conv, activation, pool
        self.pools_the_rest = activation == "relu"  # a last, lone frame or bin is kept, as ESPnet's VGG does
        self.norm = MaskedBatchNorm(conv.out_channels) if activation == "norm_clip" else None

    def output_size(self, size: Size, axis: int) -> Size:
        if self.margins:
            return (size // self.conv.stride[axis] + 1) * (size > 0)
        spare = 2 * int(self.conv.padding[axis]) - self.conv.kernel_size[axis]
        size = (size + spare) // self.conv.stride[axis] + 1
        return (size + (self.pool - 1) * self.pools_the_rest) // self.pool

    def forward(self, x: Padded) -> Padded:
        """A convolution with a margin needs zeros in the padding, and an activation leaves them there."""
        values = F.pad(x.values, (0, 0, *self.margins, *self.margins)) if self.margins else x.values
        image = self.conv(values.permute(0, 3, 1, 2))  # [B, C, T, F]
        lengths = self.output_size(x.lengths, TIME).clamp(min=0)
        unpooled = (lengths * self.pool).minimum(x.lengths)
        if self.norm is not None:
            image = self.norm(Padded(image.permute(0, 2, 3, 1), unpooled)).permute(0, 3, 1, 2)
        if self.activation != "none":
            image = self.zero_padding(image, unpooled)
            if self.pool > 1:  # it gives the same before the activation, which then has less to do
                image = F.max_pool2d(image, 2, ceil_mode=self.pools_the_rest)
            image = image.relu_() if self.norm is None else F.hardtanh(image, 0, 20)
        return Padded(image.permute(0, 2, 3, 1), lengths)

    def zero_padding(self, image: Tensor, lengths: Tensor) -> Tensor:
        return Padded(image.permute(0, 2, 3, 1), lengths).zero_padding().permute(0, 3, 1, 2)


def _output_size(stages: Iterable[Stage], size: Size, axis: int) -> Size:
    for stage in stages:
        size = stage.output_size(size, axis)
    return size


class Subsampler(Encoder):
    def __init__(self, stages: Sequence[Stage], bins: int) -> None:
        channels = stages[-1].conv.out_channels if stages else 1
        super().__init__(_output_size(stages, bins, FREQUENCY) * channels)
        if self.dim < 1:
            raise UserError(
                f"model.subsampler leaves nothing of {bins} feature bins; use more, or another kind"
            )
        self.stages = Blocks(stages).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.context = self.lookahead = 0
        for stage in stages:
            reach = stage.conv.kernel_size[TIME] - 1 - int(stage.conv.padding[TIME]) + stage.pool - 1
            self.context += reach * self.stride
            self.lookahead += 0 if stage.margins else reach * self.stride
            self.stride *= stage.conv.stride[TIME] * stage.pool

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return _output_size(self.stages, lengths, TIME).clamp(min=0)

    def forward(self, features: Padded) -> Padded:
        values, lengths = self.stages(Padded(features.zero_padding()[..., None], features.lengths))
        return Padded(values.flatten(2), lengths)


class WhisperSubsampler(Encoder):
    """Two convolutions over time, after padding with silence to the window that the model was trained on."""

    def __init__(self, bins: int, dim: int, window: int | None) -> None:
        super().__init__(dim, stride=2)
        self.window = self.max_frames = window
        self.context = None if window else 2  # the padding follows the loudest frame
        self.first, self.second = TimeConv(bins, dim, 3), TimeConv(dim, dim, 3, stride=2)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return ((self.window * (lengths > 0) if self.window else lengths) + 1) // 2

    def forward(self, features: Padded) -> Padded:
        if self.window:
            # Whisper's features have a floor 2 below their peak, and never under -1.5.
            peak = features.values.masked_fill(~features.mask()[..., None], -2).amax((1, 2), keepdim=True)
            frames = torch.arange(self.window, device=peak.device).clamp(max=features.values.size(1) - 1)
            whole = Padded(features.values.index_select(1, frames), features.lengths)
            values = torch.where(whole.mask()[..., None], whole.values, (peak - 2).clamp(min=-1.5))
            features = Padded(values, torch.full_like(features.lengths, self.window))
        mask = features.mask()
        values = F.gelu(self.second(F.gelu(self.first(features.values, mask)), mask))
        return Padded(values, self.output_lengths(features.lengths))


class WhisperConfig(Config):
    kind: Literal["whisper"] = "whisper"
    dim: PositiveInt = 384
    window: PositiveInt | None = 3000  # frames, and the longest input; null, for fine-tuning, pads nothing

    def build(self, bins: int) -> WhisperSubsampler:
        return WhisperSubsampler(bins, self.dim, self.window)


class DeltasSubsampler(Encoder):
    """Joins frames in pairs, each followed by its deltas: half the difference between its neighbours."""

    def __init__(self, bins: int) -> None:
        super().__init__(4 * bins, stride=2)
        self.context = 2

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return lengths // 2

    def forward(self, features: Padded) -> Padded:
        values, device = features.zero_padding(), features.values.device
        starts = torch.arange(values.size(1) // 2, device=device) * 2
        last = features.lengths.to(device)[:, None] - 1
        # Past either end, the frame at that end repeats.
        before, first, second, after = (
            reorder(values, (starts + offset).minimum(last).clamp(min=0)) for offset in (-1, 0, 1, 2)
        )
        joined = torch.cat([first, (second - before) / 2, second, (after - first) / 2], 2)
        return Padded(joined, self.output_lengths(features.lengths))


class DeltasConfig(Config):
    """Granite Speech's, which has no weights: T/2."""

    kind: Literal["deltas"] = "deltas"

    def build(self, bins: int) -> DeltasSubsampler:
        return DeltasSubsampler(bins)


class _StagesConfig(Config):
    def stages(self) -> list[Stage]:
        return []

    def build(self, bins: int) -> Subsampler:
        return Subsampler(self.stages(), bins)


class ConvConfig(_StagesConfig):
    """3x3 convolutions of stride 2, one for each entry of `channels`: T/4 with two."""

    kind: Literal["conv2d"] = "conv2d"
    channels: tuple[PositiveInt, ...] = (256, 256)
    last_stride: Literal[2, 3] = 2  # with 3 the last of them is 5x5, as in ESPnet's conv2d6
    extra: NonNegativeInt = 0  # further 3x3 convolutions of stride 1, which help a small encoder

    def stages(self) -> list[Stage]:
        inputs = (1, *self.channels)
        strides = [2] * (len(self.channels) - 1) + [self.last_stride]
        convs = [
            nn.Conv2d(a, b, 2 * n - 1, n) for a, b, n in zip(inputs, self.channels, strides, strict=False)
        ]
        convs += [nn.Conv2d(inputs[-1], inputs[-1], 3, padding=1) for _ in range(self.extra)]
        return [Stage(conv, "relu") for conv in convs]


class DepthwiseConfig(_StagesConfig):
    """FastConformer's: all convolutions but the first are depthwise-separable."""

    kind: Literal["depthwise"] = "depthwise"
    width: PositiveInt = 256
    factor: Literal[4, 8] = 4
    causal: bool = False  # as in NVIDIA's streaming models: no frame reads ahead

    def stages(self) -> list[Stage]:
        margin = 0 if self.causal else 1
        stages = [Stage(nn.Conv2d(1, self.width, 3, 2, margin), "relu", causal=self.causal)]
        for _ in range(self.factor // 4):
            depthwise = nn.Conv2d(self.width, self.width, 3, 2, margin, groups=self.width)
            stages.append(Stage(depthwise, "none", causal=self.causal))
            stages.append(Stage(nn.Conv2d(self.width, self.width, 1), "relu"))
        return stages


class VggConfig(_StagesConfig):
    """Two 3x3 convolutions and a 2x2 max pool for each entry of `channels`: T/4 with two."""

    kind: Literal["vgg"] = "vgg"
    channels: tuple[PositiveInt, ...] = (64, 128)
    batch_norm: bool = True  # without it, as in ESPnet: biases and ReLU

    def stages(self) -> list[Stage]:
        stages = []
        for before, after in zip((1, *self.channels), self.channels, strict=False):
            stages += [self._stage(before, after, 1), self._stage(after, after, 2)]
        return stages

    def _stage(self, inputs: int, outputs: int, pool: Literal[1, 2]) -> Stage:
        conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=not self.batch_norm)
        return Stage(conv, "norm_clip" if self.batch_norm else "relu", pool)


class Ds2Config(_StagesConfig):
    """Deep Speech 2's two large convolutions: T/2."""

    kind: Literal["ds2"] = "ds2"
    channels: tuple[PositiveInt, PositiveInt] = (32, 32)

    def stages(self) -> list[Stage]:
        first, second = self.channels
        return [
            Stage(nn.Conv2d(1, first, (11, 41), (2, 2), (5, 20), bias=False), "norm_clip"),
            Stage(nn.Conv2d(first, second, (11, 21), (1, 2), (5, 10), bias=False), "norm_clip"),
        ]


class NoSubsamplerConfig(_StagesConfig):
    kind: Literal["none"] = "none"


SubsamplerConfig = (
    ConvConfig | DepthwiseConfig | VggConfig | Ds2Config | WhisperConfig | DeltasConfig | NoSubsamplerConfig
)
