"""Starting from another model: its settings, its tokens, and those of its weights that still fit."""

import json
import logging
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.checkpoints.sources import load_model
from asrtool.config import Settings, differences, load_config, load_settings
from asrtool.data.audio import DEFAULTS, ReadOptions
from asrtool.errors import UserError
from asrtool.models.chunks import drop_future_taps
from asrtool.models.head import token_weights
from asrtool.models.model import Model
from asrtool.models.prompt import PromptConfig
from asrtool.text.tokens import Tokenizer, build_tokenizer
from asrtool.training.by_corpus import choose_overrides, measure
from asrtool.training.config import ExperimentConfig
from asrtool.training.lora import merge_lora
from asrtool.training.optimizers import matching_weights

log = logging.getLogger(__name__)

E = TypeVar("E", bound=ExperimentConfig)

HEADS = ("ctc", "decoder", "transducer")
# What may differ from the source in the parts that are taken over: the rest would change their meaning.
ADJUSTABLE = ("dropout", "subsampler.window")
STREAMING = "model.encoder.streaming"  # it may be added or changed, but causal convolutions stay causal


def load_experiment(
    cls: type[E],
    given: Path | Settings | None,
    overrides: Sequence[str],
    init: str | os.PathLike[str] | None = None,
    *,
    train_dir: Path | None = None,
    reading: ReadOptions = DEFAULTS,
    trust_code: bool = False,
) -> tuple[E, System | None]:
    """The config, and the model that its `init` names.

    Each of these wins over those before it: that model's settings, the given ones, the rows of
    `by_corpus` that hold for `train_dir`, and the overrides.
    """
    overrides = [*overrides, f"init={json.dumps(os.fspath(init), ensure_ascii=False)}"] if init else overrides
    name = load_settings(cls, given, overrides).get("init")
    source = load_model(name, trust_code, need_head=False) if isinstance(name, str) else None
    inherited = source.config.settings() if source else {}
    config = load_config(cls, given, overrides, inherited)
    if config.by_corpus and train_dir:
        chosen = choose_overrides(config.by_corpus, measure(train_dir, reading))
        config = load_config(cls, given, [*chosen, *overrides], inherited)
    for key, (theirs, ours) in differences(inherited, config.settings()).items():
        part = key.removeprefix("model.").split(".")[0]
        if (
            part not in ("tokens", "decode", *HEADS)
            and key.split(".")[0] in inherited
            and not key.endswith(ADJUSTABLE)
            and not (key.startswith(STREAMING) and ours is not None)
        ):
            raise UserError(
                f"{name} has {key} = {theirs}, and the config has {ours}; its weights suit only its own "
                "features and encoder, so leave those out of the config"
            )
    if STREAMING in differences(inherited, config.settings()) and source:  # which would not stream
        config = _with_training(config, must_beat_source=False, source_share=0)
    return config, source


def _with_training(config: E, **changes: object) -> E:
    return config.model_copy(update={"train": config.train.model_copy(update=changes)})


def choose_tokens(
    config: ExperimentConfig, source: System | None, texts: Sequence[str]
) -> tuple[ExperimentConfig, Tokenizer]:
    """The source's tokens, unless the config asks for others."""
    decoder = config.model.decoder
    if source is None or source.headless or config.train.new_tokens or config.tokens != source.config.tokens:
        if decoder and decoder.prompt:  # it is spelt in the old tokens
            config = _with_prompt(config, None)
        return config, build_tokenizer(config.tokens, texts)
    if decoder and decoder.prompt and (config.model.ctc or config.model.transducer):
        raise UserError(
            f"{config.init}'s tokens begin with a prompt, which only its decoder can learn; "
            "for other heads give new tokens, as in --set 'tokens={kind: unigram, size: 500}'"
        )
    if decoder and decoder.prompt and decoder.prompt.languages and not config.decode.language:
        raise UserError(
            f"{config.init} must be told the data's language: add --set decode.language=en, or another"
        )
    if decoder and decoder.prompt:  # the transcripts have no timestamps, so it will forget how to write them
        config = _with_prompt(config, decoder.prompt.model_copy(update={"timestamps": None}))
    return config, source.tokenizer


def _with_prompt(config: ExperimentConfig, prompt: PromptConfig | None) -> ExperimentConfig:
    assert config.model.decoder
    decoder = config.model.decoder.model_copy(update={"prompt": prompt})
    return config.model_copy(update={"model": config.model.model_copy(update={"decoder": decoder})})


@torch.no_grad()
def copy_weights(source: System, system: System) -> set[str]:
    """All below the heads, and each head that has kept its shape, with the rows of the tokens in both.

    Gives the names of the weights that are new, in whole or in part.
    """
    old_rows = {piece: row for row, piece in enumerate(source.tokenizer.pieces)}
    rows = {row: old_rows[piece] for row, piece in enumerate(system.tokenizer.pieces) if piece in old_rows}
    old, new = source.tokenizer.vocabulary, system.tokenizer.vocabulary
    rows |= {new.start: old.start, new.end: old.end, new.blank: old.blank}
    if system.tokenizer is source.tokenizer:
        rows = {row: row for row in range(new.size)}

    theirs, by_token = source.model.state_dict(), token_weights(system.model)
    new_weights = set() if system.tokenizer is source.tokenizer else set(by_token)

    def fits(name: str, weight: Tensor) -> bool:
        first = int(name in by_token)  # the first axis that must agree
        return name in theirs and weight.shape[first:] == theirs[name].shape[first:]

    for part, module in system.model.named_children():
        ours = module.state_dict(prefix=f"{part}.")
        if not all(fits(name, weight) for name, weight in ours.items()):
            log.info(f"model.{part} is not the source's, and starts from random weights")
            new_weights |= ours.keys()
            continue
        if part in HEADS and system.tokenizer is not source.tokenizer:
            log.info(f"model.{part}: {len(rows)} of the {new.size} new tokens keep the source's weights")
        for name, weight in ours.items():
            if name in by_token:
                weight[list(rows)] = theirs[name][list(rows.values())].to(weight)
            else:
                weight.copy_(theirs[name])
    if system.model.encoder.chunks and not source.model.encoder.chunks:
        drop_future_taps(system.model.encoder)
    return new_weights


def settle_source_share(config: ExperimentConfig, new_weights: set[str]) -> ExperimentConfig:
    """New weights have learnt to suit the tuned ones, so then nothing may move back towards the source."""
    if not (new_weights and config.train.source_share):
        return config
    log.info("train.source_share is not applied, since the tokens or a head are not the source's")
    return _with_training(config, source_share=0)


@torch.no_grad()
def merge_with_source(model: Model, config: ExperimentConfig) -> None:
    """Leave a plain model, `train.source_share` of the way back to its source (Wortsman et al. 2022).

    On that line, what was forgotten comes back sooner than what was learnt is lost.
    """
    share = config.train.source_share
    if config.train.lora:  # it holds the source's weights, so a large model is not in memory twice
        merge_lora(model, 1 - share)
    elif config.init and share:
        theirs = load_model(config.init, trust_code=True).model.state_dict()  # it was trusted at the start
        for name, weight in chain(model.named_parameters(), model.named_buffers()):
            if name in theirs and weight.is_floating_point():
                weight.lerp_(theirs[name].to(weight), share)


def freeze(model: Model, patterns: Sequence[str]) -> None:
    for pattern in patterns:
        for weight in matching_weights(model, pattern, "train.freeze"):
            weight.requires_grad_(False)
    if not any(weight.requires_grad for weight in model.parameters()):
        raise UserError("train.freeze covers every weight, so nothing would be trained; narrow it")
