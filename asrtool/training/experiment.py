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

from asrtool.checkpoints.model_dir import MODEL_FILES, WEIGHTS, SystemConfig, save_system
from asrtool.config import Settings
from asrtool.data.audio import ReadOptions
from asrtool.data.digests import TRAINED_ON, read_training_record
from asrtool.files import file_name
from asrtool.inference.attention_maps import save_attention
from asrtool.inference.segmenting import PIECE_SECONDS
from asrtool.outputs import OutputFolder
from asrtool.training.baseline import COMPARISON, Baseline, DevScorer
from asrtool.training.checkpoints import Record
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Example
from asrtool.training.decoding_files import DecodingFiles, decoding_files, lm_sources
from asrtool.training.finetune import load_experiment, merge_with_source
from asrtool.training.fit import Callback, fit
from asrtool.training.ranks import joined
from asrtool.training.speech import SpeechTask
from asrtool.training.speech_setup import build_task

AnyPath = str | os.PathLike[str]


@dataclass(frozen=True)
class TrainResult:
    model: Path  # the model directory
    # The model's `dev_loss`, each head's part of it, and its greedy `dev_error` in percent.
    scores: Record
    history: list[Record]  # each epoch's line of log.jsonl
    kept_source: bool = False  # fine-tuning did not help, so the model is its source, with only a `dev_error`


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
    overrides = [f"train.dev_unit={unit}", *overrides] if unit else overrides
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
        inherited = start.config if start and not start.headless else None  # of a source that can transcribe
        del start  # its weights are as large as the model's
        folder.check([COMPARISON] if inherited else [])
        model.check([*MODEL_FILES, TRAINED_ON, *decoding_files(settings)])
        pictures.check(file_name(x.utterance.id) + end for x in _plotted(task) for end in (".png", ".npy"))
        baseline = None
        if inherited and ranks.leads:
            baseline = Baseline.measure(task.config, DevScorer(dev_dir, reading, task.rules, place))
        history = fit(task, callbacks)
        task.model.phones = None
        merge_with_source(task.model, task.config)
        result = TrainResult(model.path, task.evaluate(ranks.share(task.dev_batches())), history)
        if ranks.leads:
            _save_model(task, inherited, model)
            _plot_attention(task, pictures)
            files = DecodingFiles(task, model)
            files.add_lm(train_dir, dev_dir)
            files.add_tuned(dev_dir, reading, unit or settings.train.dev_unit, overrides)
            task.model.to("meta")  # frees the weights, which the comparison loads again
            if baseline and baseline.choose(model, folder, settings.train.must_beat_source):
                files.forget()
                result = replace(result, scores={"dev_error": baseline.error}, kept_source=True)
        return ranks.gather(result)[0]


def _as_yaml_gives(config: Mapping[str, Any]) -> Settings:
    """With strings for paths."""
    return json.loads(json.dumps(dict(config), default=os.fspath))


def _keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Training seeds torch's generators, which are the caller's too."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def _piece_seconds(task: SpeechTask, source: SystemConfig | None) -> float:
    """A model does badly on audio much longer than it has heard, so long recordings are cut to that."""
    longest = float(np.quantile(task.whole_set.seconds(), 0.99))
    if task.whole_set.pack:
        longest = max(longest, min(task.config.train.batch_seconds, sum(task.whole_set.seconds())))
    heard, given = float(np.clip(longest, 1, PIECE_SECONDS).round(1)), task.config.decode.piece_seconds
    if source is None or given != source.decode.piece_seconds:
        return given or heard
    # A decoder soon learns to stop where the new clips stop. The other heads follow the frames to their end.
    return heard if task.model.decoder else max(given or PIECE_SECONDS, heard)


def _save_model(task: SpeechTask, source: SystemConfig | None, out: OutputFolder) -> None:
    system = task.system
    decode = system.config.decode.model_copy(update={"piece_seconds": _piece_seconds(task, source)})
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
