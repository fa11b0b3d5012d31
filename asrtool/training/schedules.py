"""Learning-rate schedules. Each gives a factor of the peak rate, for a step counted from 1 of `total`."""

import math
from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from asrtool.config import Config, Fraction


class WarmupConfig(Config):
    """Up to the peak in `steps`, then down with the inverse square root of the step."""

    kind: Literal["warmup"] = "warmup"
    steps: PositiveInt = 25000

    def factor(self, step: int, total: int) -> float:
        return min(step / self.steps, math.sqrt(self.steps / step))


class DecayConfig(Config):
    """Warm up, hold, then fall to `final`: along a cosine, along a line, or exponentially (`tri_stage`)."""

    kind: Literal["cosine", "linear", "tri_stage"] = "cosine"
    warmup: Fraction = 0.1  # a share of all steps
    hold: Fraction = 0
    final: float = Field(default=0.01, gt=0, le=1)

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        if self.warmup + self.hold > 1:
            raise ValueError("warmup and hold are shares of the run, and must add up to at most 1")
        return self

    def factor(self, step: int, total: int) -> float:
        progress = step / total
        if progress <= self.warmup + self.hold:
            return progress / max(progress, self.warmup)
        decayed = (progress - self.warmup - self.hold) / (1 - self.warmup - self.hold)
        if self.kind == "tri_stage":
            return self.final**decayed
        left = 1 - decayed if self.kind == "linear" else (1 + math.cos(math.pi * decayed)) / 2
        return self.final + (1 - self.final) * left


ScheduleConfig = DecayConfig | WarmupConfig
