"""Layers in 8-bit integers. No one kernel of torch is fast on every processor, so there are three.

N counts frames, I inputs and O outputs.
"""

import math
import timeit
from abc import abstractmethod
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrtool.runtime.device import int8_instructions
from asrtool.runtime.packed_weights import can_view_packed, packed_bytes, view_packed

LEVELS = 127
ROWS_AT_ONCE = 512  # the temporaries stay in the processor's cache, and there are few shapes to compile
ROUNDER = 1.5 * 2**23  # adding it rounds an fp32 number, and leaves the whole number in its lowest bits
NO_ZERO_POINTS = torch.zeros(1, dtype=torch.long)

Quantized = dict[str, Tensor]  # all that a layer needs, in the form that its kernel reads
Geometry = tuple[list[int], list[int], list[int], int]  # a convolution's stride, padding, dilation and groups
POINTWISE: Geometry = [1, 1], [0, 0], [1, 1], 1


@cache
def hadamard(size: int) -> Tensor:
    """[size, size] of +1 and -1, whose square is `size` times the identity. `size` is a power of two."""
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1], [1, -1]]), hadamard(size // 2))


def _rotate(rows: Tensor, rotation: Tensor) -> Tensor:
    return (rows.reshape(-1, len(rotation)) @ rotation).view(rows.shape).float()


def _peaks(rows: Tensor) -> Tensor:
    """[N, I] -> [N, 1]"""
    return torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True)).clamp_(min=1e-20)


class Int8Linear(nn.Module):
    """Each output's weights have a scale, and so has each frame, which therefore ignores its batch.

    A few huge channels would leave the others only a few levels. So inputs and weights are both rotated
    first, which spreads those channels out and leaves the product as it was.
    """

    zero = 0  # the byte that stands for an input of 0
    mixed_channels = 64  # by one rotation
    suits_few_rows = False  # whether it is fast on a short utterance alone, and on a decoder's step

    def __init__(self, quantized: Quantized) -> None:
        super().__init__()
        self.quantized, self.step, self.bias = quantized, quantized["step"], quantized["bias"]
        self.out_features, self.in_features = quantized["shape"].tolist()
        self.rotation = self.rotation_for(self.in_features, self.bias.dtype)
        self.rounder = torch.full((self.in_features,), ROUNDER + self.zero)

    @classmethod
    def quantize(cls, weight: Tensor, bias: Tensor | None, dtype: torch.dtype = torch.float32) -> Quantized:
        """weight [O, I]. `dtype` is that of the layer's inputs and outputs."""
        rotation, peaks = cls.rotation_for(weight.size(1), dtype), []
        whole = torch.from_numpy(np.empty(weight.shape, np.int8))  # numpy's huge pages save most page faults
        for block, out in zip(weight.detach().split(ROWS_AT_ONCE), whole.split(ROWS_AT_ONCE), strict=True):
            rows = _rotate(block.to(dtype), rotation)
            peaks.append(cls.weight_peaks(rows))
            out.copy_(rows.mul_(LEVELS / peaks[-1]).round_())
        step = torch.cat(peaks)[:, 0] / (LEVELS**2 * len(rotation))
        bias = torch.zeros(len(weight), dtype=dtype) if bias is None else bias.detach().to(dtype, copy=True)
        return {"shape": torch.tensor(weight.shape), "bias": bias, **cls.pack(whole, step)}

    @classmethod
    def rotation_for(cls, inputs: int, dtype: torch.dtype) -> Tensor:
        return hadamard(math.gcd(inputs, cls.mixed_channels)).to(dtype)

    @staticmethod
    def weight_peaks(rows: Tensor) -> Tensor:
        """[O, 1]: the weight that the highest level stands for."""
        return _peaks(rows)

    @classmethod
    @abstractmethod
    def pack(cls, whole: Tensor, step: Tensor) -> Quantized:
        """whole [O, I]; step [O] is what a product's unit is worth, for a frame whose peak is 1."""

    @abstractmethod
    def multiply(self, rows: Tensor) -> Tensor:
        """[N, I] -> [N, O]"""

    def to_bytes(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """rows [N, I] as whole numbers, and their peaks [N, 1]."""
        rows = _rotate(rows, self.rotation)
        peaks = _peaks(rows)
        torch.addcdiv(self.rounder, rows, peaks, value=LEVELS, out=rows)
        return rows.view(torch.int32).to(torch.uint8 if self.zero else torch.int8), peaks

    def forward(self, x: Tensor) -> Tensor:
        return self.multiply(x.detach().reshape(-1, self.in_features)).view(*x.shape[:-1], self.out_features)


class VnniLinear(Int8Linear):
    """For AVX-512 VNNI. Anywhere else this product is a plain loop."""

    @classmethod
    def pack(cls, whole: Tensor, step: Tensor) -> Quantized:
        return {"whole": whole, "step": step}

    def multiply(self, rows: Tensor) -> Tensor:
        result, step = rows.new_empty(len(rows), self.out_features), self.step.to(rows.dtype)
        for block, out in zip(rows.split(ROWS_AT_ONCE), result.split(ROWS_AT_ONCE), strict=True):
            numbers, peaks = self.to_bytes(block)
            out.copy_(torch._int_mm(numbers, self.quantized["whole"].T)).mul_(peaks.to(rows.dtype))
            torch.addcmul(self.bias, out, step, out=out)
        return result


class _OneDnnLinear(Int8Linear):
    """The weights are packed once, into the order in which oneDNN's kernel reads them."""

    zero = 128
    mixed_channels = 16  # in fp32, 64 would take a tenth of the product's time

    def __init__(self, quantized: Quantized) -> None:
        super().__init__(quantized)
        self.packed, self.offset = view_packed(quantized), quantized["offset"]

    @classmethod
    def pack(cls, whole: Tensor, step: Tensor) -> Quantized:
        offset = whole.sum(1, dtype=torch.int32) * step * -cls.zero
        return {"step": step, "offset": offset, **packed_bytes(cls.prepack(whole))}

    @staticmethod
    @abstractmethod
    def prepack(whole: Tensor) -> Tensor: ...

    @abstractmethod
    def product(self, numbers: Tensor) -> Tensor:
        """[N, I] of bytes -> [N, O] in fp32, times `step` and plus `offset`."""

    def multiply(self, rows: Tensor) -> Tensor:
        if len(rows) > ROWS_AT_ONCE:
            numbers, peaks = map(torch.cat, zip(*map(self.to_bytes, rows.split(ROWS_AT_ONCE)), strict=True))
        elif len(rows):
            numbers, peaks = self.to_bytes(rows)
        else:
            return rows.new_empty(0, self.out_features)
        result = self.product(numbers)
        return torch.addcmul(self.bias, result, peaks, out=result).to(rows.dtype)


class Avx2Linear(_OneDnnLinear):
    """For x86 without VNNI, as a 1x1 convolution. There oneDNN's matrix product repacks at every call."""

    suits_few_rows = True

    @staticmethod
    def weight_peaks(rows: Tensor) -> Tensor:
        # AVX2 adds two neighbours' products in 16 bits, which hold 255 times a sum of at most 128.
        left, right = F.pad(rows, (0, rows.size(1) % 2)).unflatten(1, (-1, 2)).unbind(2)
        return torch.maximum(_peaks(rows), _peaks(left + right))

    @staticmethod
    def prepack(whole: Tensor) -> Tensor:
        return _prepack_convolution(whole[..., None, None], POINTWISE, [1, whole.size(1), 1, ROWS_AT_ONCE])

    def product(self, numbers: Tensor) -> Tensor:
        image = numbers.view(1, 1, *numbers.shape).permute(0, 3, 1, 2)
        result = _convolve(image, self.packed, self.step, self.offset, POINTWISE)
        return result.permute(0, 2, 3, 1).view(len(numbers), -1)


class Avx2Conv(nn.Module):
    """A subsampler's convolution after a ReLU. Its input has no sign, and one scale for each utterance."""

    def __init__(self, conv: nn.Conv2d, quantized: Quantized) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = conv.kernel_size, conv.stride, conv.padding
        self.quantized, self.packed, self.geometry = quantized, view_packed(quantized), _geometry(conv)

    @staticmethod
    def quantize(conv: nn.Conv2d) -> Quantized:
        weight = conv.weight.detach().float()
        peaks = (
            Avx2Linear.weight_peaks(weight.permute(0, 2, 3, 1).flatten(0, 2)).view(len(weight), -1).amax(1)
        )
        whole = (weight * (LEVELS / peaks)[:, None, None, None]).round_().to(torch.int8).contiguous()
        bias = torch.zeros(len(weight)) if conv.bias is None else conv.bias.detach().float().clone()
        packed = _prepack_convolution(whole, _geometry(conv), [1, conv.in_channels, 512, 32])
        return {"step": peaks / LEVELS, "bias": bias, **packed_bytes(packed)}

    def forward(self, images: Tensor) -> Tensor:
        """[B, C, T, F] -> [B, C', T', F']"""
        results = []
        for image in images.detach().split(1):
            step = image.amax().clamp_(min=1e-20) / 255
            numbers = torch.add(torch.tensor(ROUNDER), image, alpha=1 / float(step)).view(torch.int32)
            weights = self.packed, self.quantized["step"] * step, self.quantized["bias"]
            results.append(_convolve(numbers.to(torch.uint8), *weights, self.geometry))
        return torch.cat(results) if len(results) > 1 else results[0]


def _geometry(conv: nn.Conv2d) -> Geometry:
    return list(conv.stride), list(map(int, conv.padding)), list(conv.dilation), conv.groups


def _prepack_convolution(whole: Tensor, geometry: Geometry, usual_shape: list[int]) -> Tensor:
    return torch.ops.onednn.qconv_prepack(whole, torch.ones(1), 1.0, 0, *geometry, usual_shape)


def _convolve(numbers: Tensor, packed: Tensor, step: Tensor, offset: Tensor, geometry: Geometry) -> Tensor:
    """Bytes in and fp32 out: each channel's sum, times its `step` and plus its `offset`."""
    return torch.ops.onednn.qconv_pointwise.default(
        numbers,
        1.0,
        0,
        packed,
        step,
        NO_ZERO_POINTS,
        offset,
        *geometry,
        1.0,
        0,
        torch.float32,
        "none",
        [],
        "",
    )


class DotProductLinear(_OneDnnLinear):
    """For other processors that have instructions for dot products of bytes: AVX-VNNI, and ARM's."""

    @staticmethod
    def prepack(whole: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_prepack(whole, [ROWS_AT_ONCE, whole.size(1)])

    def product(self, numbers: Tensor) -> Tensor:
        weights = self.packed, self.step, NO_ZERO_POINTS, self.offset
        return torch.ops.onednn.qlinear_pointwise.default(
            numbers, 1.0, 0, *weights, 1.0, 0, torch.float32, "none", [], ""
        )


def choose_kernel() -> type[Int8Linear] | None:
    """The layer for this processor, unless none is faster than fp32."""
    instructions = int8_instructions()
    if instructions == "avx512_vnni":
        return VnniLinear
    if not can_view_packed():
        return None
    if instructions == "arm":  # which of its many kinds oneDNN has a kernel for, only a trial shows
        return DotProductLinear if beats_fp32(DotProductLinear) else None
    return {"avx_vnni": DotProductLinear, "avx2": Avx2Linear}.get(instructions)


@cache
def beats_fp32(kernel: type[Int8Linear]) -> bool:
    """Whether it runs here, is right, and takes less time."""
    random = torch.Generator().manual_seed(0)
    weight, x = (torch.randn(rows, 1024, generator=random, dtype=torch.float32) for rows in (1024, 256))
    try:
        layer = kernel(kernel.quantize(weight, None))
        found, exact = layer(x), F.linear(x, weight)
    except RuntimeError:
        return False
    int8, fp32 = (
        min(timeit.repeat(run, number=1, repeat=3)) for run in (lambda: layer(x), lambda: F.linear(x, weight))
    )
    return int8 < fp32 and bool((found - exact).norm() < 0.03 * exact.norm())
