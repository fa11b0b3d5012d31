"""NVIDIA's Parakeet in Hugging Face's format: a FastConformer under CTC or under a transducer."""

from pathlib import Path
from typing import Any

import torch

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_feature_extractor, read_json, require
from asrtool.config import Settings, parse_config
from asrtool.text.tokens import load_tokenizer


def load(directory: Path) -> System:
    source = read_json(directory / "config.json")
    with needing_keys(directory):
        config = parse_config(SystemConfig, read_settings(directory, source), str(directory))
        weights = Renaming.of_folder(directory)
        rename(weights, source)
    return assemble(config, load_tokenizer(config.tokens, directory), weights.finish(directory), directory)


def read_settings(directory: Path, source: dict[str, Any]) -> Settings:
    encoder, front = source["encoder_config"], read_feature_extractor(directory)
    require(front, f"{directory}: ", preemphasis=0.97)
    require(
        encoder,
        f"{directory}: encoder_config.",
        hidden_act="silu",
        subsampler_hidden_act="relu",
        subsampling_conv_kernel_size=3,
        subsampling_conv_stride=2,
        num_key_value_heads=encoder["num_attention_heads"],
    )
    model = {
        "normalize": "none",
        "subsampler": {
            "kind": "depthwise",
            "width": encoder["subsampling_conv_channels"],
            "factor": encoder["subsampling_factor"],
        },
        "encoder": {
            "kind": "conformer",
            "layers": encoder["num_hidden_layers"],
            "dim": encoder["hidden_size"],
            "heads": encoder["num_attention_heads"],
            "feed_forward": encoder["intermediate_size"],
            "kernel": encoder["conv_kernel_size"],
            "dropout": encoder["dropout"],
        },
    }
    if source["model_type"] == "parakeet_ctc":
        blank, model["ctc"] = source["pad_token_id"], {}
    else:
        blank, width = source["blank_token_id"], source["decoder_hidden_size"]
        model["transducer"] = {
            "predictor": {"kind": "lstm", "dim": width, "layers": source["num_decoder_layers"]},
            "joint_dim": width,
            "activation": source["hidden_act"],
            "durations": source.get("durations", []),
        }
    return {
        "features": log_mel_settings(front) | {"style": "nemo", "bins": front["feature_size"]},
        "tokens": {"kind": "imported", "blank": blank, "start": blank, "end": blank},
        "model": model,
        # Frames are 80 ms long, so fast speech comes near one token to a frame.
        "decode": {"search": "greedy", "max_length_ratio": 3},
    }


def log_mel_settings(front: dict[str, Any]) -> Settings:
    return {
        "kind": "logmel",
        "sample_rate": front["sampling_rate"],
        "fft": front["n_fft"],
        "frame_length_ms": 1000 * front["win_length"] / front["sampling_rate"],
        "frame_shift_ms": 1000 * front["hop_length"] / front["sampling_rate"],
    }


def rename(weights: Renaming, source: dict[str, Any]) -> None:
    # The gaps in their numbering are the activations.
    stages = (0, 2, 3, 5, 6)[: 1 + source["encoder_config"]["subsampling_factor"] // 2]
    rename_encoder(weights, source["encoder_config"], [f"layers.{index}" for index in stages])
    if source["model_type"] == "parakeet_ctc":
        weights.layer("ctc.classifier", "ctc_head", pointwise=True)
    else:
        rename_transducer(weights, source)


def rename_encoder(weights: Renaming, encoder: dict[str, Any], stages: list[str]) -> None:
    """`stages` are the names of the subsampler's convolutions."""
    for ours, theirs in enumerate(stages):
        weights.layer(f"subsampler.stages.{ours}.conv", f"encoder.subsampling.{theirs}")
    weights.layer("encoder.input", "encoder.subsampling.linear")
    weights.channels_last("encoder.input.weight", encoder["subsampling_conv_channels"])
    if not encoder["scale_input"]:
        weights.scale("encoder.input", encoder["hidden_size"] ** -0.5)
    for index in range(encoder["num_hidden_layers"]):
        block, layer = f"encoder.blocks.{index}", f"encoder.layers.{index}"
        rename_block(weights, block, layer)
        positions = ("relative_k_proj", "bias_u", "bias_v")
        weights.relative_positions(f"{block}.mixer.attention.inner", f"{layer}.self_attn", positions)


def rename_block(weights: Renaming, block: str, layer: str, pointwise: str = "pointwise_conv") -> None:
    """One of transformers' Conformer blocks, but for its positions."""
    for half, name in (("before", "feed_forward1"), ("after", "feed_forward2")):
        linear = f"{layer}.{name}.linear"
        weights.feed_forward(f"{block}.{half}", f"{layer}.norm_{name}", f"{linear}1", f"{linear}2")
    mixer, projections = f"{block}.mixer", ("q_proj", "k_proj", "v_proj", "o_proj")
    weights.module(f"{mixer}.attention.norm", f"{layer}.norm_self_att")
    weights.attention(f"{mixer}.attention.inner", f"{layer}.self_attn", projections)
    weights.convolution_module(f"{mixer}.convolution", f"{layer}.norm_conv", f"{layer}.conv", pointwise)
    weights.module(f"{block}.norm", f"{layer}.norm_out")


def rename_transducer(weights: Renaming, source: dict[str, Any]) -> None:
    weights.module("transducer.embedding", "decoder.embedding")
    for index in range(source["num_decoder_layers"]):
        for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            weights.tensor(f"transducer.predictor.cells.{index}.{part}", f"decoder.lstm.{part}_l{index}")
    weights.tensor("transducer.from_labels.weight", "decoder.decoder_projector.weight")
    weights.tensor("transducer.from_frames.weight", "encoder_projector.weight")
    weights.convert(  # the two projections are added, so one bias does for both
        ["transducer.from_frames.bias"],
        ["encoder_projector.bias", "decoder.decoder_projector.bias"],
        to=lambda first, second: [first.float() + second],
        back=lambda both: [both, torch.zeros_like(both)],
    )
    outputs = ("classifier", "duration") if source.get("durations") else ("classifier",)
    for part in ("weight", "bias"):
        weights.convert(
            [f"transducer.{output}.{part}" for output in outputs],
            [f"joint.head.{part}"],
            to=lambda both: both.tensor_split([source["vocab_size"]] * (len(outputs) - 1)),
            back=lambda *parts: [torch.cat(parts)],
        )
