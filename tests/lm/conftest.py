import random

import pytest
import torch

from asrtool.checkpoints.model_dir import System, SystemConfig, save_system
from asrtool.config import parse_config
from asrtool.models.model import Model
from asrtool.text.tokens import build_tokenizer
from tests.tiny import ENCODERS

SYLLABLES = ["BA", "KO", "RIN", "TU", "SEL", "MA", "DI", "ON", "'S"]


@pytest.fixture(scope="session")
def sentences():
    """Upper-case text with common and rare words, as in a real language."""
    chance = random.Random(0)
    words = [
        "".join([chance.choice(SYLLABLES[:-1]), *chance.choices(SYLLABLES, k=n % 3)]) for n in range(400)
    ]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    return [" ".join(chance.choices(words, weights, k=chance.randint(1, 8))) for _ in range(400)]


@pytest.fixture(scope="session")
def systems(sentences):
    """A model of random weights for each kind of tokens."""
    found = {}
    for name, tokens in {
        "char": {"kind": "char"},
        "word": {"kind": "word"},
        "bpe": {"kind": "bpe", "size": 80},
        "small_bpe": {"kind": "bpe", "size": 40},
        "unigram": {"kind": "unigram", "size": 50},
    }.items():
        model = {"subsampler": {"kind": "none"}, "encoder": ENCODERS["transformer"], "ctc": {}}
        config = parse_config(SystemConfig, {"tokens": tokens, "model": model}, name)
        tokenizer = build_tokenizer(config.tokens, sentences)
        torch.manual_seed(0)
        found[name] = System(
            config, tokenizer, Model(config.model, config.features.dim, tokenizer.vocabulary)
        )
    return found


@pytest.fixture(scope="session")
def tokenizers(systems):
    return {name: system.tokenizer for name, system in systems.items()}


@pytest.fixture(scope="session")
def char_model(systems, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lm") / "model"
    save_system(systems["char"], directory)
    return directory


@pytest.fixture
def text(sentences, tmp_path):
    (tmp_path / "train.txt").write_text("\n".join(sentences[:300]) + "\n")
    return tmp_path / "train.txt"


@pytest.fixture(scope="session")
def kenlm():
    return pytest.importorskip("kenlm")
