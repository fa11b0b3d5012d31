import gzip
import json
from pathlib import Path

import huggingface_hub.constants
import pytest
import safetensors.torch
import tokenizers
import torch
import yaml

from tests.pretrained.sources import weight

PIECES = ["<unk>", "▁", *"abcdef"]
SPECIAL = {
    "granite": ["<|nospeech|>"],
    "nemotron": ["<blank>"],
    "parakeet": ["<blank>"],
    "whisper": [f"<|{name}|>" for name in ("end", "start", "en", "ko", "transcribe", "notimestamps")],
}


@pytest.fixture(scope="session")
def peer_outputs():
    return json.loads(gzip.decompress(Path(__file__).with_name("peer_outputs.json.gz").read_bytes()))


@pytest.fixture
def checkpoint(peer_outputs, tmp_path):
    """Writes a tiny checkpoint as its source would, after `change` has had its files and weights."""

    def write(name, change=lambda files, weights: None):
        directory, case = tmp_path / name, json.loads(json.dumps(peer_outputs[name]))
        directory.mkdir()
        weights = {key: weight(key, shape) for key, shape in case["shapes"].items()}
        change(case["files"], weights)
        for file, contents in case["files"].items():
            (directory / file).write_text((json.dumps if file.endswith("json") else yaml.safe_dump)(contents))
        if name.startswith("espnet"):
            torch.save(weights, directory / "valid.acc.ave.pth")
            return directory
        safetensors.torch.save_file(weights, directory / "model.safetensors")
        if name.startswith("wav2vec2"):
            return directory
        tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1) for piece in PIECES], 0))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        tokenizer.decoder = tokenizers.decoders.Metaspace()
        tokenizer.add_special_tokens(SPECIAL[name.split("_")[0]])
        tokenizer.save(str(directory / "tokenizer.json"))
        return directory

    return write


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """Copies in int8 stay out of the user's cache. Downloads still go there."""
    monkeypatch.setenv("HF_HOME", huggingface_hub.constants.HF_HOME)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
