"""The fast modules against the plain ones."""

import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from asrtool.attention.multihead import SelfAttention
from asrtool.models.layers import TimeConv
from asrtool.runtime import accelerate as tables
from asrtool.runtime import fast_modules
from asrtool.runtime.accelerate import accelerate, accelerate_training, replace_modules
from asrtool.runtime.device import has_native_bf16
from tests.tiny import BINS, ENCODERS, HEADS, SUBSAMPLERS, random_frames, targets_of, tiny_model

every_part = pytest.mark.parametrize(
    ("subsampler", "encoder", "head"),
    [
        *((name, "plain", "ctc") for name in SUBSAMPLERS),
        *(("none", name, "ctc") for name in ENCODERS),
        *(("none", "plain", name) for name in HEADS),
    ],
)
TARGETS = targets_of([[3, 4], [4], [1]])


@pytest.fixture(autouse=True)
def small_cache(monkeypatch):
    """Tiny batches are then split as large ones are."""
    for name in ("ENCODER_VALUES", "SUBSAMPLER_VALUES", "ATTENTION_VALUES"):
        monkeypatch.setattr(fast_modules, name, 400)
    monkeypatch.setattr(fast_modules, "LARGE_PRODUCT", 1)


def training_step(model):
    loss = model.train()(random_frames([34, 18, 21], BINS), TARGETS)["loss"]
    loss.backward()
    statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
    return loss, {name: weight.grad for name, weight in model.named_parameters()}, statistics


@torch.no_grad()
def evaluation(model):
    encoded = model.eval().encode(random_frames([18, 42, 21], BINS))
    return encoded.zero_padding(), model.losses(encoded, TARGETS)


@every_part
def test_a_fast_model_trains_and_evaluates_as_the_plain_one(subsampler, encoder, head):
    plain = tiny_model(head, subsampler=subsampler, encoder=encoder)
    fast = copy.deepcopy(plain)
    accelerate(fast)
    assert_close(training_step(fast), training_step(plain), atol=2e-4, rtol=1e-3)
    assert_close(evaluation(fast), evaluation(plain), atol=5e-5, rtol=1e-4)
    assert list(fast.state_dict()) == list(plain.state_dict())


def test_wav2vec2s_wide_grouped_convolution_trains_in_bf16():
    torch.manual_seed(0)
    model, results = nn.ModuleList([TimeConv(96, 96, 129, groups=2)]), []
    x, mask = torch.randn(2, 135, 96, requires_grad=True), torch.ones(2, 135, dtype=torch.bool)
    for is_fast in (False, True):
        if is_fast:
            accelerate_training(model)
        with torch.autocast("cpu", torch.bfloat16, enabled=is_fast):
            y = model[0](x, mask).float()
        results.append([y, *torch.autograd.grad(y.square().sum(), [x, model[0].weight])])
    for exact, found in zip(*results, strict=True):
        assert (found - exact).norm() < 0.02 * exact.norm()


def test_a_gpus_modules_give_the_same_and_leave_torchs_flags():
    plain = tiny_model("transformer", subsampler="vgg")
    fast = copy.deepcopy(plain)
    replace_modules(fast, tables.ON_GPU)
    assert_close(evaluation(fast), evaluation(plain), atol=5e-5, rtol=1e-4)
    assert torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.parametrize("encoder", ["transformer", "conformer", "e_branchformer", "gru", "jasper"])
def test_recomputed_activations_give_the_same_gradient(encoder):
    gradients = []
    for checkpointing in (False, True):
        model = tiny_model("ctc", "transformer", subsampler="vgg", encoder=encoder)
        for module in model.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.2
        accelerate_training(model, checkpointing=checkpointing)
        gradients.append(training_step(model)[1])
    assert_close(*gradients)


@pytest.mark.skipif(not has_native_bf16(torch.device("cpu")), reason="torch has no LSTM in bf16 here")
def test_a_wide_lstm_has_the_plain_gradient_in_bf16():
    plain = tiny_model(subsampler="vgg_plain", encoder="lstm")
    fast = copy.deepcopy(plain)
    accelerate_training(fast)
    with pytest.MonkeyPatch.context() as patch, torch.autocast("cpu", torch.bfloat16):
        patch.setattr(fast_modules, "WIDE_INPUT", 1)
        found = training_step(fast)[1]
    found, expected = (torch.cat([x.flatten() for x in g.values()]) for g in (found, training_step(plain)[1]))
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("at_once", [1, 150, 2**20])
@pytest.mark.parametrize("shape", [None, (2, 1, 1, 6), (2, 3, 6, 6)])
@pytest.mark.usefixtures("no_grad")
def test_bf16_attention_in_groups_of_heads_is_close_to_fp32(at_once, shape, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(fast_modules, "ATTENTION_VALUES", at_once)
    attention, x, bias = SelfAttention(12, 3), torch.randn(2, 6, 12), shape and 3 * torch.randn(shape)
    exact = attention(x, bias)
    accelerate(attention.bfloat16())
    assert_close(attention(x.bfloat16(), bias).float(), exact, atol=0.03, rtol=0)


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = fast_modules.SplitDrawDropout(0.2)(torch.ones(333, 301))
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.005)
    assert dropped.unique().tolist() == [0, 1.25]


@pytest.mark.parametrize("subsampler", ["conv2d", "vgg", "ds2"])
def test_a_wide_convolution_has_the_plain_gradient(subsampler, monkeypatch):
    monkeypatch.setattr(fast_modules, "WIDE_CONV", 1)
    monkeypatch.setattr("asrtool.runtime.accelerate._is_on_avx2", lambda model: True)
    plain = tiny_model(subsampler=subsampler).double()
    fast = copy.deepcopy(plain)
    accelerate_training(fast)
    assert isinstance(fast.subsampler.stages[0].conv, fast_modules.PlanarGradientConv)
    assert_close(training_step(fast), training_step(plain), atol=1e-5, rtol=1e-5)
