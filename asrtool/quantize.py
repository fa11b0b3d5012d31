"""Running a trained model in fewer bits. The model's own code knows nothing of this."""

import logging
import math

import torch
from torch import Tensor, nn

from asrtool.errors import UserError
from asrtool.hardware import choose_dtype
from asrtool.models.model import Model

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "fp32", "bf16", "int8")
# Below this many weights the products are too small for bf16 to repay compiling its kernels on a CPU.
SMALL_MODEL = 5_000_000
# Only an encoder this large has been found to lose nothing in int8.
LARGE_ENCODER = 300_000_000
ROWS_AT_ONCE = 256  # the temporaries stay in the processor's cache, and there are few shapes to compile
LEVELS = 127
MIXED_CHANNELS = 64


def _hadamard(size: int) -> Tensor:
    """[size, size] of +1 and -1, whose square is `size` times the identity. `size` is a power of two."""
    return (
        torch.kron(torch.tensor([[1.0, 1], [1, -1]]), _hadamard(size // 2)) if size > 1 else torch.ones(1, 1)
    )


class Int8Linear(nn.Module):
    """Each output's weights have a scale, and so has each frame, which therefore ignores its batch.

    A few huge channels would leave the others only a few levels. So inputs and weights are both rotated
    first, which spreads those channels out and leaves the product as it was.
    """

    weight: Tensor  # [out, in]
    rotation: Tensor

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.register_buffer("rotation", _hadamard(math.gcd(linear.in_features, MIXED_CHANNELS)))
        weight, steps = zip(*map(self._to_int8, linear.weight.detach().split(ROWS_AT_ONCE)), strict=True)
        self.register_buffer("weight", torch.cat(weight))
        # Not buffers, so that they stay in fp32 when the rest of the model turns to bf16.
        self.step = torch.cat(steps)[:, 0] / len(self.rotation)
        self.bias = torch.zeros(len(self.step)) if linear.bias is None else linear.bias.detach().clone()

    def _to_int8(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """[N, D] -> whole numbers [N, D], and what each row's are worth, [N, 1]."""
        rows = (rows.reshape(-1, len(self.rotation)) @ self.rotation).view(rows.shape)
        step = rows.abs().amax(1, keepdim=True).float().clamp_(min=1e-20).div_(LEVELS)
        return (rows / step).round_().to(torch.int8), step

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        result = rows.new_empty(len(rows), len(self.weight))
        for block, out in zip(rows.split(ROWS_AT_ONCE), result.split(ROWS_AT_ONCE), strict=True):
            numbers, step = self._to_int8(block)
            sums = torch._int_mm(numbers, self.weight.T).float().mul_(step)
            out.copy_(torch.addcmul(self.bias, sums, self.step, out=sums))
        return result.unflatten(0, x.shape[:-1])


def quantize(module: nn.Module) -> None:
    """Replace the linear layers inside `module`, one at a time so that each frees its old weights."""
    for name in [name for name, _ in module.named_children()]:
        child = getattr(module, name)
        if isinstance(child, nn.Linear):
            setattr(module, name, Int8Linear(child))
        else:
            quantize(child)


def has_native_int8(device: torch.device) -> bool:
    """Without AVX-512 VNNI, torch multiplies integers in a plain loop."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported()


def choose_precision(model: Model, device: torch.device) -> str:
    """The fastest that costs no real accuracy."""
    if _count_weights(model) < SMALL_MODEL:
        return "fp32"
    if has_native_int8(device) and _count_weights(model.encoder) >= LARGE_ENCODER:
        return "int8"
    return "bf16" if choose_dtype("auto", device) == torch.bfloat16 else "fp32"


def set_precision(model: Model, precision: str, device: torch.device) -> None:
    """Move a model from fp32 on the CPU to `device` and `precision`, for good."""
    if precision not in PRECISIONS:
        raise UserError(f"unknown precision '{precision}'; use one of {', '.join(PRECISIONS)}")
    if precision == "auto":
        precision = choose_precision(model, device)
    if precision == "int8":
        if device.type != "cpu":
            raise UserError("precision int8 is for CPUs; use auto, or add --device cpu")
        if not has_native_int8(device):
            log.warning("this CPU lacks AVX-512 VNNI, so int8 is far slower than --precision auto")
        quantize(model.encoder)
        precision = "fp32" if _count_weights(model) < SMALL_MODEL else "auto"
    dtype = choose_dtype(precision, device)
    for part in model.children():
        part.to(device, torch.float32 if part is model.normalizer else dtype)


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.state_dict().values())
