from pathlib import Path

import pytest
import torch

from asrtool.attention.recurrent import ATTENTION_KINDS
from asrtool.config import load_config
from asrtool.models.model import Model
from asrtool.search.decoding import search
from asrtool.text.tokens import UnitConfig, build_tokenizer
from asrtool.training.config import ExperimentConfig
from asrtool.training.optimizers import build_optimizers
from tests.tiny import random_frames, targets_of

ROOT = Path(__file__).parents[2]
FAMILIES = ["conformer", "deepspeech2", "e_branchformer", "jasper", "las", "rnnt", "transformer"]
FINE_TUNING = set(ROOT.glob("egs/finetune/conf/*.yaml"))  # their models are downloaded
NEED_INIT = {ROOT / "egs/mini_librispeech/conf/to_streaming.yaml"}
CONFIGS = sorted({*ROOT.glob("conf/*.yaml"), *ROOT.glob("egs/*/conf/*.yaml")} - FINE_TUNING - NEED_INIT)


@pytest.mark.parametrize("folder", ["conf", "egs/an4/conf"])
def test_every_family_has_a_config(folder):
    assert set(FAMILIES) <= {path.stem for path in (ROOT / folder).glob("*.yaml")}


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: str(path.relative_to(ROOT)))
def test_each_config_takes_a_training_step_and_decodes(path):
    config = load_config(ExperimentConfig, path, ["train.optimizer.lr=1e-5"])
    torch.manual_seed(0)
    tokenizer = build_tokenizer(UnitConfig(), ["abcdefghijklmnopqrstuvwxy z"])
    model = Model(config.model, config.features.dim, tokenizer.vocabulary)
    if model.speller:
        model.speller.learn_spellings(tokenizer)
    features, targets = random_frames([48, 40], config.features.dim), targets_of([[5, 9], [7]])

    def loss():
        torch.manual_seed(1)  # the same dropout before and after
        return model(features, targets)["loss"]

    before = loss()
    before.backward()
    assert all(weight.grad is not None for weight in model.parameters())
    for optimizer in build_optimizers(model, config.train.optimizer):
        optimizer.step()
    with torch.no_grad():
        assert loss() < before
        found = search(model.eval(), model.encode(features), config.decode)
    assert [len(hypotheses) for hypotheses in found] == [1, 1]


@pytest.mark.parametrize("kind", ATTENTION_KINDS)
def test_one_setting_swaps_the_attention(kind):
    config = load_config(ExperimentConfig, ROOT / "conf/las.yaml", [f"model.decoder.attention.kind={kind}"])
    assert config.model.decoder.attention.kind == kind


def test_settings_as_users_type_them():
    typed = [
        "train.optimizer.kind=sgd",
        "decode.language=no",
        "train.freeze=encoder",
        "train.tensorboard=yes",
    ]
    config = load_config(ExperimentConfig, ROOT / "conf/las.yaml", typed)
    assert (config.train.optimizer.options, config.decode.language) == ({}, "no")
    assert (config.train.freeze, config.train.tensorboard) == (("encoder",), True)
