"""NVIDIA's cache-aware streaming models in Hugging Face's format: Parakeet's transducer, made causal."""

from pathlib import Path
from typing import Any

from asrtool.checkpoints import parakeet
from asrtool.checkpoints.model_dir import System, SystemConfig, assemble
from asrtool.checkpoints.translate import Renaming, needing_keys, read_feature_extractor, read_json, require
from asrtool.config import Settings, parse_config
from asrtool.text.tokens import load_tokenizer

LOOKAHEADS = (13, 6, 1, 0)  # those of the first model, where a folder does not list its own


def load(directory: Path) -> System:
    source = read_json(directory / "config.json")
    with needing_keys(directory):
        config = parse_config(SystemConfig, _settings(directory, source), str(directory))
        weights, encoder = Renaming.of_folder(directory), source["encoder_config"]
        pairs = range(encoder["subsampling_factor"] // 4)
        stages = [f"layers.{index}.{kind}_conv" for index in pairs for kind in ("depthwise", "pointwise")]
        parakeet.rename_encoder(weights, encoder, ["conv_in", *stages])
        parakeet.rename_transducer(weights, source)
    return assemble(config, load_tokenizer(config.tokens, directory), weights.finish(directory), directory)


def _settings(directory: Path, source: dict[str, Any]) -> Settings:
    require(read_feature_extractor(directory), f"{directory}: ", mel_filters_dtype="float32")
    settings, encoder = parakeet.read_settings(directory, source), source["encoder_config"]
    # They count the frames of a chunk after its first, and the processor lists those that were trained.
    processor = directory / "processor_config.json"
    listed = read_json(processor).get("supported_num_lookahead_tokens") if processor.exists() else None
    default = encoder["default_num_lookahead_tokens"]
    chunks = sorted({ahead + 1 for ahead in [default, *(listed or LOOKAHEADS)] if ahead <= default})
    streaming = {"chunks": chunks, "left": encoder["sliding_window"] - 1, "full_context": 0}
    settings["features"]["style"] = "nemotron"
    settings["model"]["subsampler"]["causal"] = True
    settings["model"]["encoder"] |= {"conv_norm": "layer", "streaming": streaming}
    return settings
