"""An experiment's YAML file."""

from typing import Annotated, Literal, Self

import yaml
from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    model_validator,
)

from asrtool.checkpoints.model_dir import SystemConfig
from asrtool.config import Config, Fraction, OneOrMore, Settings
from asrtool.features.augment import AugmentConfig
from asrtool.lm.build import NgramConfig
from asrtool.models.model import ModelConfig
from asrtool.training.lora import LoraConfig
from asrtool.training.optimizers import OptimizerConfig
from asrtool.training.phones import PhonesConfig
from asrtool.training.schedules import DecayConfig, ScheduleConfig


class TrainConfig(Config):
    epochs: PositiveInt = 40
    seed: NonNegativeInt = 1
    batch_seconds: PositiveFloat = 120  # of audio, padding included
    accumulate: PositiveInt = 1  # batches in one step
    max_seconds: PositiveFloat = 40  # longer utterances are dropped and listed
    optimizer: OptimizerConfig = OptimizerConfig()
    schedule: ScheduleConfig = DecayConfig()
    clip: PositiveFloat = 5  # the gradient's greatest norm
    phones: PhonesConfig | None = None  # a further loss, over the phones of a pronouncing lexicon
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    activation_checkpointing: bool = False
    cuda_graphs: bool = False  # on a GPU, replay the encoder's and the decoder's passes
    dev_unit: Literal["word", "char"] = "word"  # of the dev error rate
    select_by: Literal["dev_loss", "dev_error", "last"] = (
        "dev_loss"  # ranks epochs for `average` and `patience`
    )
    average: PositiveInt = 5  # the model is the mean of this many best epochs
    patience: PositiveInt | None = None  # stop after this many epochs without a new best
    checkpoint_minutes: NonNegativeFloat = 15  # within an epoch; its end always saves
    attention_plots: NonNegativeInt = 3  # dev utterances
    tensorboard: bool = False
    freeze: Annotated[
        tuple[str, ...], OneOrMore
    ] = ()  # patterns of weights' names, such as encoder.blocks.[0-5]
    new_tokens: bool = False  # with `init`: learn tokens from this text even if `tokens` is the source's
    lora: LoraConfig | None = None  # with `init`: train low-rank changes to the blocks, and not their weights
    source_share: Fraction = 0  # with `init`: of the source's weights in the saved ones, against forgetting
    must_beat_source: bool = (
        True  # with `init`: a tuned model that is no better on dev gives way to the source
    )


class OwnLmConfig(NgramConfig):
    """The model directory's n-gram: of the training transcripts and any more text, or a ready one."""

    text: Annotated[tuple[str, ...], OneOrMore] = ()  # more text files to learn from
    arpa: str | None = None  # a ready ARPA file, gzipped or not, to take in place of learning one

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.arpa and self.text:
            raise ValueError("a ready `arpa` learns from no `text`; set one of them to null or []")
        return self


class ExperimentConfig(SystemConfig):
    init: str | None = None  # a model to start from, whose settings are then the defaults
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    # Changes of the keys above, under conditions on the training set such as "hours > 10".
    by_corpus: dict[str, Settings] = Field(default={}, exclude=True)
    # These follow training. They are no part of a checkpoint, so a run may go on with others.
    lm: OwnLmConfig | None = Field(default=None, exclude=True)
    tune: StrictBool = Field(default=False, exclude=True)  # the search's weights, on the dev set

    @model_validator(mode="after")
    def _adapts_a_source(self) -> Self:
        if self.train.lora and not self.init:
            raise ValueError("train.lora adapts a trained model; name one with --init")
        return self

    def as_yaml(self) -> str:
        """A config of its own, with the rows of `by_corpus` applied."""
        settings = self.settings() | {"lm": self.lm and self.lm.settings(), "tune": self.tune}
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


class FeatsConfig(ExperimentConfig):
    """The same file as `asrtool feats` reads it, which needs no model."""

    model: ModelConfig | None = None  # type: ignore[assignment]
