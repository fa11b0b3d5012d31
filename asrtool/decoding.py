"""From a model's heads and the search options to hypotheses."""

from dataclasses import replace
from typing import Literal, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from asrtool.config import Config, Fraction
from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.models.prompt import PromptedDecoder
from asrtool.search.beam import Hypothesis, Scorer, Weighted, beam_search
from asrtool.search.ctc import CtcPrefixScorer, greedy_ctc
from asrtool.search.transducer import TransducerPrefixScorer, greedy_transducer
from asrtool.tensors import Padded, pad

JOINT_CTC_WEIGHT = 0.3


class DecodeConfig(Config):
    search: Literal["beam", "greedy", "rescore"] = "beam"
    beam: int = Field(default=10, ge=1, le=1000)
    ctc_weight: Fraction | None = None  # JOINT_CTC_WEIGHT, when the model has CTC and another head
    nbest: PositiveInt = 1
    penalty: float = 0  # added to the score for each token: above zero favours longer output
    per_token: bool = False  # rank the beam's results by their mean score, not their sum
    min_length_ratio: Fraction = 0  # tokens to an encoder frame
    max_length_ratio: PositiveFloat = 1
    batch_seconds: PositiveFloat = 120
    piece_seconds: float | None = Field(default=None, ge=1)  # of long audio; `train` fills it in
    language: str | None = None  # for a model that is told it, as Whisper is; by default it is detected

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


def search_weights(model: Model, config: DecodeConfig) -> dict[str, float]:
    """Each head's share of a hypothesis's score. Options that this model cannot follow are refused."""
    weights = model.head_weights(JOINT_CTC_WEIGHT if config.ctc_weight is None else config.ctc_weight)
    if config.ctc_weight not in (None, weights.get("ctc", 0)):
        heads = "only a CTC head" if model.ctc else "no CTC head"
        raise UserError(f"ctc_weight is {config.ctc_weight}, but this model has {heads}; leave it out")
    if config.search == "rescore" and not (model.ctc and model.decoder):
        raise UserError(
            "search rescore needs a model with a CTC head and an attention decoder; use search beam"
        )
    if model.transducer and model.transducer.durations and config.search != "greedy":
        raise UserError("this transducer predicts durations, and only greedy search follows them; use that")
    languages = model.decoder.prompt.languages if model.decoder and model.decoder.prompt else {}
    if config.language and config.language not in languages:
        remedy = (
            f"use one of {' '.join(sorted(languages))}" if languages else "it takes none, so leave it out"
        )
        raise UserError(f"this model has no language '{config.language}'; {remedy}")
    return weights


def search(model: Model, encoded: Padded, config: DecodeConfig) -> list[list[Hypothesis]]:
    """Each utterance's hypotheses, best first. The list is empty when none fits the length limits."""
    weights = search_weights(model, config)
    if config.search == "beam":
        return _beam(model, encoded, config, weights)
    if config.search == "rescore":
        first_pass = _beam(model, encoded, config.model_copy(update={"nbest": config.beam}), {"ctc": 1})
        return [
            ranked[: config.nbest] for ranked in _rescore(model, encoded, first_pass, weights, config.penalty)
        ]
    if model.transducer and "transducer" in weights:
        return [[best] for best in greedy_transducer(encoded, model.transducer, _max_tokens(encoded, config))]
    if model.ctc and "ctc" in weights:
        return [[best] for best in greedy_ctc(model.ctc(encoded), model.vocabulary.blank)]
    return _beam(model, encoded, config.model_copy(update={"beam": 1, "per_token": False}), weights)


def _max_tokens(encoded: Padded, config: DecodeConfig) -> Tensor:
    return (encoded.lengths.double() * config.max_length_ratio).long().clamp(min=1)


def _beam(
    model: Model, encoded: Padded, config: DecodeConfig, weights: dict[str, float]
) -> list[list[Hypothesis]]:
    max_tokens, scorers = _max_tokens(encoded, config), []
    if model.decoder and "decoder" in weights:
        prompt = model.decoder.prompt
        scorer: Scorer = PromptedDecoder(model.decoder, prompt, config.language) if prompt else model.decoder
        scorers.append(Weighted(scorer, weights["decoder"]))
        if model.decoder.max_tokens:
            max_tokens = max_tokens.clamp(max=model.decoder.max_tokens)
    if model.transducer and "transducer" in weights:
        scorers.append(Weighted(TransducerPrefixScorer(model.transducer), weights["transducer"]))
    if model.ctc and "ctc" in weights:
        scorers.append(Weighted(CtcPrefixScorer(model.ctc, model.vocabulary), weights["ctc"], costly=True))
    min_tokens = (encoded.lengths.double() * config.min_length_ratio).long().minimum(max_tokens)
    limits = (min_tokens, max_tokens)
    return beam_search(
        encoded,
        scorers,
        model.vocabulary,
        *limits,
        config.beam,
        config.nbest,
        config.penalty,
        config.per_token,
    )


def _rescore(
    model: Model, encoded: Padded, lists: list[list[Hypothesis]], weights: dict[str, float], penalty: float
) -> list[list[Hypothesis]]:
    """Rank CTC's n-best lists by the joint score, with one teacher-forced pass of the decoder."""
    assert model.decoder
    owners = [index for index, hypotheses in enumerate(lists) for _ in hypotheses]
    if not owners:
        return lists
    targets = pad([torch.tensor(h.tokens, dtype=torch.long) for hypotheses in lists for h in hypotheses])
    repeated = Padded(encoded.values[owners], encoded.lengths[owners])
    losses = iter(model.decoder.loss(repeated, targets.to(model.device), smooth=False).tolist())
    ctc_weight = weights.get("ctc", 0)

    def rescored(hypothesis: Hypothesis) -> Hypothesis:
        # The first pass's score already holds the penalty once.
        decoder_score = penalty * len(hypothesis.tokens) - next(losses)
        return replace(hypothesis, score=ctc_weight * hypothesis.score + (1 - ctc_weight) * decoder_score)

    return [sorted(map(rescored, hypotheses), key=lambda h: -h.score) for hypotheses in lists]
