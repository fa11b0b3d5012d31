"""IBM's Granite Speech 5 with CTC, in Hugging Face's format."""

from pathlib import Path
from typing import Any

import torch.nn.functional as F

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.parakeet import log_mel_settings, rename_block
from asrtool.checkpoints.translate import Renaming, needing_keys, read_feature_extractor, read_json, require
from asrtool.config import Settings, parse_config
from asrtool.text.tokens import load_tokenizer


def load(directory: Path) -> System:
    source = read_json(directory / "config.json")
    with needing_keys(directory):
        config = parse_config(SystemConfig, read_settings(directory, source), str(directory))
        weights = Renaming.of_folder(directory)
        for part in ("weight", "bias"):  # a tied head is stored only once
            weights.theirs.setdefault(f"ctc_head.{part}", weights.theirs[f"encoder.out.{part}"])
        rename(weights, source)
    return assemble(config, load_tokenizer(config.tokens, directory), weights.finish(directory), directory)


def read_settings(directory: Path, source: dict[str, Any]) -> Settings:
    encoder, front = source["encoder_config"], read_feature_extractor(directory)
    layers, dim, heads = encoder["num_hidden_layers"], encoder["hidden_size"], encoder["num_attention_heads"]
    require(encoder, f"{directory}: encoder_config.", hidden_act="silu", head_dim=dim // heads)
    require(front, f"{directory}: ", delta_win_length=3, logmel_floor_db=8)
    blank = source["pad_token_id"]
    return {
        "features": log_mel_settings(front) | {"style": "granite", "bins": front["num_mel_bins"]},
        "tokens": {"kind": "imported", "blank": blank, "start": blank, "end": blank},
        "model": {
            "normalize": "none",
            "subsampler": {"kind": "deltas"},
            "encoder": {
                "kind": "granite",
                "layers": layers,
                "dim": dim,
                "heads": heads,
                "feed_forward": encoder["intermediate_size"],
                "dropout": encoder["activation_dropout"],
                "chunk": encoder["context_size"],
                "kernel": encoder["conv_kernel_size"],
                "expansion": encoder["conv_expansion_factor"],
                "strides": [2 if index in encoder["subsample_layers"] else 1 for index in range(layers)],
                "conditioning": {"after": [layers // 2], "classes": encoder["vocab_size"]},
            },
            "ctc": {},
        },
        "decode": {"search": "greedy"},
    }


def rename(weights: Renaming, source: dict[str, Any]) -> None:
    encoder = source["encoder_config"]
    weights.layer("encoder.input", "encoder.input_linear")
    # Their table has rows for distances that no chunk is long enough to have.
    spare = encoder["max_position_embeddings"] - encoder["context_size"] + 1
    for index in range(encoder["num_hidden_layers"]):
        block, layer = f"encoder.blocks.{index}", f"encoder.layers.{index}"
        rename_block(weights, block, layer, pointwise="pointwise_lin")
        weights.convert(
            [f"{block}.mixer.attention.inner.distance.weight"],
            [f"{layer}.self_attn.rel_pos_emb.weight"],
            to=lambda table: [table[spare : len(table) - spare]],
            back=lambda table: [F.pad(table, (0, 0, spare, spare))],
        )
    weights.layer("encoder.conditioning.classifier", "encoder.out")
    weights.layer("encoder.conditioning.output", "encoder.out_mid")
    weights.layer("ctc.classifier", "ctc_head")
