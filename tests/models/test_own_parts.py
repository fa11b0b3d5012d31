"""The examples in the docs, used as the docs say."""

import importlib
import os
import re
import shutil
import sys

import pytest
import torch

from asrtool import Recognizer, UserError
from asrtool.checkpoints.sources import load_model
from asrtool.models import build_model
from tests.runs import ROOT

OWN = [
    "model.subsampler={kind: my_parts:StackingConfig, dim: 8}",
    "model.encoder.kind=my_parts:GatedConfig",
    "model.decoder={kind: my_parts:BigramConfig}",
]
OWN_ATTENTION = ["model.decoder={kind: rnn, dim: 8, attention: {kind: my_parts:CosineConfig, dim: 4}}"]


def examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture(scope="module", autouse=True)
def my_parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    (folder / "my_parts.py").write_text("\n\n".join(examples("adding-a-model.md")))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
        yield importlib.import_module("my_parts")
    sys.modules.pop("my_parts")


@pytest.fixture(scope="module")
def own_model(small_corpus, tmp_path_factory):
    return small_corpus.fit(tmp_path_factory.mktemp("own_run"), *OWN)


def test_the_pytorch_examples_run(monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = examples("models.md")
    assert len(blocks) == 2
    for block in blocks:
        exec(block, {})


def test_the_example_parts_keep_the_laws(my_parts):
    my_parts.test_my_parts()


@pytest.mark.parametrize(
    ("target", "name", "value", "fault"),
    [
        ("GatedEncoder", "context", property(lambda _: 3, lambda *_: None), "beyond `context`"),
        ("Stacking", "output_lengths", lambda _, lengths: lengths // 4, "not the real ones"),
        ("Padded", "zero_padding", lambda frames: frames.values, "padding changes the output"),
        ("BigramDecoder", "token_tables", lambda decoder: [decoder.output], "queries.weight"),
    ],
)
def test_the_laws_catch_a_broken_part(my_parts, monkeypatch, target, name, value, fault):
    monkeypatch.setattr(my_parts.laws, "check_export", lambda *_, **__: None)
    monkeypatch.setattr(getattr(my_parts, target), name, value)
    with pytest.raises(AssertionError, match=fault):
        my_parts.test_my_parts()


def test_own_parts_train_save_load_shard_and_decode(own_model, small_corpus, command, asrtool):
    config = load_model(own_model, trust_code=True).config.model
    assert config.encoder.settings() == {"kind": "my_parts:GatedConfig", "layers": 1, "dim": 16, "kernel": 3}
    decode = ["decode", own_model, small_corpus.dev, "--trust-code", "--device", "cpu", "--nbest", 2]
    whole = command(*decode)
    assert len(whole.splitlines()) == 14
    assert asrtool(*decode, "--nj", 2).stdout == whole


def test_an_own_attention_trains_resumes_and_decodes(small_corpus, command, tmp_path):
    for epochs in (1, 2):
        model = small_corpus.fit(tmp_path, *OWN_ATTENTION, f"train.epochs={epochs}")
    assert len(command("decode", model, small_corpus.dev, "--trust-code").splitlines()) == 7
    with pytest.raises(UserError, match=r"model\.decoder\.attention\.kind names the Python code"):
        Recognizer.load(model)


def test_init_copies_all_of_a_layer_named_embedding(own_model, small_corpus, command, tmp_path):
    settings = [
        *OWN,
        "tokens.kind=char",
        "train.epochs=1",
        "train.freeze=subsampler",
        "train.must_beat_source=false",
    ]
    command("train", *small_corpus.arguments(tmp_path, *settings), "--init", own_model, "--trust-code")
    before, after = (load_model(x, trust_code=True).model for x in (own_model, tmp_path / "model"))
    assert before.vocabulary != after.vocabulary
    assert torch.equal(before.subsampler.embedding.weight, after.subsampler.embedding.weight)


@pytest.mark.parametrize(
    "line",
    [
        "decode {model} {dev}",
        "decode {plain} {dev} --ensemble {model}",
        "tune {model} {dev}",
        "align {model} {dev}",
        "plot {model} {dev} --out {out}",
        "lm {model} {dev} {out}.arpa",
        "import {model} {out}",
        "train {config} {dev} {dev} {out} --init {model}",
    ],
)
def test_stored_code_is_not_imported_without_trust(
    line, own_model, small_corpus, small_run, command, tmp_path, monkeypatch
):
    model = shutil.copytree(own_model, tmp_path / "model")
    (model / "config.yaml").write_text((model / "config.yaml").read_text().replace("my_parts:", "unseen:"))
    (tmp_path / "unseen.py").write_text("from my_parts import *")
    monkeypatch.syspath_prepend(tmp_path)
    names = vars(small_corpus) | {"model": model, "plain": small_run / "model", "out": tmp_path / "out"}
    with pytest.raises(UserError, match=r"unseen:StackingConfig.*--trust-code"):
        command(*(word.format(**names) for word in line.split()))
    assert "unseen" not in sys.modules


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ({"encoder": {"kind": "no_such_parts:Config"}}, "ModuleNotFoundError.*PYTHONPATH"),
        ({"encoder": {"kind": "my_parts:Gated"}}, "has no attribute 'Gated'"),
        ({"encoder": {"kind": "my_parts:GatedEncoder"}}, "subclass of asrtool.config.Config"),
        ({"encoder": {"kind": "my_parts:GatedConfig", "layer": 2}}, "did you mean 'layers'"),
        ({"encoder": {"kind": "my_parts:GatedConfig", "kernel": 4}}, "model.encoder.kernel = 4"),
        ({"decoder": {"kind": "my_parts:GatedConfig"}}, "subclass of .*DecoderConfig"),
        ({"transducer": {"predictor": {"kind": "my_parts:GatedConfig"}}}, "unknown model.transducer"),
    ],
)
def test_mistakes_name_their_cause(section, cause):
    with pytest.raises(UserError, match=cause):
        build_model({"model": {"ctc": {}} | section}, 5)


def test_a_class_with_a_short_kind_is_stored_by_its_path():
    kind = "asrtool.models.rnn_encoder:RnnEncoderConfig"
    model = build_model({"model": {"encoder": {"kind": kind, "dim": 3, "layers": 1}, "ctc": {}}}, 5)
    assert (model.encoder.dim, model.config.settings()["encoder"]["kind"]) == (6, kind)
