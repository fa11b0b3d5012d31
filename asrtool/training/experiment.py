"""`asrtool.train`: from a config and two data directories to a model directory."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from asrtool.checkpoints.model_dir import MODEL_FILES, WEIGHTS, System, save_system
from asrtool.config import Settings
from asrtool.data.audio import ReadOptions
from asrtool.data.digests import TRAINED_ON, read_training_record
from asrtool.files import file_name
from asrtool.inference.attention_maps import save_attention
from asrtool.inference.segmenting import PIECE_SECONDS
from asrtool.outputs import OutputFolder
from asrtool.training.checkpoints import Record
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Example
from asrtool.training.decoding_files import DecodingFiles, decoding_files, lm_sources
from asrtool.training.finetune import load_experiment
from asrtool.training.fit import Callback, fit
from asrtool.training.ranks import joined
from asrtool.training.speech import SpeechTask
from asrtool.training.speech_setup import build_task

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainResult:
    model: Path  # the model directory
    scores: Record  # the model's `dev_loss`, each head's part of it, and its greedy `dev_error` in percent
    history: list[Record]  # each epoch's line of log.jsonl


def train(
    config: AnyPath | Mapping[str, Any],
    train: AnyPath,
    dev: AnyPath,
    out: AnyPath,
    *,
    overrides: Sequence[str] = (),
    init: AnyPath | None = None,
    callbacks: Sequence[Callback] = (),
    device: str = "auto",
    unit: Literal["word", "char"] | None = None,
    channel: int | Literal["mean"] | None = None,
    allow_commands: bool = False,
    skip_bad: bool = False,
    trust_code: bool = False,
    overwrite: bool = False,
) -> TrainResult:
    """Do all that a config asks in the directory `out`, or go on with a run that was stopped there.

    Each callback gets each epoch's record, once that epoch is saved. `overrides` are the `KEY=VALUE` of
    `--set`, and the other keywords are the options of `asrtool train`. A mistake raises `UserError`.
    """
    train_dir, dev_dir = Path(train), Path(dev)
    reading = ReadOptions(channel, allow_commands, skip_bad)
    source = _as_yaml_gives(config) if isinstance(config, Mapping) else Path(config)
    settings, start = load_experiment(
        ExperimentConfig, source, overrides, init, train_dir=train_dir, reading=reading, trust_code=trust_code
    )
    inputs = [source] if isinstance(source, Path) else []
    inputs += lm_sources(settings.lm) if settings.lm else []
    inputs += [Path(settings.init, WEIGHTS)] if settings.init else []
    folder = OutputFolder(Path(out), "train", overwrite, inputs)
    model, pictures = (replace(folder, path=folder.path / name) for name in ("model", "attention"))

    with joined(device) as (ranks, place), ranks.holding(folder.path), _keeping_random_state(place):
        task = build_task(settings, train_dir, dev_dir, folder, place, reading, ranks, start)
        model.check([*MODEL_FILES, TRAINED_ON, *decoding_files(settings)])
        pictures.check(file_name(x.utterance.id) + end for x in _plotted(task) for end in (".png", ".npy"))
        history = fit(task, callbacks)
        scores = task.evaluate(ranks.share(task.dev_batches()))
        if ranks.leads:
            _save_model(task, start, model)
            _plot_attention(task, pictures)
            files = DecodingFiles(task, model)
            files.add_lm(train_dir, dev_dir)
            files.add_tuned(dev_dir, reading, unit or settings.train.dev_unit, overrides)
        ranks.wait()
    return TrainResult(model.path, scores, history)


def _as_yaml_gives(config: Mapping[str, Any]) -> Settings:
    """With strings for paths."""
    return json.loads(json.dumps(dict(config), default=os.fspath))


def _keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Training seeds torch's generators, which are the caller's too."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _save_model(task: SpeechTask, start: System | None, out: OutputFolder) -> None:
    system = task.system
    # A model does badly on audio much longer than it has heard, so long recordings are cut to that.
    heard = float(np.clip(np.quantile(task.whole_set.seconds(), 0.99), 1, PIECE_SECONDS).round(1))
    seconds = system.config.decode.piece_seconds
    if start and seconds == start.config.decode.piece_seconds:
        seconds = max(seconds or PIECE_SECONDS, heard)
    decode = system.config.decode.model_copy(update={"piece_seconds": seconds or heard})
    system = replace(system, config=system.config.model_copy(update={"decode": decode}))

    digests = {digest for column in task.whole_set.digests.values() for digest in column if digest}
    if task.config.init:
        digests |= read_training_record(Path(task.config.init))
    save_system(system, out, {TRAINED_ON: "".join(f"{digest}\n" for digest in sorted(digests)).encode()})


def _plotted(task: SpeechTask) -> list[Example]:
    examples, count = task.dev_set.examples, task.config.train.attention_plots if task.model.decoder else 0
    return [examples[index] for index in np.random.default_rng(0).permutation(len(examples))[:count]]


def _plot_attention(task: SpeechTask, out: OutputFolder) -> None:
    if examples := _plotted(task):
        with out.staging() as scratch:
            for example in examples:
                features = task.dev_set.source.read(example.utterance)
                save_attention(task.system, example.utterance.id, features, example.tokens.tolist(), scratch)
