"""An utterance's features, whether stored in an archive or computed from its audio."""

import logging
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from asrtool.config import Config, differences, parse_config, read_versioned, write_versioned
from asrtool.data.archives import matrix_shape, read_matrix
from asrtool.data.audio import ReadOptions, count_samples, read_audio
from asrtool.data.datadir import FEATURE_SETTINGS, Utterance, at_speed, without_speed
from asrtool.errors import UserError
from asrtool.features.spectral import AudioFeaturesConfig, ExternalConfig, FeaturesConfig, compute_features

log = logging.getLogger(__name__)

FORMAT_VERSION = 1


class _StoredSettings(Config):
    features: FeaturesConfig


def write_settings(directory: Path, config: FeaturesConfig) -> None:
    write_versioned(directory / FEATURE_SETTINGS, FORMAT_VERSION, {"features": config.settings()})


def read_settings(directory: Path) -> FeaturesConfig | None:
    """What the directory's features were made with, or None when it does not say."""
    path = directory / FEATURE_SETTINGS
    if not path.exists():
        return None
    # Only this section counts, so a copy of a model's config.yaml serves too.
    section = read_versioned(path, FORMAT_VERSION).get("features")
    return parse_config(_StoredSettings, {"features": section}, str(path)).features


def match_features(
    directory: Path, utterances: list[Utterance], config: FeaturesConfig, channel: int | str | None = None
) -> list[Utterance]:
    """A directory's utterances, keeping stored features only if they are those that `config` asks for."""
    if not any(utterance.features for utterance in utterances):
        return utterances
    if channel is not None and any(utterance.channel != channel for utterance in utterances):
        raise UserError(
            f"{directory}: --channel cannot apply to stored features; give it to `asrtool feats`, "
            "or name the directory of audio"
        )
    if stored := read_settings(directory):
        for key, (made, wanted) in differences(stored.settings(), config.settings(), "features").items():
            raise UserError(
                f"{directory}: its features were made with {key} = {made}, but the model needs {wanted}; "
                "run `asrtool feats` (stage 2) with the model's config, or give the directory of audio"
            )
    elif not isinstance(config, ExternalConfig):
        if not all(utterance.audio for utterance in utterances):
            raise UserError(
                f"{directory}: its features have unknown settings and there is no wav.scp; if they were made "
                f"with the model's settings, copy the model's config.yaml to {directory / FEATURE_SETTINGS}"
            )
        log.info("%s: feats.scp has unknown settings, so features are computed from the audio", directory)
        return [replace(utterance, features=None) for utterance in utterances]
    return utterances


def _is_copy(key: str, ids: Container[str]) -> bool:
    original = without_speed(key)
    return original != key and original in ids


def with_speeds(utterances: Sequence[Utterance], speeds: Sequence[float]) -> list[Utterance]:
    """Each utterance at each of `speeds`, using the copies that are already there.

    Copies that Kaldi or ESPnet made have our prefix but no speed to apply. They are all kept.
    """
    present = {utterance.id: utterance for utterance in utterances}
    copied = {key for key in present if _is_copy(key, present)}
    foreign = {key: present[key] for key in copied if present[key].speed == 1}
    # A copy whose original is gone stays as it is; a copy of it would take a second prefix.
    orphans = {
        key: u
        for key, u in present.items()
        if key not in copied and u.speed != 1 and without_speed(key) != key
    }
    originals = [u for key, u in present.items() if key not in copied and key not in orphans]
    copies = (at_speed(utterance, speed) for speed in speeds for utterance in originals)
    chosen = foreign | orphans | {copy.id: present.get(copy.id, copy) for copy in copies}
    return [chosen[key] for key in sorted(chosen)]


@dataclass(frozen=True)
class FeatureSource:
    config: FeaturesConfig
    options: ReadOptions

    @property
    def frame_seconds(self) -> float:
        return self.config.frame_shift_ms / 1000

    def count_frames(self, utterance: Utterance) -> int:
        """From headers where they tell, not from utt2dur, which may be stale."""
        if utterance.features:
            frames, bins = matrix_shape(utterance.features)
            if frames and bins != self.config.dim:
                raise UserError(
                    f"{utterance.id}: its features have {bins} bins, but the model needs {self.config.dim} "
                    "(features.bins); make them with the model's settings"
                )
            return frames
        config = self.audio_config()
        return config.count_frames(count_samples(utterance, config.sample_rate, self.options))

    def read(self, utterance: Utterance, alter: Callable[[np.ndarray], np.ndarray] | None = None) -> Tensor:
        """[T, F]. `alter` changes the audio first, so stored features cannot serve with it."""
        if utterance.features and not alter:
            matrix = read_matrix(utterance.features)
            return torch.tensor(matrix).reshape(len(matrix), self.config.dim)
        config = self.audio_config()
        samples = read_audio(utterance, config.sample_rate, self.options)
        return compute_features(torch.from_numpy(alter(samples) if alter else samples), config)

    def audio_config(self) -> AudioFeaturesConfig:
        if isinstance(self.config, ExternalConfig):
            raise UserError(
                "features.kind is external: another tool made this model's features, so it takes no audio; "
                "give a data directory with a feats.scp made in the same way"
            )
        return self.config
