"""Running a trained model in fewer bits. The model's own code knows nothing of this."""

import logging

import torch
from torch import nn

from asrtool.config import PluginConfig
from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.runtime.accelerate import accelerate
from asrtool.runtime.device import choose_dtype, has_native_bf16
from asrtool.runtime.int8 import choose_kernel
from asrtool.runtime.quantization import Quantization, large_layers, put_layers, quantize_layers

log = logging.getLogger(__name__)

PRECISIONS = ("auto", "fp32", "bf16", "int8")
# Below this many weights the products are too small for bf16 to repay compiling its kernels on a CPU.
SMALL_MODEL = 5_000_000
# With so many weights in large linear layers, an encoder is in int8: in place of fp32, and in place of bf16.
MEDIUM_ENCODER, LARGE_ENCODER = 15_000_000, 300_000_000


def _float_precision(model: Model, device: torch.device) -> str:
    return "bf16" if has_native_bf16(device) and _count_weights(model) >= SMALL_MODEL else "fp32"


def choose_precision(model: Model, device: torch.device) -> str:
    """The fastest that costs no real accuracy."""
    floats = _float_precision(model, device)
    least = MEDIUM_ENCODER if floats == "fp32" else LARGE_ENCODER
    is_large = sum(large_layers(model.encoder).values()) >= least
    is_known = not isinstance(model.config.encoder, PluginConfig)  # a user's own may read its layers' weights
    return "int8" if device.type == "cpu" and is_large and is_known and choose_kernel() else floats


def check_precision(precision: str) -> None:
    if precision not in PRECISIONS:
        raise UserError(f"unknown precision '{precision}'; use one of {', '.join(PRECISIONS)}")


def choose_quantization(model: Model, precision: str, device: torch.device) -> Quantization | None:
    """How a plain model is to be put into int8, if it is."""
    check_precision(precision)
    if precision == "int8" and device.type != "cpu":
        raise UserError("precision int8 is for CPUs; use auto, or add --device cpu")
    is_wanted = (choose_precision(model, device) if precision == "auto" else precision) == "int8"
    kernel = choose_kernel() if is_wanted and large_layers(model.encoder) else None
    return Quantization(kernel, choose_dtype(_float_precision(model, device), device)) if kernel else None


def set_precision(model: Model, precision: str, device: torch.device) -> None:
    """Move a plain model from the CPU to `device` and `precision`, for good, and make it fast there."""
    if quantization := choose_quantization(model, precision, device):
        put_layers(model, quantization.kernel, quantize_layers(model, quantization))
        set_floats(model, device, quantization.dtype)
        return
    if precision == "int8":
        cause = (
            "the encoder has no large linear layers" if choose_kernel() else "torch has no fast kernel here"
        )
        log.warning("int8 would be slower, as %s; using floating point", cause)
    floats = precision if precision in ("fp32", "bf16") else _float_precision(model, device)
    set_floats(model, device, choose_dtype(floats, device))


def set_floats(model: Model, device: torch.device, dtype: torch.dtype) -> None:
    """The last step of `set_precision`, for whatever is not in int8."""
    for part in model.children():
        part.to(device, torch.float32 if part is model.normalizer else dtype)
    accelerate(model)


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.state_dict().values())
