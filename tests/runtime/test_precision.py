"""int8, and the choice of a precision."""

import pytest
import torch
from torch import nn

from asrtool.errors import UserError
from asrtool.runtime import precision as module
from asrtool.runtime.precision import Int8Linear, choose_precision, set_precision
from tests.tiny import BINS, ENCODERS, alone, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")
CPU = torch.device("cpu")


def error(found, exact):
    return float((found - exact).norm() / exact.norm())


@pytest.mark.parametrize(("width", "bias"), [(128, True), (24, False), (7, True)])
def test_a_layer_is_close_to_its_original(width, bias):
    torch.manual_seed(0)
    linear, x = nn.Linear(width, 300, bias), torch.randn(2, 200, width) * torch.logspace(-3, 3, 200)[:, None]
    x[0, 0] = 0
    found, exact = Int8Linear(linear)(x), linear(x)
    assert ((found - exact).norm(dim=2) <= 0.03 * exact.norm(dim=2)).all()


def test_one_huge_channel_does_not_drown_the_others():
    torch.manual_seed(0)
    linear, x = nn.Linear(64, 64, bias=False), torch.randn(50, 64)
    x[:, 3], linear.weight[:, 3] = 50, 0.01
    plain = (x / 50 * 127).round() * 50 / 127
    assert error(Int8Linear(linear)(x), linear(x)) < 0.7 * error(linear(plain), linear(x))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_every_encoder_runs_in_int8_and_ignores_its_batch(encoder):
    model, batch = tiny_model(encoder=encoder), random_frames([9, 20], BINS)
    exact = model.encode(alone(batch, 0)).values[0]
    set_precision(model, "int8", CPU)
    found = model.encode(alone(batch, 0)).values[0]
    assert not any(isinstance(module, nn.Linear) for module in model.encoder.modules())
    assert error(found, exact) < 0.05
    assert error(model.encode(batch).values[0, : len(found)], found) < 0.005


@pytest.mark.parametrize(
    ("bf16", "vnni", "small", "large", "expected"),
    [
        (True, True, 10**6, 10**7, "fp32"),
        (True, True, 1, 10**7, "bf16"),
        (False, True, 1, 10**7, "fp32"),
        (False, True, 1, 1, "int8"),
        (False, False, 1, 1, "fp32"),
    ],
)
def test_auto_takes_only_what_the_processor_has(bf16, vnni, small, large, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: vnni)
    monkeypatch.setattr(module, "SMALL_MODEL", small)
    monkeypatch.setattr(module, "LARGE_ENCODER", large)
    assert choose_precision(tiny_model(), CPU) == expected


@pytest.mark.parametrize(
    ("precision", "device", "cause"), [("int8", "cuda", "CPUs"), ("int4", "cpu", "int8")]
)
def test_mistakes_name_their_cause(precision, device, cause):
    with pytest.raises(UserError, match=cause):
        set_precision(tiny_model(), precision, torch.device(device))


@pytest.mark.parametrize(
    ("newest", "large", "expected"),
    [
        ("AVX2", 1, "fp32"),
        ("avx512_core_vnni", 1, "int8"),
        ("AVX512_CORE_VNNI", 10**7, "fp32"),
        ("ALL", 10**7, "bf16"),
    ],
)
def test_auto_follows_a_limit_on_the_instructions(newest, large, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    monkeypatch.setattr(module, "SMALL_MODEL", 1)
    monkeypatch.setattr(module, "LARGE_ENCODER", large)
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", newest)
    assert choose_precision(tiny_model(), CPU) == expected


def test_a_layer_in_bf16_is_close_to_its_original_over_several_blocks():
    torch.manual_seed(0)
    linear, x = nn.Linear(64, 600), torch.randn(3, 200, 64)
    assert error(Int8Linear(linear, torch.bfloat16)(x.bfloat16()), linear(x)) < 0.015


@pytest.mark.parametrize("encoder", ENCODERS)
def test_fp32_gives_the_same_by_either_library(encoder, monkeypatch):
    monkeypatch.setattr("asrtool.runtime.fast_modules.LARGE_PRODUCT", 1)
    model, batch = tiny_model(encoder=encoder), alone(random_frames([20], BINS), 0)
    exact = model.ctc(model.encode(batch)).values
    set_precision(model, "fp32", CPU)
    assert error(model.ctc(model.encode(batch)).values, exact) < 1e-5
