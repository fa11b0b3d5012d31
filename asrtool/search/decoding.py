"""From a model's heads and the search options to hypotheses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator
from torch import Tensor

from asrtool.config import Config, Fraction
from asrtool.errors import UserError
from asrtool.models.model import Model
from asrtool.models.prompt import PromptedDecoder
from asrtool.search.beam import Hypothesis, Scorer, Weighted, beam_search, score_transcripts, shortlist_size
from asrtool.search.ctc import CtcPrefixScorer, greedy_ctc
from asrtool.search.hotwords import CANDIDATES, HotwordScorer
from asrtool.search.surprise import ExcessSurprise
from asrtool.search.transducer import TransducerPrefixScorer, greedy_transducer
from asrtool.tensors import Padded, pad

JOINT_CTC_WEIGHT = 0.3
DECODER_HOTWORD_SHARE = 0.6  # of the boost, for a decoder alone, which is not bound to account for each frame

Lists = list[list[Hypothesis]]  # each utterance's hypotheses, best first
Member = tuple[Model, Padded]  # a model of an ensemble, and its encoder's output


class DecodeConfig(Config):
    search: Literal["beam", "greedy", "rescore"] = "beam"
    beam: int = Field(default=10, ge=1, le=1000)
    ctc_weight: Fraction | None = None  # JOINT_CTC_WEIGHT, when the model has CTC and another head
    lm_weight: NonNegativeFloat = 0.3  # of a language model's score, when there is one
    hotword_boost: NonNegativeFloat = 1  # multiplies the hotwords' bonuses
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


@dataclass(frozen=True)
class Fusion:
    """What a beam search knows beside the model."""

    token_lm: Scorer | None = None
    word_lm: Callable[[Sequence[Sequence[int]]], list[float]] | None = None  # of whole transcripts
    hotwords: HotwordScorer | None = None
    ensemble: tuple[Model, ...] = ()  # the other models

    @property
    def has_lm(self) -> bool:
        return self.token_lm is not None or self.word_lm is not None


NO_FUSION = Fusion()


def _head_weights(model: Model, config: DecodeConfig) -> dict[str, float]:
    return model.head_weights(JOINT_CTC_WEIGHT if config.ctc_weight is None else config.ctc_weight)


def search_weights(model: Model, config: DecodeConfig, ensemble: Sequence[Model] = ()) -> dict[str, float]:
    """Each head's share of a model's score. Options that the models cannot follow are refused."""
    weights, models = _head_weights(model, config), (model, *ensemble)
    if config.ctc_weight not in (None, *(_head_weights(each, config).get("ctc", 0) for each in models)):
        heads = "only a CTC head" if model.ctc else "no CTC head"
        raise UserError(f"ctc_weight is {config.ctc_weight}, but this model has {heads}; leave it out")
    if config.search == "rescore" and not all(each.ctc and each.decoder for each in models):
        raise UserError(
            "search rescore needs a model with a CTC head and an attention decoder; use search beam"
        )
    languages = model.decoder.prompt.languages if model.decoder and model.decoder.prompt else {}
    if config.language and config.language not in languages:
        remedy = (
            f"use one of {' '.join(sorted(languages))}" if languages else "it takes none, so leave it out"
        )
        raise UserError(f"this model has no language '{config.language}'; {remedy}")
    return weights


def search(
    model: Model,
    encoded: Padded,
    config: DecodeConfig,
    fusion: Fusion = NO_FUSION,
    others: Sequence[Padded] = (),
) -> Lists:
    """`others` are the ensemble's encoder outputs. A list is empty when nothing fits the length limits."""
    weights = search_weights(model, config, fusion.ensemble)
    members = [(model, encoded), *zip(fusion.ensemble, others, strict=True)]
    if config.search == "greedy":
        return _greedy(model, encoded, config, weights)
    word_lm = fusion.word_lm if config.lm_weight else None
    wide = config.model_copy(update={"nbest": config.beam})
    if config.search == "rescore":
        first_pass = _beam(members, wide.model_copy(update={"ctc_weight": 1}), fusion)
        lists = _rescore(members, first_pass, config, fusion)
    else:
        lists = _beam(members, wide if word_lm else config, fusion)
    if word_lm:
        every = [h for hypotheses in lists for h in hypotheses]
        scores = (
            h.score + config.lm_weight * log_prob / (len(h.tokens) + 1 if config.per_token else 1)
            for h, log_prob in zip(every, word_lm([h.tokens for h in every]), strict=True)
        )
        lists = _rank(lists, list(scores))
    return [ranked[: config.nbest] for ranked in lists]


def _greedy(model: Model, encoded: Padded, config: DecodeConfig, weights: dict[str, float]) -> Lists:
    if model.transducer and "transducer" in weights:
        return [[best] for best in greedy_transducer(encoded, model.transducer, _max_tokens(encoded, config))]
    if model.ctc and "ctc" in weights:
        return [[best] for best in greedy_ctc(model.ctc(encoded), model.vocabulary.blank)]
    return _beam([(model, encoded)], config.model_copy(update={"beam": 1, "per_token": False}), NO_FUSION)


def _max_tokens(encoded: Padded, config: DecodeConfig) -> Tensor:
    return (encoded.lengths.double() * config.max_length_ratio).long().clamp(min=1)


def _beam(members: Sequence[Member], config: DecodeConfig, fusion: Fusion) -> Lists:
    model, encoded = members[0]
    max_tokens = _max_tokens(encoded, config)
    for each, _ in members:
        if each.decoder and each.decoder.max_tokens and "decoder" in _head_weights(each, config):
            max_tokens = max_tokens.clamp(max=each.decoder.max_tokens)
    min_tokens = (encoded.lengths.double() * config.min_length_ratio).long().minimum(max_tokens)
    return beam_search(
        encoded,
        _scorers(members, config, fusion),
        model.vocabulary,
        min_tokens,
        max_tokens,
        config.beam,
        config.nbest,
        config.penalty,
        config.per_token,
    )


def _scorers(members: Sequence[Member], config: DecodeConfig, fusion: Fusion) -> list[Weighted]:
    """The mean of the models' scores, and what is fused with it."""
    heads: list[Weighted] = []
    ctcs: list[Weighted] = []
    for model, encoded in members:
        for name, weight in _head_weights(model, config).items():
            weighted = Weighted(_head_scorer(model, name, config), weight / len(members), encoded=encoded)
            (ctcs if name == "ctc" else heads).append(weighted)
    if not ctcs and not any(model.transducer for model, _ in members):
        config = config.model_copy(update={"hotword_boost": DECODER_HOTWORD_SHARE * config.hotword_boost})
    fused = _fused_scorers(config, fusion)
    if not heads:
        return [*ctcs, *fused]
    # CTC scores only a shortlist, which must follow the audio however little weight the other heads have.
    if fused:
        heads[0] = heads[0]._replace(stands_in=sum(ctc.weight for ctc in ctcs))
    return [*heads, *fused, *(ctc._replace(candidates=shortlist_size(config.beam)) for ctc in ctcs)]


def _head_scorer(model: Model, name: str, config: DecodeConfig) -> Scorer:
    head = getattr(model, name)
    if name == "ctc":
        return CtcPrefixScorer(head, model.vocabulary)
    if name == "transducer":
        return TransducerPrefixScorer(head)
    return PromptedDecoder(head, head.prompt, config.language) if head.prompt else head


def _fused_scorers(config: DecodeConfig, fusion: Fusion) -> list[Weighted]:
    scorers = []
    if fusion.token_lm is not None and config.lm_weight:
        scorers.append(Weighted(ExcessSurprise(fusion.token_lm), config.lm_weight))
    if fusion.hotwords is not None and config.hotword_boost:
        # The search waits for one more phrase. To wait for any number would seek out loops of them.
        headroom = config.hotword_boost * fusion.hotwords.greatest
        candidates = max(CANDIDATES, shortlist_size(config.beam))
        scorers.append(Weighted(fusion.hotwords, config.hotword_boost, candidates, headroom=headroom))
    return scorers


def _rescore(members: Sequence[Member], lists: Lists, config: DecodeConfig, fusion: Fusion) -> Lists:
    """Rank CTC's n-best lists by the joint score, with one teacher-forced pass of each decoder."""
    owners = [index for index, hypotheses in enumerate(lists) for _ in hypotheses]
    if not owners:
        return lists
    every, model = [h for hypotheses in lists for h in hypotheses], members[0][0]
    targets = pad([torch.tensor(h.tokens, dtype=torch.long) for h in every]).to(model.device)
    # Both passes have the penalty and the fused scores in full, so their weighted mean has too.
    second = (config.penalty * targets.lengths.double()).to(model.device)
    for each, encoded in members:
        assert each.decoder
        repeated = Padded(encoded.values[owners], encoded.lengths[owners])
        second -= each.decoder.loss(repeated, targets, smooth=False) / len(members)
    for fused in _fused_scorers(config, fusion):
        second += fused.weight * score_transcripts(fused.scorer, repeated, targets, model.vocabulary.end)
    share = _head_weights(model, config).get("ctc", 0)
    pairs = zip(every, second.tolist(), strict=True)
    return _rank(lists, [share * h.score + (1 - share) * score for h, score in pairs])


def _rank(lists: Lists, scores: list[float]) -> Lists:
    """Sort by new scores, which are given for one list after another."""
    remaining = iter(scores)
    rescored = [[replace(h, score=next(remaining)) for h in hypotheses] for hypotheses in lists]
    return [sorted(hypotheses, key=lambda h: -h.score) for hypotheses in rescored]
