"""The int8 kernels. Each runs on any x86 processor, if slowly."""

import time

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from asrtool.runtime.int8 import Avx2Conv, Avx2Linear, DotProductLinear, VnniLinear, beats_fp32

pytestmark = [
    pytest.mark.usefixtures("no_grad"),
    pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN"),
]


class DotProductAnywhere(DotProductLinear):
    """Without dot-product instructions, full weights would overflow."""

    weight_peaks = staticmethod(Avx2Linear.weight_peaks)


@pytest.fixture(params=[Avx2Linear, VnniLinear, DotProductAnywhere])
def kernel(request):
    torch.manual_seed(0)
    return request.param


def in_int8(kernel, linear, dtype=torch.float32):
    return kernel(kernel.quantize(linear.weight, linear.bias, dtype))


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@pytest.mark.parametrize(("width", "bias"), [(128, True), (24, False), (7, True)])
def test_a_layer_is_close_to_its_original_on_every_frame(kernel, width, bias):
    linear, x = nn.Linear(width, 300, bias), torch.randn(3, 200, width) * torch.logspace(-3, 3, 200)[:, None]
    x[0, 0] = 0
    found, exact = in_int8(kernel, linear)(x), linear(x)
    assert ((found - exact).norm(dim=2) <= 0.03 * exact.norm(dim=2)).all()


def test_the_largest_inputs_and_weights_do_not_overflow(kernel):
    # An odd width is not rotated, so these very numbers reach the kernel.
    weight, x = torch.randint(2, (40, 65)) * 2.0 - 1, torch.randint(2, (40, 65)) * 2.0 - 1
    weight[0], weight[1], weight[2, ::2], x[0] = 1, -1, 0, 1
    assert (kernel(kernel.quantize(weight, None))(x) - F.linear(x, weight)).abs().max() < 0.01 * 65


def test_one_huge_channel_does_not_drown_the_others(kernel):
    linear, x = nn.Linear(64, 64, bias=False), torch.randn(50, 64)
    x[:, 3], linear.weight[:, 3] = 50, 0.01
    plain = (x / 50 * 127).round() * 50 / 127
    assert error(in_int8(kernel, linear)(x), linear(x)) < 0.7 * error(linear(plain), linear(x))


def test_a_frame_gives_the_same_in_any_company(kernel):
    # Whole numbers are rotated exactly, in whatever order they are added.
    layer, x = in_int8(kernel, nn.Linear(128, 72)), torch.randint(-99, 99, (600, 128)).float()
    whole = layer(x)
    for count in (0, 1, 5, 14):
        torch.testing.assert_close(layer(x[:count]), whole[:count], rtol=0, atol=1e-3)


def test_a_layer_in_bf16_is_close_to_its_original(kernel):
    linear, x = nn.Linear(64, 600), torch.randn(3, 200, 64)
    found = in_int8(kernel, linear, torch.bfloat16)(x.bfloat16())
    assert found.dtype == torch.bfloat16
    assert error(found, linear(x)) < 0.015


def test_what_is_not_a_number_stays_so(kernel):
    x = torch.randn(2, 64)
    x[0, 5] = torch.nan
    assert in_int8(kernel, nn.Linear(64, 8))(x).isnan().all(1).tolist() == [True, False]


@pytest.mark.parametrize(("stride", "padding", "bias"), [(2, 0, True), (1, 1, False)])
def test_a_convolution_is_close_to_its_original_on_each_utterance(stride, padding, bias):
    torch.manual_seed(0)
    conv = nn.Conv2d(16, 24, 3, stride, padding, bias=bias)
    images = torch.randn(3, 16, 21, 9).relu() * torch.tensor([0.01, 100, 1])[:, None, None, None]
    images[2], conv.weight[0] = 1, 0.1  # the largest products
    found = Avx2Conv(conv, Avx2Conv.quantize(conv))(images)
    assert max(map(error, found, conv(images))) < 0.02


class Slow(Avx2Linear):
    def product(self, numbers):
        time.sleep(0.3)
        return super().product(numbers)


class Wrong(Avx2Linear):
    def product(self, numbers):
        return super().product(numbers) * 1.1


class Absent(Avx2Linear):
    def product(self, numbers):
        raise RuntimeError("could not create a primitive descriptor")


@pytest.mark.parametrize("faulty", [Slow, Wrong, Absent])
def test_the_trial_refuses_a_kernel_that_is_of_no_use(faulty):
    assert not beats_fp32(faulty)
