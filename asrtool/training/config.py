"""An experiment's YAML file."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, StrictBool

from asrtool.checkpoints.model_dir import SystemConfig
from asrtool.config import Config, OneOrMore
from asrtool.features.augment import AugmentConfig
from asrtool.models.model import ModelConfig
from asrtool.training.optimizers import OptimizerConfig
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


class RecipeLmConfig(Config):
    """An n-gram of the training transcripts."""

    order: PositiveInt | None = None  # by default that of `asrtool lm`
    words: StrictBool = False  # of words, to rescore the beam's results, and not of the model's tokens
    text: Annotated[tuple[str, ...], OneOrMore] = ()  # more text files to learn from


class ExperimentConfig(SystemConfig):
    init: str | None = None  # a model to start from, whose settings are then the defaults
    augment: AugmentConfig = AugmentConfig()
    train: TrainConfig = TrainConfig()
    # A recipe does these after training. They are no part of a checkpoint, so a run may go on with others.
    lm: RecipeLmConfig | None = Field(default=None, exclude=True)
    tune: StrictBool = Field(default=False, exclude=True)  # the search's weights, on the dev set


class FeatsConfig(ExperimentConfig):
    """The same file as `asrtool feats` reads it, which needs no model."""

    model: ModelConfig | None = None  # type: ignore[assignment]
