"""A model from a config, for use from plain PyTorch."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from asrtool.config import Config, load_config, read_yaml
from asrtool.features.spectral import FbankConfig, FeaturesConfig
from asrtool.models.model import Model, ModelConfig
from asrtool.text.tokens import Vocabulary


class _Sections(Config):
    features: FeaturesConfig = FbankConfig()
    model: ModelConfig


def build_model(
    config: str | os.PathLike[str] | Mapping[str, Any],
    vocabulary: int | Vocabulary,
    overrides: Sequence[str] = (),
) -> Model:
    """A plain model with random weights, from the `features` and `model` sections of a config.

    In a vocabulary given by its size, 0 is the blank, and 2 starts and ends a sentence.
    `overrides` are those of `--set`. The config may name code.
    """
    settings = config if isinstance(config, Mapping) else read_yaml(Path(config))
    sections = {key: value for key, value in settings.items() if key in _Sections.model_fields}
    chosen = load_config(_Sections, sections, overrides)
    if isinstance(vocabulary, int):
        vocabulary = Vocabulary(vocabulary, blank=0, start=2, end=2)
    return Model(chosen.model, chosen.features.dim, vocabulary)
