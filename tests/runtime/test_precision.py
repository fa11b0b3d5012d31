"""Models in int8, and the choice of a precision."""

import pytest
import torch
from torch import nn

from asrtool.errors import UserError
from asrtool.runtime import int8, quantization
from asrtool.runtime import precision as module
from asrtool.runtime.packing import encode_unpadded, remove_padding
from asrtool.runtime.precision import choose_precision, set_precision
from tests.runtime.test_int8 import error
from tests.tiny import BINS, ENCODERS, HEADS, alone, random_frames, tiny_model

pytestmark = pytest.mark.usefixtures("no_grad")
CPU = torch.device("cpu")
needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")


@pytest.fixture
def processor(monkeypatch):
    """Makes torch report these instructions, and has even tiny layers go into int8."""

    def pretend(*instructions):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(instructions, True))
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: "bf16" in instructions)

    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    monkeypatch.setattr(quantization, "LEAST_WEIGHTS", 1)
    return pretend


@needs_onednn
@pytest.mark.parametrize("instructions", ["avx2", "avx512_vnni"])
@pytest.mark.parametrize("encoder", sorted(ENCODERS.keys() - {"gru", "plain", "jasper"}))
def test_an_encoder_with_linear_layers_runs_in_int8_and_ignores_its_batch(encoder, instructions, processor):
    processor(instructions)
    model, batch = tiny_model(encoder=encoder), random_frames([9, 20], BINS)
    exact = model.encode(alone(batch, 0)).values[0]
    set_precision(model, "int8", CPU)
    found = model.encode(alone(batch, 0)).values[0]
    assert not any(isinstance(module, nn.Linear) for module in model.encoder.modules())
    assert error(found, exact) < 0.05
    unpadded = encode_unpadded(model, [batch.values[0, :9], batch.values[1, :20]])
    for together in (model.encode(batch), unpadded):
        assert error(together.values[0, : len(found)], found) < 0.01  # a last bit may flip a rounding


@pytest.mark.parametrize("encoder", ENCODERS)
def test_encoding_without_padding_gives_what_the_plain_model_does(encoder, monkeypatch):
    monkeypatch.setattr("asrtool.runtime.packing.ENCODER_VALUES", 100)  # several packs
    model, batch = tiny_model(encoder=encoder, subsampler="depthwise4"), random_frames([30, 61, 17, 44], BINS)
    exact = model.encode(batch)
    remove_padding(model)
    found = encode_unpadded(model, [values[:length] for values, length in zip(*batch, strict=True)])
    assert torch.equal(found.lengths, exact.lengths)
    assert error(found.zero_padding(), exact.zero_padding()[:, : found.values.size(1)]) < 1e-4


@needs_onednn
def test_a_torch_without_the_private_names_decodes_in_floating_point(processor, monkeypatch):
    processor("avx2")
    monkeypatch.delattr(torch._C, "_aoti")
    assert int8.choose_kernel() is None


def test_a_run_of_kept_distances_is_not_projected_again():
    projected, table = [], torch.arange(40.0).view(10, 4)
    kept = quantization.KeptDistances(lambda rows: projected.append(len(rows)) or 2 * rows)
    for rows in (table[3:7], table, table[2:8], table[2:8].flip(0), table[:5]):
        assert torch.equal(kept(rows), 2 * rows)
    assert projected == [4, 10, 6]


@needs_onednn
@pytest.mark.parametrize("tied", [False, True])
def test_a_transformer_decoder_runs_in_int8(tied, processor, monkeypatch):
    processor("avx2")
    monkeypatch.setitem(HEADS["transformer"]["decoder"], "tied", tied)
    model, batch, tokens = tiny_model("transformer"), random_frames([9], BINS), torch.tensor([[2, 1, 3, 4]])
    exact = model.decoder(model.encode(batch), tokens)
    set_precision(model, "int8", CPU)
    assert isinstance(model.decoder.classifier, int8.Avx2Linear)
    assert 0 < error(model.decoder(model.encode(batch), tokens), exact) < 0.05


@needs_onednn
@pytest.mark.parametrize(
    ("instructions", "newest", "kernel"),
    [
        ("avx2", "", int8.Avx2Linear),
        ("avx2 avx_vnni", "", int8.DotProductLinear),
        ("avx2 avx_vnni avx512_vnni", "ALL", int8.VnniLinear),
        ("avx2 avx_vnni avx512_vnni", "avx2_vnni", int8.DotProductLinear),
        ("avx2 avx_vnni avx512_vnni", "AVX512_CORE", int8.Avx2Linear),
        ("avx2 avx_vnni avx512_vnni", "AVX2", int8.Avx2Linear),
        ("avx2", "SSE41", None),
        ("avx", "", None),
    ],
)
def test_the_kernel_follows_the_instructions_and_a_limit_on_them(
    instructions, newest, kernel, processor, monkeypatch
):
    processor(*instructions.split())
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", newest)
    assert int8.choose_kernel() is kernel


@needs_onednn
@pytest.mark.parametrize(("is_fast", "kernel"), [(True, int8.DotProductLinear), (False, None)])
def test_on_arm_a_trial_decides(is_fast, kernel, processor, monkeypatch):
    processor("neon")
    monkeypatch.setattr(int8, "beats_fp32", lambda kernel: is_fast)
    assert int8.choose_kernel() is kernel


@needs_onednn
@pytest.mark.parametrize(
    ("instructions", "reached", "expected"),
    [
        ("avx512_vnni bf16", 0, "fp32"),
        ("avx512_vnni bf16", 2, "bf16"),
        ("avx512_vnni bf16", 3, "int8"),
        ("avx512_vnni", 2, "int8"),
        ("avx2", 1, "fp32"),
        ("avx2", 2, "int8"),
        ("avx", 3, "fp32"),
    ],
)
def test_auto_follows_the_processor_and_the_size(instructions, reached, expected, processor, monkeypatch):
    processor(*instructions.split())
    for size in ("SMALL_MODEL", "MEDIUM_ENCODER", "LARGE_ENCODER")[:reached]:
        monkeypatch.setattr(module, size, 1)
    assert choose_precision(tiny_model(), CPU) == expected


@needs_onednn
@pytest.mark.parametrize(
    ("instructions", "encoder", "cause"),
    [("avx", "conformer", "no fast kernel"), ("avx2", "jasper", "linear")],
)
def test_int8_that_would_be_slower_is_fp32_and_says_why(instructions, encoder, cause, processor, caplog):
    processor(instructions)
    model, batch = tiny_model(encoder=encoder), random_frames([9], BINS)
    exact = model.encode(batch).values
    set_precision(model, "int8", CPU)
    assert error(model.encode(batch).values, exact) < 1e-5
    assert cause in caplog.text


@pytest.mark.parametrize(
    ("precision", "device", "cause"), [("int8", "cuda", "CPUs"), ("int4", "cpu", "int8")]
)
def test_mistakes_name_their_cause(precision, device, cause):
    with pytest.raises(UserError, match=cause):
        set_precision(tiny_model(), precision, torch.device(device))


@pytest.mark.parametrize("encoder", ENCODERS)
def test_fp32_gives_the_same_by_either_library(encoder, monkeypatch):
    monkeypatch.setattr("asrtool.runtime.fast_modules.LARGE_PRODUCT", 1)
    model, batch = tiny_model(encoder=encoder), alone(random_frames([20], BINS), 0)
    exact = model.ctc(model.encode(batch)).values
    set_precision(model, "fp32", CPU)
    assert error(model.ctc(model.encode(batch)).values, exact) < 1e-5
