"""From a config and two data directories to a model directory."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from asrtool.checkpoints.model_dir import System, save_system
from asrtool.data.archives import matrix_shape
from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.errors import UserError
from asrtool.features.augment import NoiseMixer
from asrtool.features.source import FeatureSource, match_features, read_settings, with_speeds
from asrtool.features.spectral import ExternalConfig
from asrtool.inference.attention_maps import save_attention
from asrtool.inference.segmenting import PIECE_SECONDS
from asrtool.inference.word_times import can_time_words
from asrtool.models.model import Model
from asrtool.search.decoding import search_weights
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Dataset, select_examples
from asrtool.training.finetune import choose_tokens, copy_weights, freeze
from asrtool.training.fit import fit
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.speech import SpeechTask

log = logging.getLogger(__name__)


def train(
    config: ExperimentConfig,
    train_dir: Path,
    dev_dir: Path,
    directory: Path,
    device: torch.device,
    options: ReadOptions,
    ranks: Ranks = ALONE,
    start: System | None = None,
) -> Path:
    """Train in `directory`, going on from its checkpoint if it has one. Returns the model directory."""
    with ranks.holding(directory):
        task = SpeechTask(*prepare(config, train_dir, dev_dir, device, options, start), directory, ranks)
        fit(task)
        if ranks.leads:
            added = directory.glob("model/*")  # since an earlier run, as a language model may be
            save_system(_with_piece_seconds(task.system, task.train_set, start), directory / "model", added)
            _plot_attention(task.system, task.dev_set, config.train.attention_plots, directory / "attention")
        ranks.wait()
    return directory / "model"


def _with_piece_seconds(system: System, train_set: Dataset, start: System | None) -> System:
    """A model does badly on audio much longer than it has heard, so long recordings are cut to that."""
    heard = float(np.clip(np.quantile(train_set.seconds(), 0.99), 1, PIECE_SECONDS).round(1))
    seconds = system.config.decode.piece_seconds
    if start and seconds == start.config.decode.piece_seconds:
        seconds = max(seconds or PIECE_SECONDS, heard)
    decode = system.config.decode.model_copy(update={"piece_seconds": seconds or heard})
    return replace(system, config=system.config.model_copy(update={"decode": decode}))


def prepare(
    config: ExperimentConfig,
    train_dir: Path,
    dev_dir: Path,
    device: torch.device,
    options: ReadOptions,
    start: System | None = None,
) -> tuple[ExperimentConfig, System, Dataset, Dataset]:
    """The config as the data settles it, a new model with its tokens, and the training and dev sets."""
    training, dev = read_data_dir(train_dir, need_text=True), read_data_dir(dev_dir, need_text=True)
    if config.model.transducer and config.model.transducer.durations:
        raise UserError(
            "a transducer that predicts durations cannot be trained; give its encoder another head, "
            "as with --set model.transducer=null --set 'model.ctc={}'"
        )
    if start is None:
        config = _adopt_foreign_features(config, train_dir, training)
    training = with_speeds(match_features(train_dir, training, config.features), config.augment.speeds)
    dev = match_features(dev_dir, dev, config.features)
    _check_augmentation(config, train_dir, training)

    # Each transcript once, however many speeds it has.
    texts = [utterance.text or "" for utterance in training if utterance.speed == training[0].speed]
    config, tokenizer = choose_tokens(config, start, texts)
    torch.manual_seed(config.train.seed)
    system = System(
        config, tokenizer, Model(config.model, config.features.dim, tokenizer.vocabulary).to(device)
    )
    search_weights(system.model, config.decode)
    if config.augment.splice and not can_time_words(system.model):
        raise UserError(
            "augment.splice needs a CTC or transducer head to find the words; add --set augment.splice=null"
        )
    if start:
        copy_weights(start, system)
    if system.model.speller:
        system.model.speller.learn_spellings(tokenizer)
    freeze(system.model, config.train.freeze)

    source, noise = FeatureSource(config.features, options), None
    if config.augment.noise:
        noise = NoiseMixer(config.augment.noise, source.audio_config().sample_rate, options)
    limit, pin = config.train.max_seconds, device.type == "cuda"
    train_set = Dataset(
        *select_examples(training, source, system, limit), source, noise, config.augment.specaugment, pin
    )
    return config, system, train_set, Dataset(*select_examples(dev, source, system, limit), source)


def _adopt_foreign_features(
    config: ExperimentConfig, directory: Path, utterances: list[Utterance]
) -> ExperimentConfig:
    """Another tool's features, without audio, are all there is to train on. The model must record that."""
    entries = [utterance.features for utterance in utterances if utterance.features and not utterance.audio]
    if not entries or read_settings(directory) or isinstance(config.features, ExternalConfig):
        return config
    bins = next((bins for frames, bins in map(matrix_shape, entries) if frames), 1)
    log.warning(
        "%s: training on its %d-bin features of unknown settings; the model will not take audio",
        directory,
        bins,
    )
    external = ExternalConfig(bins=bins, frame_shift_ms=config.features.frame_shift_ms)
    return config.model_copy(update={"features": external})


def _check_augmentation(config: ExperimentConfig, directory: Path, utterances: list[Utterance]) -> None:
    external = isinstance(config.features, ExternalConfig)
    for utterance in utterances:
        if utterance.audio and not external:
            continue
        if config.augment.noise or (not utterance.features and utterance.speed != 1):
            remedy = "augment.noise=null" if config.augment.noise else "'augment.speeds=[1]'"
            raise UserError(
                f"{directory}: augmenting needs audio, and only features can be used; add --set {remedy}"
            )


def _plot_attention(system: System, dev_set: Dataset, count: int, directory: Path) -> None:
    if system.model.decoder is None:
        return
    system.model.eval()
    for index in np.random.default_rng(0).permutation(len(dev_set.examples))[:count]:
        utterance, _, tokens = dev_set.examples[index]
        save_attention(system, utterance.id, dev_set.source.read(utterance), tokens.tolist(), directory)
