"""wav2vec2, XLS-R and HuBERT in Hugging Face's format: under CTC, or as pretraining left them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tokenizers
import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_feature_extractor, read_json, require
from asrtool.config import Settings, parse_config
from asrtool.errors import UserError
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.tokens import (
    RESERVED,
    UNKNOWN,
    WORD_START,
    ImportedConfig,
    Tokenizer,
    TokensConfig,
    UnitConfig,
    UnitTokenizer,
)

PRETRAINING = ("quantizer.", "project_q.", "project_hid.", "masked_spec_embed")  # what only that uses
SPECIAL_TOKENS = {
    "pad_token": "<pad>",
    "unk_token": "<unk>",
    "bos_token": "<s>",
    "eos_token": "</s>",
    "word_delimiter_token": "|",
}


def load(directory: Path) -> System:
    source = read_json(directory / "config.json")
    with needing_keys(directory):
        settings, weights = read_settings(directory, source), Renaming.of_folder(directory)
        named = {name.removeprefix(f"{source['model_type']}."): x for name, x in weights.theirs.items()}
        weights.theirs = {name: x for name, x in named.items() if not name.startswith(PRETRAINING)}
        headless = "lm_head.weight" not in weights.theirs
        tokens: TokensConfig
        if headless:  # it gets an empty head over no letters, which training replaces
            tokens = UnitConfig()
            tokenizer: Tokenizer = UnitTokenizer(tokens, list(RESERVED))
            weights.theirs["lm_head.weight"] = torch.zeros(len(RESERVED), source["hidden_size"])
        else:
            tokens, tokenizer = _tokens(directory, source["vocab_size"])
        config = parse_config(SystemConfig, settings | {"tokens": tokens.settings()}, str(directory))
        rename(weights, source)
    return replace(assemble(config, tokenizer, weights.finish(directory), directory), headless=headless)


def read_settings(directory: Path, source: dict[str, Any]) -> Settings:
    front, where = read_feature_extractor(directory), f"{directory}: "
    require(source, where, hidden_act="gelu", feat_extract_activation="gelu", layer_norm_eps=1e-5)
    require(source, where, add_adapter=False, adapter_attn_dim=None, conv_pos_batch_norm=False)
    return {
        "features": {"kind": "waveform", "sample_rate": front["sampling_rate"]},
        "model": {
            "normalize": "none",
            "subsampler": {
                "kind": "waveform",
                "channels": source["conv_dim"],
                "kernels": source["conv_kernel"],
                "strides": source["conv_stride"],
                # Their groups are single channels.
                "norm": "time" if source["feat_extract_norm"] == "group" else "layer",
                "standardize": front.get("do_normalize", True),
                "final_norm": source.get("feat_proj_layer_norm", True),
            },
            "encoder": {
                "kind": "wav2vec2",
                "layers": source["num_hidden_layers"],
                "dim": source["hidden_size"],
                "heads": source["num_attention_heads"],
                "feed_forward": source["intermediate_size"],
                "dropout": source.get("hidden_dropout", 0.1),
                "norm": "pre" if source["do_stable_layer_norm"] else "post",
                "position_kernel": source["num_conv_pos_embeddings"] | 1,
                "position_groups": source["num_conv_pos_embedding_groups"],
            },
            "ctc": {},
        },
        # A second of audio is 6.5 MB after the first convolution.
        "decode": {"search": "greedy", "batch_seconds": 60},
    }


def _tokens(directory: Path, size: int) -> tuple[ImportedConfig, Tokenizer]:
    """Their letters in their order, with the special tokens spelt as other imported models spell them."""
    path = directory / "tokenizer_config.json"
    options = read_json(path) if path.exists() else {}
    if "Phoneme" in str(options.get("tokenizer_class")):
        raise UserError(
            f"{path}: a model that writes phonemes is not implemented; use one that writes letters"
        )
    given = (options.get(role) or default for role, default in SPECIAL_TOKENS.items())
    blank, unknown, start, end, space = (x["content"] if isinstance(x, dict) else x for x in given)
    ids = read_json(directory / "vocab.json")
    if (directory / "added_tokens.json").exists():
        ids |= read_json(directory / "added_tokens.json")
    spelling = {unknown: RESERVED[UNKNOWN], space: WORD_START, " ": WORD_START}
    letters = {
        index: spelling.get(token, token.lower() if options.get("do_lower_case") else token)
        for token, index in ids.items()
        if token not in (blank, start, end)
    }
    pieces = [letters.get(index, f"<|{index}|>") for index in range(size)]
    unknown_id = pieces.index(RESERVED[UNKNOWN]) if RESERVED[UNKNOWN] in pieces else ids[blank]
    inner = tokenizers.Tokenizer(tokenizers.models.Unigram([(x, -1) for x in pieces], unknown_id))
    inner.add_special_tokens([piece for index, piece in enumerate(pieces) if index not in letters])
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="never")
    inner.decoder = tokenizers.decoders.Metaspace(prepend_scheme="never")
    config = ImportedConfig(blank=ids[blank], start=ids[blank], end=ids[blank])
    return config, ImportedTokenizer(config, inner)


def rename(weights: Renaming, source: dict[str, Any]) -> None:
    for index in range(len(source["conv_dim"])):
        stage, layer = f"subsampler.stages.{index}", f"feature_extractor.conv_layers.{index}"
        weights.layer(f"{stage}.conv", f"{layer}.conv")
        if index == 0 or source["feat_extract_norm"] == "layer":
            weights.module(f"{stage}.norm", f"{layer}.layer_norm")
    if source.get("feat_proj_layer_norm", True):
        weights.module("subsampler.norm", "feature_projection.layer_norm")
    weights.layer("encoder.input", "feature_projection.projection")
    _rename_positions(weights, "encoder.positions", "encoder.pos_conv_embed.conv")
    weights.module("encoder.norm", "encoder.layer_norm")
    for index in range(source["num_hidden_layers"]):
        block, layer = f"encoder.blocks.{index}", f"encoder.layers.{index}"
        projections = ("q_proj", "k_proj", "v_proj", "out_proj")
        weights.module(f"{block}.self_attention.norm", f"{layer}.layer_norm")
        weights.attention(f"{block}.self_attention.inner", f"{layer}.attention", projections)
        dense = (f"{layer}.feed_forward.{name}_dense" for name in ("intermediate", "output"))
        weights.feed_forward(f"{block}.feed_forward", f"{layer}.final_layer_norm", *dense)
    weights.layer("ctc.classifier", "lm_head")


def _rename_positions(weights: Renaming, ours: str, theirs: str) -> None:
    """Their weight is stored as a length and a direction for each tap. An even kernel gains a last zero."""
    older = f"{theirs}.weight_g" in weights.theirs
    names = ("weight_g", "weight_v") if older else (f"parametrizations.weight.original{n}" for n in (0, 1))
    weights.convert([f"{ours}.weight"], [f"{theirs}.{name}" for name in names], _join_taps, _split_taps)
    weights.tensor(f"{ours}.bias", f"{theirs}.bias")


def _join_taps(length: Tensor, direction: Tensor) -> list[Tensor]:
    weight = length.float() * direction.float() / direction.float().norm(dim=(0, 1), keepdim=True)
    return [F.pad(weight, (0, 1 - weight.size(2) % 2))]


def _split_taps(weight: Tensor) -> list[Tensor]:
    length = weight.norm(dim=(0, 1), keepdim=True)
    return [length, weight.where(length > 0, 1)]  # a tap of zeros needs a direction too
