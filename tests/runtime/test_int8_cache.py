"""The copy of a model in int8 that the user's cache keeps."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from asrtool.checkpoints import quantized
from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.checkpoints.sources import load_model
from asrtool.config import parse_config
from asrtool.models.model import Model
from asrtool.runtime import quantization
from asrtool.runtime.int8 import choose_kernel
from asrtool.runtime.precision import set_precision
from asrtool.text.tokens import RESERVED, UnitConfig, UnitTokenizer
from tests.runtime.test_int8 import error
from tests.tiny import ENCODERS, HEADS, SUBSAMPLERS, perturb, random_frames

pytestmark = pytest.mark.skipif(not choose_kernel(), reason="this processor has no fast int8")
CPU, FRAMES = torch.device("cpu"), random_frames([12], 80)


def save(path, seed=0):
    model = {"subsampler": SUBSAMPLERS["conv2d"], "encoder": ENCODERS["conformer"]}
    model["decoder"] = HEADS["transformer"]["decoder"] | {"tied": True}
    config = parse_config(SystemConfig, {"model": model}, "test")
    tokenizer = UnitTokenizer(UnitConfig(), [*RESERVED, *"abcdefghij"])
    torch.manual_seed(seed)
    weights = perturb(Model(config.model, config.features.dim, tokenizer.vocabulary))
    save_system(System(config, tokenizer, weights), path)


class Outputs:
    """Equal for the same layers and weights. Where the weights lie in memory may change the last bits."""

    def __init__(self, system):
        model, tokens = system.model, torch.tensor([system.tokenizer.encode("face")])
        self.layers = list(map(type, model.modules()))
        self.logits = model.decoder(model.encode(FRAMES), tokens)

    def __eq__(self, other):
        return self.layers == other.layers and error(self.logits, other.logits) < 0.01


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(quantized, "LEAST_BYTES", 1)
    monkeypatch.setattr(quantization, "LEAST_WEIGHTS", 1)
    save(tmp_path / "model")
    return tmp_path / "model"


def cached(model, precision="int8"):
    return Outputs(quantized.load_for_decoding(model, precision, CPU))


def uncached(model, precision="int8"):
    system = load_model(model)
    set_precision(system.model, precision, CPU)
    return Outputs(system)


def test_shards_quantize_once_and_later_runs_never_read_the_source(model, monkeypatch):
    expected, calls, quantize = uncached(model), [], quantized._quantize
    monkeypatch.setattr(quantized, "_quantize", lambda *given: calls.append(1) or quantize(*given))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(cached, [model] * 3)) == [expected] * 3
    monkeypatch.delattr(quantized, "load_model")
    assert cached(model) == expected
    assert len(calls) == 1


def test_a_model_that_is_trained_again_is_quantized_again(model):
    before = cached(model)
    save(model, seed=1)
    assert before != cached(model) == uncached(model)


@pytest.mark.parametrize("precision", ["auto", "fp32"])
def test_the_copy_is_not_used_for_another_precision(model, precision):
    assert cached(model) != cached(model, precision) == uncached(model, "fp32")


def test_another_processor_makes_its_own_copy_and_clears_away_unused_ones(model, tmp_path, monkeypatch):
    for processor in ("old", "usual", "new"):
        monkeypatch.setattr(quantized, "describe_processor", processor.lower)
        cached(model)
        if processor == "usual":
            old, _ = sorted(tmp_path.glob("cache/**/*.pt"), key=os.path.getmtime)
            os.utime(old, (0, 0))
    assert not old.exists()
    assert len(list(tmp_path.glob("cache/**/*.pt"))) == 2


def test_a_copy_that_is_cut_short_is_made_again(model, tmp_path):
    before = cached(model)
    (file,) = tmp_path.glob("cache/**/*.pt")
    os.truncate(file, file.stat().st_size // 2)
    assert cached(model) == before


def test_a_full_disk_costs_only_time_and_leaves_nothing(model, tmp_path, monkeypatch, caplog):
    def fill(tables, path):
        path.write_bytes(b"half")
        raise RuntimeError("PytorchStreamWriter failed writing file")

    monkeypatch.setattr(torch, "save", fill)
    assert cached(model) == uncached(model)
    assert "XDG_CACHE_HOME" in caplog.text
    assert not list(tmp_path.glob("cache/**/*.pt"))
