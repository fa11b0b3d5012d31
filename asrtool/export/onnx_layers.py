"""Layers that stand for ONNX's own operators while a graph is traced. They cannot be run in torch."""

from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.onnx.ops import symbolic

from asrtool.models.rnn_encoder import RnnLayer
from asrtool.runtime.int8 import LEVELS, Avx2Linear, Int8Linear, Quantized

# ONNX's operator for each of torch's cells, with the places of torch's gates in its order.
CELLS = {"LSTM": ("LSTM", [0, 3, 1, 2]), "GRU": ("GRU", [1, 0, 2]), "RNN_TANH": ("RNN", [0])}


class OnnxRnn(nn.Module):
    """One layer in one direction. `torch.export` would unroll it, at one length."""

    def __init__(self, rnn: nn.RNNBase) -> None:
        super().__init__()
        (self.operator, order), self.dim = CELLS[rnn.mode], rnn.hidden_size
        inputs, recurrent, *biases = (
            weight.unflatten(0, (-1, self.dim))[order].flatten(0, 1)[None] for weight in rnn.parameters()
        )
        self.weights = nn.ParameterList([inputs, recurrent, torch.cat(biases, 1)])

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        """[B, T, D] -> [B, T, dim]"""
        settings: dict[str, Any] = {"hidden_size": self.dim}
        if self.operator == "GRU":
            settings["linear_before_reset"] = 1
        shape = (x.size(1), 1, x.size(0), self.dim)
        y = symbolic(self.operator, (x.transpose(0, 1), *self.weights), settings, dtype=x.dtype, shape=shape)
        return y[:, 0].transpose(0, 1), None


class OnnxInt8Linear(Int8Linear):
    """The same numbers as in `--precision int8`. ONNX Runtime's own quantiser has one scale for a batch."""

    zero, mixed_channels = Avx2Linear.zero, Avx2Linear.mixed_channels
    weight_peaks = staticmethod(Avx2Linear.weight_peaks)  # the file may be run on any processor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(self.quantize(linear.weight, linear.bias))
        self.whole = self.quantized["whole"]
        self.unit, self.zero_point = torch.tensor(1 / LEVELS), torch.tensor(self.zero, dtype=torch.uint8)

    @classmethod
    def pack(cls, whole: Tensor, step: Tensor) -> Quantized:
        return {"whole": whole.T.contiguous(), "step": step}

    def multiply(self, rows: Tensor) -> Tensor:
        rows = (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)
        peaks = rows.abs().amax(-1, keepdim=True).clamp(min=1e-20)
        inputs = rows / peaks, self.unit, self.zero_point
        numbers = symbolic("QuantizeLinear", inputs, dtype=torch.uint8, shape=rows.shape)
        inputs, shape = (numbers, self.whole, self.zero_point), (*rows.shape[:-1], self.out_features)
        product = symbolic("MatMulInteger", inputs, dtype=torch.int32, shape=shape)
        return product.float() * self.step * peaks + self.bias

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x)  # it takes any leading axes, which saves the graph two reshapes


def replace_linears(encoder: nn.Module) -> None:
    for name in [name for name, layer in encoder.named_modules() if type(layer) is nn.Linear]:
        encoder.set_submodule(name, OnnxInt8Linear(cast(nn.Linear, encoder.get_submodule(name))))


def replace_rnns(model: nn.Module) -> None:
    for layer in list(model.modules()):
        if isinstance(layer, RnnLayer):
            for name, child in layer.named_children():
                if isinstance(child, nn.RNNBase):
                    setattr(layer, name, OnnxRnn(child))
