"""The settings of a search."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from asrtool.config import Config, Fraction
from asrtool.models.model import Model
from asrtool.models.prompt import Task

JOINT_CTC_WEIGHT = 0.3


class DecodeConfig(Config):
    search: Literal["beam", "greedy", "rescore"] = "beam"
    beam: int = Field(default=10, ge=1, le=20_000)
    ctc_weight: Fraction | None = None  # JOINT_CTC_WEIGHT, when the model has CTC and another head
    lm_weight: NonNegativeFloat = 0.3  # of a language model's score, when there is one
    word_bonus: float = 0  # added to the score for each word, in the word search
    prior_share: NonNegativeFloat = 0.7  # of lm_weight: the word search takes away the tokens' log priors
    token_lm_share: Fraction = 0.5  # of lm_weight, when a language model over tokens joins one over words
    hotword_boost: NonNegativeFloat = 1  # multiplies the hotwords' bonuses
    nbest: PositiveInt = 1
    penalty: float = 0  # added to the score for each token: above zero favours longer output
    per_token: bool = False  # rank the beam's results by their mean score, not their sum
    min_length_ratio: Fraction = 0  # tokens to an encoder frame
    max_length_ratio: PositiveFloat = 1
    batch_seconds: PositiveFloat = 120
    piece_seconds: float | None = Field(default=None, ge=1)  # of long audio; `train` fills it in
    vad: bool = True  # leave out audio in which the speech detector hears no speech
    language: str | None = None  # for a model that is told it, as Whisper is; by default it is detected
    task: Task = "transcribe"  # Whisper can also translate, into English
    prompt: str | None = None  # text that Whisper takes to come before each piece, for names and style
    timestamps: bool = True  # have Whisper say which audio its text covers, so that the rest is decoded too

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        if self.nbest > self.beam:
            raise ValueError(f"nbest ({self.nbest}) must be at most beam ({self.beam})")
        if self.min_length_ratio > self.max_length_ratio:
            raise ValueError("min_length_ratio must be at most max_length_ratio")
        if self.search == "rescore" and self.per_token:
            raise ValueError("per_token is for search beam")
        if self.search == "greedy" and (self.nbest > 1 or self.penalty or self.min_length_ratio):
            raise ValueError("nbest, penalty and min_length_ratio need a beam; use search beam")
        return self

    def head_weights(self, model: Model) -> dict[str, float]:
        return model.head_weights(JOINT_CTC_WEIGHT if self.ctc_weight is None else self.ctc_weight)
