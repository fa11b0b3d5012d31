"""A Whisper, Parakeet, Granite or wav2vec2 as a transformers folder, by its importer's table in reverse."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from asrtool.checkpoints import granite, parakeet, wav2vec2, whisper
from asrtool.checkpoints.model_dir import WEIGHTS, System, SystemConfig
from asrtool.checkpoints.sources import load_model
from asrtool.checkpoints.translate import Renaming, read_json
from asrtool.config import Settings, differences, parse_config
from asrtool.errors import UserError
from asrtool.export import check
from asrtool.export import transformers_configs as configs
from asrtool.export.restoring import Restoring
from asrtool.export.transformers_configs import (
    CONFIG,
    FRONT,
    GENERATION,
    LETTERS,
    PROCESSOR,
    TOKENIZER,
    Files,
)
from asrtool.export.transformers_tokens import save_tokenizer
from asrtool.runtime.weights import save_weights
from asrtool.text.imported_tokens import TOKENIZER_FILE

FILES: tuple[str, ...] = (CONFIG, FRONT, GENERATION, LETTERS, PROCESSOR, TOKENIZER, TOKENIZER_FILE, WEIGHTS)
FILES += ("added_tokens.json", "special_tokens_map.json")  # never written, but transformers would read them
# Settings that only training or the search reads.
UNUSED = ("dropout", "label_smoothing", "max_tokens", "prompt", "ctc.weight", "ctc.spelling")


class Family(NamedTuple):
    name: str
    files: Callable[[System], Files]
    read_settings: Callable[[Path, Settings], Settings]
    rename: Callable[[Renaming, Settings], None]
    adjust: Callable[[dict[str, Tensor], System], None]  # where its weights are not ours one for one


def refuse_unsuited(system: System) -> None:
    if _kinds(system) not in FAMILIES:
        raise UserError(
            "transformers has no model with a {} subsampler and a {} encoder, ".format(*_kinds(system))
            + f"and only a Whisper, Parakeet, Granite or wav2vec2 can be written back{_remedy(system)}"
        )


def usage(system: System, out: Path) -> str:
    loading = f"load it with transformers.pipeline('automatic-speech-recognition', {str(out)!r})"
    prompt = system.model.decoder.prompt if system.model.decoder else None
    if prompt and prompt.timestamps is None:
        return f"{loading}\nit has learnt to write no timestamps: give faster-whisper without_timestamps=True"
    if system.config.tokens.kind == "grapheme":
        return f"{loading}\nit writes Hangul as jamo: join them with unicodedata.normalize('NFC', text)"
    return loading


def score_clips(system: System, folder: Path, clips: Sequence[Tensor]) -> list[Tensor]:
    """As `check.score_clips`, but from the files in `folder`, which the importer reads."""
    return check.score_clips(load_model(folder), clips)


def _kinds(system: System) -> tuple[str, str]:
    return system.config.model.subsampler.kind, system.config.model.encoder.kind


def _remedy(system: System) -> str:
    return "" if system.model.decoder else "; use --to onnx"


def write(system: System, folder: Path, precision: str) -> None:
    """The model has one head, and is written in fp32."""
    family = FAMILIES[_kinds(system)]
    files = family.files(system)
    for name, contents in files.items():
        (folder / name).write_text(json.dumps(contents, indent=2, ensure_ascii=False) + "\n", "utf-8")
    if LETTERS not in files:
        save_tokenizer(system.tokenizer, folder)
    source = read_json(folder / CONFIG)
    _check_same_shape(system, family.read_settings(folder, source), family.name)
    weights = Restoring(system.model.state_dict(), getattr(system.config.model.encoder, "heads", 1))
    family.rename(weights, source)
    family.adjust(weights.theirs, system)
    save_weights(weights.theirs, folder / WEIGHTS, {"format": "pt"})


def _check_same_shape(system: System, imported: Settings, name: str) -> None:
    """`imported` is what the importer makes of the files that were written."""
    ours, theirs = system.config.settings(), parse_config(SystemConfig, imported, name).settings()
    for section in ("features", "model"):
        for key, (value, other) in differences(ours[section], theirs[section], section).items():
            if not any(f".{name}" in key for name in UNUSED):
                raise UserError(
                    f"this model has {key} = {_brief(value)}, where transformers' {name} has {_brief(other)}"
                    f"{_remedy(system)}"
                )


def _brief(value: object) -> object:
    return "{...}" if isinstance(value, dict) else json.dumps(value)


def _drop_key_biases(weights: dict[str, Tensor], system: System) -> None:
    """Such a bias adds the same to all of a query's scores, which the softmax takes away."""
    for name in [name for name in weights if name.endswith("k_proj.bias")]:
        del weights[name]


def _start_from_blank(weights: dict[str, Tensor], system: System) -> None:
    """Their predictor starts from the blank. Ours never reads it, so its row is free for our start."""
    if system.model.transducer:
        vocabulary, table = system.tokenizer.vocabulary, weights["decoder.embedding.weight"].clone()
        table[vocabulary.blank] = table[vocabulary.start]
        weights["decoder.embedding.weight"] = table


def _absorb_granite_biases(weights: dict[str, Tensor], system: System) -> None:
    """Its queries, keys, values and depthwise convolutions have none, and full fine-tuning trains ours."""
    _drop_key_biases(weights, system)
    for layer in [name.removesuffix(".norm_out.bias") for name in weights if name.endswith(".norm_out.bias")]:
        mean, norm, output = (f"{layer}.{name}" for name in GRANITE_ABSORBERS)
        weights[mean] = weights[mean] - weights.pop(f"{layer}.conv.depthwise_conv.bias")
        query, value, out = (weights[f"{layer}.self_attn.{name}_proj.weight"].double() for name in "qvo")
        query_bias, value_bias = (
            weights.pop(f"{layer}.self_attn.{name}_proj.bias").double() for name in "qv"
        )
        # The shift of the attention's input that gives the queries their bias also moves the values.
        shift = torch.linalg.solve_ex(query, query_bias).result if query_bias.any() else query_bias
        weights[norm] = (weights[norm] + shift).float()
        weights[output] = (weights[output] + out @ (value_bias - value @ shift)).float()


def _add_prefix(weights: dict[str, Tensor], system: System) -> None:
    """The importer takes names with it and without."""
    for name in [name for name in weights if not name.startswith("lm_head.")]:
        weights[f"{configs.wav2vec2_family(system).lower()}.{name}"] = weights.pop(name)


def _whisper_settings(folder: Path, source: Settings) -> Settings:
    return whisper.model_settings(source, {}, {})


GRANITE_ABSORBERS = ("conv.norm.running_mean", "norm_self_att.bias", "self_attn.o_proj.bias")
# By the kinds of their subsampler and encoder.
FAMILIES = {
    ("whisper", "transformer"): Family(
        "Whisper", configs.whisper_files, _whisper_settings, whisper.rename, _drop_key_biases
    ),
    ("depthwise", "conformer"): Family(
        "Parakeet", configs.parakeet_files, parakeet.read_settings, parakeet.rename, _start_from_blank
    ),
    ("deltas", "granite"): Family(
        "Granite", configs.granite_files, granite.read_settings, granite.rename, _absorb_granite_biases
    ),
    ("waveform", "wav2vec2"): Family(
        "wav2vec2", configs.wav2vec2_files, wav2vec2.read_settings, wav2vec2.rename, _add_prefix
    ),
}
