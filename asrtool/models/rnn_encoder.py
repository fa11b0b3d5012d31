"""The recurrent encoder of Listen, Attend and Spell, Deep Speech 2 and the RNN Transducer."""

from functools import partial
from math import prod
from typing import Literal, Self, cast

import torch
from pydantic import PositiveInt, model_validator
from torch import Tensor, nn

from asrtool.config import Config
from asrtool.models.encoder import Encoder
from asrtool.models.layers import Blocks, DropoutRate, MaskedBatchNorm
from asrtool.tensors import Padded, reorder

CELLS = {"lstm": nn.LSTM, "gru": nn.GRU, "plain": nn.RNN}


class RnnEncoderConfig(Config):
    kind: Literal["rnn"] = "rnn"
    cell: Literal["lstm", "gru", "plain"] = "lstm"
    layers: PositiveInt = 3
    dim: PositiveInt = 512  # of each direction
    bidirectional: bool = True
    projection: PositiveInt | None = None  # a linear layer of this width, and tanh, after each layer
    last_tanh: bool = True  # false leaves it off the last layer
    project_last_only: bool = False
    strides: tuple[PositiveInt, ...] = ()  # layer i keeps one frame in strides[i]
    batch_norm: bool = False  # Deep Speech 2's: with ReLU before each layer; a layer norm ends the stack
    dropout: DropoutRate = 0.1

    @model_validator(mode="after")
    def _strides_fit(self) -> Self:
        if len(self.strides) > self.layers:
            raise ValueError("strides has more entries than there are layers")
        return self

    def build(self, input_dim: int) -> Encoder:
        return RnnEncoder(self, input_dim)


def _reversed(x: Tensor, lengths: Tensor) -> Tensor:
    """[B, T, D] with each utterance's real frames in reverse, and its padding still at the end."""
    source = lengths[:, None] - 1 - torch.arange(x.size(1), device=lengths.device)
    source = source.where(source >= 0, source + x.size(1))  # ONNX's exporter has no remainder by a length
    return reorder(x, source.to(x.device, non_blocking=True))


class RnnLayer(nn.Module):
    def __init__(self, config: RnnEncoderConfig, index: int, input_dim: int) -> None:
        super().__init__()
        self.stride = config.strides[index] if index < len(config.strides) else 1
        self.norm = MaskedBatchNorm(input_dim) if config.batch_norm else None
        # A network for each direction, not one over packed sequences, which has no fused kernel on a CPU.
        network = partial(CELLS[config.cell], input_dim, config.dim, batch_first=True)
        self.forwards, self.backwards = network(), network() if config.bidirectional else None
        self.dim, last = config.dim * (1 + config.bidirectional), index == config.layers - 1
        self.projection = nn.Sequential()
        if config.projection and (last or not config.project_last_only):
            self.projection.append(nn.Linear(self.dim, config.projection))
            self.projection.append(nn.Tanh() if config.last_tanh or not last else nn.Identity())
            self.dim = config.projection
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, frames: Padded) -> Padded:
        x, lengths = self._input(frames), frames.lengths
        y = self.run(self.forwards, x)
        if self.backwards is not None:
            y = torch.cat([y, _reversed(self.run(self.backwards, _reversed(x, lengths)), lengths)], -1)
        return self._output(y, lengths)

    def start(self) -> Tensor:
        """[1, parts, dim]: the output, and an LSTM's cell."""
        parts = 2 if isinstance(self.forwards, nn.LSTM) else 1
        return next(self.forwards.parameters()).new_zeros(1, parts, self.forwards.hidden_size)

    def step(self, chunk: Padded, state: Tensor) -> tuple[Padded, Tensor]:
        parts = state.transpose(0, 1).contiguous().split(1)
        y, after = self.forwards(self._input(chunk), parts if len(parts) > 1 else parts[0])
        return self._output(y, chunk.lengths), (torch.cat(after) if len(parts) > 1 else after).transpose(0, 1)

    def _input(self, frames: Padded) -> Tensor:
        return frames.values if self.norm is None else self.norm(frames).relu()

    def _output(self, y: Tensor, lengths: Tensor) -> Padded:
        y = self.dropout(self.projection(y[:, :: self.stride]))
        return Padded(y, (lengths + self.stride - 1) // self.stride)

    def run(self, network: nn.RNNBase, x: Tensor) -> Tensor:
        # Autocast may run cuDNN in fp16 whatever type was asked for, and nothing here scales the loss.
        with torch.autocast("cuda", enabled=False):
            return network(x.to(next(network.parameters()).dtype))[0]


class RnnEncoder(Encoder):
    capturable = False  # cuDNN launches its kernels itself

    def __init__(self, config: RnnEncoderConfig, input_dim: int) -> None:
        layers: list[RnnLayer] = []
        for index in range(config.layers):
            layers.append(RnnLayer(config, index, layers[-1].dim if layers else input_dim))
        super().__init__(layers[-1].dim, prod(config.strides))
        self.layers, self.streams = Blocks(layers), not config.bidirectional
        self.norm = nn.LayerNorm(self.dim) if config.batch_norm else nn.Identity()

    def forward(self, frames: Padded) -> Padded:
        x, lengths = self.layers(Padded(frames.zero_padding(), frames.lengths))
        return Padded(self.norm(x), lengths)

    def start(self) -> list[Tensor]:
        return [cast(RnnLayer, layer).start() for layer in self.layers]

    def step(self, chunk: Padded, state: list[Tensor]) -> tuple[Padded, list[Tensor]]:
        chunk, after = Padded(chunk.zero_padding(), chunk.lengths), []
        for layer, before in zip(self.layers, state, strict=True):
            chunk, own = cast(RnnLayer, layer).step(chunk, before)
            after.append(own)
        return Padded(self.norm(chunk.values), chunk.lengths), after
