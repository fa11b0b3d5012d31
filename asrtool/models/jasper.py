"""Jasper: blocks of 1-D convolutions, each with a residual from the prologue and from every earlier block."""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.models.encoder import Encoder
from asrtool.models.layers import Blocks, DropoutRate, Kernel, MaskedBatchNorm, TimeConv
from asrtool.tensors import Padded


class JasperConfig(Config):
    """The defaults are Jasper 5x3. 10x5 is `repeats: 2, units: 5`."""

    kind: Literal["jasper"] = "jasper"
    repeats: PositiveInt = 1  # of each block
    units: PositiveInt = 3  # in a block
    kernels: tuple[Kernel, ...] = (11, 13, 17, 21, 25)
    channels: tuple[PositiveInt, ...] = (256, 384, 512, 640, 768)
    prologue_kernel: Kernel = 11
    prologue_channels: PositiveInt = 256
    epilogue_kernel: Kernel = 29
    epilogue_channels: tuple[PositiveInt, PositiveInt] = (896, 1024)
    dropout: DropoutRate = 0.2

    @model_validator(mode="after")
    def _one_kernel_a_block(self) -> Self:
        if len(self.kernels) != len(self.channels):
            raise ValueError("kernels and channels must have one entry each for every block")
        return self

    def build(self, input_dim: int) -> Encoder:
        return JasperEncoder(self, input_dim)


class NormedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int, stride: int = 1, dilation: int = 1) -> None:
        super().__init__()
        self.conv = TimeConv(inputs, outputs, kernel, stride, dilation=dilation, bias=False)
        self.norm = MaskedBatchNorm(outputs)

    def forward(self, x: Padded) -> Padded:
        (stride,) = self.conv.stride
        lengths = (x.lengths + stride - 1) // stride
        return Padded(self.norm(Padded(self.conv(x.values, x.mask()), lengths)), lengths)


class JasperBlock(nn.Module):
    """Units of convolution, batch norm, ReLU and dropout. Residuals join before the last ReLU."""

    def __init__(self, units: list[NormedConv], residuals: list[NormedConv], dropout: float) -> None:
        super().__init__()
        self.units, self.residuals = nn.ModuleList(units), nn.ModuleList(residuals)
        self.dropout = nn.Dropout(dropout)

    def forward(self, lengths: Tensor, *earlier: Tensor) -> Padded:
        x = Padded(earlier[-1], lengths)
        for unit in self.units:
            values, lengths = unit(x)
            if unit is self.units[-1]:
                for residual, source in zip(self.residuals, earlier, strict=False):
                    values = values + residual(Padded(source, lengths)).values
            x = Padded(self.dropout(values.relu()), lengths)
        return x


class JasperEncoder(Encoder):
    def __init__(self, config: JasperConfig, input_dim: int) -> None:
        super().__init__(config.epilogue_channels[1], stride=2)
        prologue = NormedConv(input_dim, config.prologue_channels, config.prologue_kernel, stride=2)
        self.prologue = JasperBlock([prologue], [], config.dropout)
        widths, blocks = [config.prologue_channels], []
        for kernel, width in zip(config.kernels, config.channels, strict=True):
            for _ in range(config.repeats):
                inputs = [widths[-1], *[width] * (config.units - 1)]
                units = [NormedConv(source, width, kernel) for source in inputs]
                residuals = [NormedConv(source, width, 1) for source in widths]
                blocks.append(JasperBlock(units, residuals, config.dropout))
                widths.append(width)
        wide = NormedConv(widths[-1], config.epilogue_channels[0], config.epilogue_kernel, dilation=2)
        blocks.append(JasperBlock([wide, NormedConv(*config.epilogue_channels, 1)], [], config.dropout))
        self.blocks = Blocks(blocks)
        margins = config.repeats * config.units * sum(kernel // 2 for kernel in config.kernels)
        self.context = config.prologue_kernel // 2 + self.stride * (margins + config.epilogue_kernel - 1)

    def forward(self, frames: Padded) -> Padded:
        x = self.prologue(frames.lengths, frames.values)
        earlier = []
        for block in self.blocks:
            earlier.append(x.values)
            x = self.blocks.run(block, x.lengths, *earlier)
        return x
