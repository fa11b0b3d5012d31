"""From a config and two data directories to a speech task: its tokens, its new model and its examples."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from asrtool.checkpoints.model_dir import System
from asrtool.data.archives import matrix_shape
from asrtool.data.audio import ReadOptions, with_choice
from asrtool.data.datadir import Utterance, read_data_dir, without_speed
from asrtool.errors import UserError
from asrtool.features.augment import NoiseMixer
from asrtool.features.source import FeatureSource, match_features, read_settings, with_speeds
from asrtool.features.spectral import ExternalConfig
from asrtool.inference.chunks import obstacle_to_streaming
from asrtool.inference.word_times import can_time_words
from asrtool.models.model import Model
from asrtool.outputs import OutputFolder
from asrtool.search.decoding import search_weights
from asrtool.training.config import ExperimentConfig
from asrtool.training.dataset import Dataset, select_examples
from asrtool.training.finetune import choose_tokens, copy_weights, freeze, settle_source_share
from asrtool.training.lora import add_lora
from asrtool.training.packing import pack
from asrtool.training.phones import add_phone_head
from asrtool.training.ranks import ALONE, Ranks
from asrtool.training.restyling import Restyler
from asrtool.training.speech import SpeechTask

log = logging.getLogger(__name__)


def build_task(
    config: ExperimentConfig,
    train_dir: Path,
    dev_dir: Path,
    out: OutputFolder,
    device: torch.device,
    options: ReadOptions,
    ranks: Ranks = ALONE,
    start: System | None = None,
) -> SpeechTask:
    """`start` is the model that `init` names. The task's config is as the data settles it."""
    training, dev = read_data_dir(train_dir, need_text=True), read_data_dir(dev_dir, need_text=True)
    if start is None:
        config = _adopt_foreign_features(config, train_dir, training)
    training = with_speeds(_as_heard(train_dir, training, config, options), config.augment.speeds)
    dev = _as_heard(dev_dir, dev, config, options)
    _check_augmentation(config, train_dir, training)

    # Each transcript once, however many speeds it has.
    texts = list({u.id if u.speed == 1 else without_speed(u.id): u.text or "" for u in training}.values())
    config, tokenizer = choose_tokens(config, start, texts)
    restyle = Restyler(tokenizer, texts) if start and tokenizer is start.tokenizer else str
    torch.manual_seed(config.train.seed)
    system = System(
        config, tokenizer, Model(config.model, config.features.dim, tokenizer.vocabulary).to(device)
    )
    search_weights(system.model, config.decode)
    if system.model.encoder.chunks and (obstacle := obstacle_to_streaming(system)):
        raise UserError(f"model.encoder.streaming is set, but this model could not stream: {obstacle}")
    if config.augment.splice and not can_time_words(system.model):
        raise UserError(
            "augment.splice needs a CTC or transducer head to find the words; add --set augment.splice=null"
        )
    new_weights = copy_weights(start, system) if start else set()
    config = settle_source_share(config, new_weights)
    if system.model.speller:
        system.model.speller.learn_spellings(tokenizer)
    freeze(system.model, config.train.freeze)
    if config.train.lora:
        add_lora(system.model, config.train.lora, new_weights)
    if config.train.phones:
        add_phone_head(system, config.train.phones, texts)

    source, noise = FeatureSource(config.features, options), None
    if config.augment.noise:
        of_noise = replace(options, channel=None, track=None)  # those choices are of the speech
        noise = NoiseMixer(config.augment.noise, source.audio_config().sample_rate, of_noise)
    limit, pin = config.train.max_seconds, device.type == "cuda"
    train_set = Dataset(
        *select_examples(training, source, system, limit, restyle),
        source,
        noise,
        config.augment.specaugment,
        pin,
    )
    if start and system.model.normalizer.running and not start.model.normalizer.running:
        system.model.normalizer.fit(train_set.sample_features())
    if start and system.model.window:
        train_set = replace(train_set, pack=partial(pack, system=system))
    dev_set = Dataset(*select_examples(dev, source, system, limit, restyle), source)
    return SpeechTask(config, system, train_set, dev_set, out, ranks)


def _as_heard(
    directory: Path, utterances: list[Utterance], config: ExperimentConfig, options: ReadOptions
) -> list[Utterance]:
    """With stored features only if they fit, and with the chosen channel as their own."""
    matched = match_features(directory, utterances, config.features, options.channel)
    return [with_choice(utterance, options) for utterance in matched]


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
