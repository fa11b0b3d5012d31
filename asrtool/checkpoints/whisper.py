"""OpenAI's Whisper in Hugging Face's format, on the Transformer encoder and decoder."""

from pathlib import Path
from typing import Any

from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_json, require
from asrtool.config import Settings, parse_config
from asrtool.text.tokens import load_tokenizer

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")


def load(directory: Path) -> System:
    source = read_json(directory / "config.json")
    require(source, f"{directory}: ", scale_embedding=False, tie_word_embeddings=True)
    with needing_keys(directory):
        config = parse_config(SystemConfig, _settings(directory, source), str(directory))
        weights = Renaming.of_safetensors(directory)
        _rename(weights, source)
    return assemble(config, load_tokenizer(config.tokens, directory), weights.finish(directory), directory)


def _settings(directory: Path, source: dict[str, Any]) -> Settings:
    front = read_json(directory / "preprocessor_config.json")
    generation = read_json(directory / "generation_config.json")
    require(front, f"{directory}: ", sampling_rate=16000, n_fft=400, hop_length=160, dither=0)

    def stack(side: str, positions: int) -> Settings:
        return {
            "kind": "transformer",
            "layers": source[f"{side}_layers"],
            "dim": source["d_model"],
            "heads": source[f"{side}_attention_heads"],
            "feed_forward": source[f"{side}_ffn_dim"],
            "activation": source["activation_function"],
            "dropout": source["dropout"],
            "positions": positions,
        }

    prompt = {"task": [generation["no_timestamps_token_id"]]}
    if generation.get("is_multilingual"):
        prompt["task"].insert(0, generation["task_to_id"]["transcribe"])
    languages = generation["lang_to_id"] if generation.get("is_multilingual") else {}
    decoder = stack("decoder", source["max_target_positions"]) | {
        "tied": True,
        "scale_embedding": False,
        "label_smoothing": 0,
        "max_tokens": source["max_target_positions"] - 4,  # the start and the prompt take the rest
        "prompt": {
            **prompt,
            "languages": {name.strip("<|>"): token for name, token in languages.items()},
            "never": generation.get("suppress_tokens") or [],
            "never_first": generation.get("begin_suppress_tokens") or [],
            "never_from": source["eos_token_id"] + 1,  # languages, tasks and times
            "no_speech": generation["no_timestamps_token_id"] - 1,
        },
    }
    start, end, frames = (
        source["decoder_start_token_id"],
        source["eos_token_id"],
        source["max_source_positions"],
    )
    return {
        "features": {"kind": "logmel", "style": "whisper", "bins": source["num_mel_bins"], "fft": 400},
        "tokens": {"kind": "imported", "blank": start, "start": start, "end": end, "leading_space": True},
        "model": {
            "normalize": "none",
            "subsampler": {"kind": "whisper", "dim": source["d_model"], "window": 2 * frames},
            "encoder": stack("encoder", frames) | {"input": "none"},
            "decoder": decoder,
        },
        # By their sum, hypotheses that end after the first clause win.
        "decode": {"beam": 5, "per_token": True, "batch_seconds": 240},
    }


def _rename(weights: Renaming, source: dict[str, Any]) -> None:
    weights.layer("subsampler.first", "model.encoder.conv1")
    weights.layer("subsampler.second", "model.encoder.conv2")
    weights.module("decoder.embedding", "model.decoder.embed_tokens")
    weights.theirs.pop("proj_out.weight", None)  # a second copy of the tied embedding
    for side in ("encoder", "decoder"):
        weights.module(f"{side}.positions.table", f"model.{side}.embed_positions")
        weights.module(f"{side}.norm", f"model.{side}.layer_norm")
        attentions = {"self_attention": "self_attn"} | (
            {"cross_attention": "encoder_attn"} if side == "decoder" else {}
        )
        for index in range(source[f"{side}_layers"]):
            block, layer = f"{side}.blocks.{index}", f"model.{side}.layers.{index}"
            for ours, theirs in attentions.items():
                weights.module(f"{block}.{ours}.norm", f"{layer}.{theirs}_layer_norm")
                weights.attention(f"{block}.{ours}.inner", f"{layer}.{theirs}", PROJECTIONS)
            weights.feed_forward(
                f"{block}.feed_forward", f"{layer}.final_layer_norm", f"{layer}.fc1", f"{layer}.fc2"
            )
