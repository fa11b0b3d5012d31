"""Choosing the device and the precision."""

import logging
import os
import re

import torch

from asrtool.errors import UserError

log = logging.getLogger(__name__)

# Values of ONEDNN_MAX_CPU_ISA that take these instructions away from torch.
WITHOUT_AVX2 = ("SSE41", "AVX")
WITHOUT_VNNI = (*WITHOUT_AVX2, "AVX2", "AVX512_CORE")
WITHOUT_AVX512_VNNI = (*WITHOUT_VNNI, "AVX2_VNNI", "AVX2_VNNI_2")
WITHOUT_BF16 = (*WITHOUT_AVX512_VNNI, "AVX512_CORE_VNNI")
# Of audio in a batch. The largest Whisper's search takes half a GiB for 30 s.
SECONDS_A_GIBIBYTE, LARGE_GPU_SECONDS = 30, 2400


def choose_device(name: str) -> torch.device:
    """`auto` is the GPU if one works. A GPU that is asked for and cannot be used is an error."""
    if name == "auto":
        if fault := _gpu_fault(0):
            log.warning("using the CPU: %s", fault)
        return torch.device("cuda" if torch.cuda.is_available() and not fault else "cpu")
    kind, colon, index = name.partition(":")
    if name != "cpu" and (kind != "cuda" or (colon and not index.isdecimal())):
        raise UserError(f"unknown device '{name}'; use auto, cpu, cuda or cuda:N")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"device {name} was asked for, but torch {torch.__version__} sees "
            f"{torch.cuda.device_count()} GPUs; "
            "check the driver and CUDA_VISIBLE_DEVICES, or use the CPU"
        )
    if kind == "cuda" and (fault := _gpu_fault(int(index or 0))):
        raise UserError(f"device {name} cannot be used: {fault}")
    return torch.device(name)


def _gpu_fault(index: int) -> str | None:
    """Why this build of torch cannot run on a GPU that the machine has."""
    if not torch.cuda.device_count() or torch.version.hip:
        return None
    build = f"torch {torch.__version__}, which is built for CUDA {torch.version.cuda}"
    remedy = "install torch's cu126 wheel (CUDA 12.6), as pytorch.org/get-started shows"
    if not torch.cuda.is_available():
        return f"the NVIDIA driver is too old, or not working, for {build}; update the driver, or {remedy}"
    major, minor = torch.cuda.get_device_capability(index)
    oldest = min(map(int, re.findall(r"\d+", " ".join(torch.cuda.get_arch_list()))), default=0)
    if 10 * major + minor < oldest:
        return f"this GPU, of compute capability {major}.{minor}, is too old for {build}; {remedy}"
    return None


def count_gpus(name: str) -> int:
    """How many GPUs processes may spread over when they are asked for this device."""
    device = choose_device(name)
    return torch.cuda.device_count() if device.type == "cuda" and device.index is None else 0


def least_batch_seconds(device: torch.device) -> float:
    """How much audio keeps a device busy in decoding. A search's step takes a GPU no longer for more."""
    if device.type != "cuda":
        return 0
    gibibytes = round(torch.cuda.get_device_properties(device).total_memory / 2**30)
    return min(SECONDS_A_GIBIBYTE * gibibytes, LARGE_GPU_SECONDS)


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() and _newest_set() not in WITHOUT_BF16


def int8_instructions() -> str:
    """The best that oneDNN may multiply bytes with: avx512_vnni, avx_vnni, avx2, arm or none."""
    if not torch.backends.mkldnn.is_available():  # as on macOS
        return "none"
    has, newest = torch.cpu.get_capabilities(), _newest_set()
    allowed = {
        "avx512_vnni": newest not in WITHOUT_AVX512_VNNI,
        "avx_vnni": newest not in WITHOUT_VNNI,
        "avx2": newest not in WITHOUT_AVX2,
    }
    other = "arm" if has.get("neon") else "none"
    return next((name for name in allowed if has.get(name) and allowed[name]), other)


def describe_processor() -> str:
    """All that decides which kernels oneDNN chooses."""
    has = sorted(name for name, value in torch.cpu.get_capabilities().items() if value is True)
    return " ".join([_newest_set(), *has])


def _newest_set() -> str:
    return os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        precision = "bf16" if has_native_bf16(device) else "fp32"
    if precision not in ("fp32", "bf16"):
        raise UserError(f"unknown precision '{precision}'; use auto, fp32 or bf16")
    return torch.bfloat16 if precision == "bf16" else torch.float32
