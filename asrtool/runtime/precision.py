"""Running a trained model in fewer bits. The model's own code knows nothing of this."""

import logging
import math
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.runtime.accelerate import accelerate
from asrtool.runtime.device import choose_dtype, has_native_bf16, has_native_int8

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "fp32", "bf16", "int8")
# Below this many weights the products are too small for bf16 to repay compiling its kernels on a CPU.
SMALL_MODEL = 5_000_000
# Only an encoder this large has been found to lose nothing in int8.
LARGE_ENCODER = 300_000_000
ROWS_AT_ONCE = 512  # the temporaries stay in the processor's cache, and there are few shapes to compile
LEVELS = 127
MIXED_CHANNELS = 64


@cache
def _hadamard(size: int) -> Tensor:
    """[size, size] of +1 and -1, whose square is `size` times the identity. `size` is a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1], [1, -1]]), _hadamard(size // 2))


class Int8Linear(nn.Module):
    """Each output's weights have a scale, and so has each frame, which therefore ignores its batch.

    A few huge channels would leave the others only a few levels. So inputs and weights are both rotated
    first, which spreads those channels out and leaves the product as it was.
    """

    weight: Tensor  # [out, in]
    rotation: Tensor

    def __init__(self, linear: nn.Linear, dtype: torch.dtype = torch.float32) -> None:
        """`dtype` is that of the inputs. The weights are rotated in it too."""
        super().__init__()
        self.register_buffer("rotation", _hadamard(math.gcd(linear.in_features, MIXED_CHANNELS)).to(dtype))
        # numpy asks for huge pages, which saves most page faults.
        self.register_buffer("weight", torch.from_numpy(np.empty(linear.weight.shape, np.int8)))
        blocks = zip(linear.weight.detach().split(ROWS_AT_ONCE), self.weight.split(ROWS_AT_ONCE), strict=True)
        steps = [self._to_int8(block.to(dtype), out) for block, out in blocks]
        self.step = (torch.cat(steps)[:, 0] / len(self.rotation)).to(dtype)
        self.bias = torch.zeros_like(self.step)
        if linear.bias is not None:
            self.bias.copy_(linear.bias.detach())

    def _to_int8(self, rows: Tensor, out: Tensor) -> Tensor:
        """Write rows [N, D] to `out` as whole numbers. Gives what each row's are worth, [N, 1]."""
        rows = (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape).float()
        step = torch.maximum(rows.amax(1), -rows.amin(1)).clamp_(min=1e-20).div_(LEVELS)[:, None]
        out.copy_(rows.mul_(step.reciprocal()).round_())
        return step

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        result = rows.new_empty(len(rows), len(self.weight))
        for block, out in zip(rows.split(ROWS_AT_ONCE), result.split(ROWS_AT_ONCE), strict=True):
            numbers = torch.empty(block.shape, dtype=torch.int8)
            step = self._to_int8(block, numbers)
            out.copy_(torch._int_mm(numbers, self.weight.T)).mul_(step.to(x.dtype))
            torch.addcmul(self.bias, out, self.step, out=out)
        return result.unflatten(0, x.shape[:-1])


def quantize(module: nn.Module, dtype: torch.dtype) -> None:
    """Replace the linear layers inside `module`, one at a time so that each frees its old weights."""
    for name in [name for name, _ in module.named_children()]:
        child = module.get_submodule(name)
        if type(child) is nn.Linear:
            setattr(module, name, Int8Linear(child, dtype))
        else:
            quantize(child, dtype)


def _float_precision(model: Model, device: torch.device) -> str:
    return "bf16" if has_native_bf16(device) and _count_weights(model) >= SMALL_MODEL else "fp32"


def choose_precision(model: Model, device: torch.device) -> str:
    """The fastest that costs no real accuracy."""
    if has_native_int8(device) and _count_weights(model.encoder) >= LARGE_ENCODER:
        return "int8"
    return _float_precision(model, device)


def set_precision(model: Model, precision: str, device: torch.device) -> None:
    """Move a plain model from the CPU to `device` and `precision`, for good, and make it fast there."""
    if precision not in PRECISIONS:
        raise UserError(f"unknown precision '{precision}'; use one of {', '.join(PRECISIONS)}")
    if precision == "auto":
        precision = choose_precision(model, device)
    if precision == "int8":
        if device.type != "cpu":
            raise UserError("precision int8 is for CPUs; use auto, or add --device cpu")
        if not has_native_int8(device):
            log.warning("this CPU lacks AVX-512 VNNI, so int8 is far slower than --precision auto")
        dtype = choose_dtype(_float_precision(model, device), device)
        quantize(model.encoder, dtype)
    else:
        dtype = choose_dtype(precision, device)
    for part in model.children():
        part.to(device, torch.float32 if part is model.normalizer else dtype)
    accelerate(model)


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.state_dict().values())
