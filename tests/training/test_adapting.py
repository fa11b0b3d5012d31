"""LoRA, packing and restyling. tests/pretrained/test_finetune.py fine-tunes each kind of source."""

import json
import shutil

import pytest
import torch
from torch import nn

from asrtool import UserError
from asrtool.checkpoints.model_dir import System, SystemConfig, load_system, save_system
from asrtool.config import load_config
from asrtool.models.layers import Blocks
from asrtool.models.model import Model
from asrtool.runtime.weights import load_weights
from asrtool.text.tokens import UnitConfig, build_tokenizer
from asrtool.training.lora import LoraConfig, add_lora, merge_lora
from asrtool.training.packing import pack
from asrtool.training.restyling import Restyler
from tests.runs import before_step, model_bytes

LORA = ["train.lora={rank: 2}", "train.must_beat_source=false", "train.checkpoint_minutes=0"]


def test_lora_starts_as_the_source_and_merges_into_what_it_has_become():
    torch.manual_seed(0)
    model, x = nn.Sequential(Blocks([nn.Linear(5, 7), nn.Linear(7, 3)]), nn.Linear(3, 2)), torch.randn(4, 5)
    before, names = model(x), list(model.state_dict())
    add_lora(model, LoraConfig(rank=2, alpha=6), ())
    assert torch.equal(model(x), before)
    model(x).sum().backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    adapted = model(x)
    merge_lora(model)
    assert list(model.state_dict()) == names and not adapted.allclose(before)
    torch.testing.assert_close(model(x), adapted)


def test_a_lora_run_keeps_only_its_adapters_and_resumes_exactly(
    small_corpus, small_run, tmp_path, monkeypatch
):
    source = shutil.copytree(small_run / "model", tmp_path / "source")

    def fit(name):
        return small_corpus.fit(tmp_path / name, *LORA, init=source).parent

    whole = fit("whole")
    before_step(monkeypatch, 2, lambda batches: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fit("broken")
    assert model_bytes(fit("broken")) == model_bytes(whole) != model_bytes(small_run)

    system = load_system(source)
    buffers = dict(system.model.named_buffers())
    latest = torch.load(whole / "checkpoints/latest.pt")["model"]
    for stored in (latest, load_weights(whole / "checkpoints/epoch-2.safetensors")):
        assert {name.rpartition(".")[2] for name in stored if name not in buffers} == {"down", "up"}

    system.model.ctc.classifier.bias += 1
    save_system(system, tmp_path / "other")
    shutil.rmtree(source)
    (tmp_path / "other").rename(source)
    with pytest.raises(UserError, match="other source model"):
        fit("whole")


def test_the_source_that_is_kept_has_its_own_files_and_the_tuned_model_is_not_lost(
    small_corpus, small_run, tmp_path
):
    def fit(*overrides):
        useless = ["train.epochs=1", "train.optimizer.lr=1e-12", "train.freeze='*.norm'", "lm={order: 2}"]
        small_corpus.fit(
            tmp_path, *useless, "decode.lm_weight=0", *overrides, init=small_run / "model", unit="char"
        )
        return json.loads((tmp_path / "source.json").read_text())

    comparison = fit()
    assert comparison["source_dev_error"] == comparison["tuned_dev_error"]
    assert (comparison["kept"], comparison["unit"]) == ("source", "char")
    assert model_bytes(tmp_path) == model_bytes(small_run) and not (tmp_path / "model/lm.arpa").exists()
    assert fit("train.must_beat_source=false")["kept"] == "tuned"
    assert (tmp_path / "model/lm.arpa").exists()


@pytest.mark.parametrize("lora", ["null", "{rank: 2}"])
def test_the_source_takes_its_share_without_training_again(lora, small_corpus, small_run, tmp_path):
    def weights(share):
        settings = ["train.epochs=1", "train.must_beat_source=false", f"train.source_share={share}"]
        settings += [f"train.lora={lora}"]
        return load_system(small_corpus.fit(tmp_path, *settings, init=small_run / "model")).model.state_dict()

    source, tuned, mixed = load_system(small_run / "model").model.state_dict(), weights(0), weights(0.25)
    assert any(not tuned[name].allclose(source[name], atol=1e-3) for name in source if "blocks" in name)
    for name, weight in mixed.items():
        if weight.is_floating_point():
            torch.testing.assert_close(weight, 0.25 * source[name] + 0.75 * tuned[name])


def test_lora_needs_a_source(small_corpus):
    with pytest.raises(UserError, match="--init"):
        small_corpus.settings(*LORA)


def test_clips_are_packed_while_their_frames_and_tokens_fit():
    stack = {"kind": "transformer", "layers": 1, "dim": 4, "heads": 1, "feed_forward": 4}
    parts = {"subsampler": {"kind": "whisper", "dim": 4, "window": 20}, "encoder": stack}
    config = load_config(SystemConfig, {"model": parts | {"decoder": stack | {"positions": 8}}})
    tokenizer = build_tokenizer(UnitConfig(), ["a b"])
    system = System(config, tokenizer, Model(config.model, 1, tokenizer.vocabulary))
    features = torch.arange(29.0)[:, None]
    clips = zip(
        features.split([12, 8, 3, 3, 3]), map(system.targets, ["a", "b", "aaa", "bbb", "a"]), strict=True
    )
    packed = pack(list(clips), system)
    assert [(len(matrix), tokenizer.decode(tokens)) for matrix, tokens in packed] == [
        (20, "a b"),
        (6, "aaa bbb"),
        (3, "a"),
    ]
    assert torch.equal(torch.cat([matrix for matrix, _ in packed]), features)


@pytest.mark.parametrize(
    ("known", "texts", "expected"),
    [
        ("Ab aB.", ["AB BA", "Ab."], ["ab ba", "Ab."]),
        ("Ab aB.", ["AB", *["ab"] * 10], ["AB", *["ab"] * 10]),
        ("A B", ["AB BA"], ["AB BA"]),
        ("ıi lk", ["ILIK İL"], ["ılık il"]),
        ("a b'-", ["“a, b’a-b.”"], ["a b'a-b"]),
    ],
)
def test_transcripts_take_the_style_that_the_tokens_suit(known, texts, expected):
    restyle = Restyler(build_tokenizer(UnitConfig(), [known]), texts)
    assert [" ".join(restyle(text).split()) for text in texts] == expected


@pytest.mark.parametrize("text", ["a [b]", "a%"])
def test_marks_that_are_not_mere_punctuation_are_never_dropped(text):
    with pytest.raises(UserError, match="cannot spell"):
        Restyler(build_tokenizer(UnitConfig(), ["a b"]), [text])
