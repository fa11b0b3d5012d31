"""What a search knows beside the model: loading it, and the settings that suit it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

import torch

from asrtool.config import Settings
from asrtool.errors import UserError, name_some
from asrtool.lm import WordLm, load_lm
from asrtool.lm.lexicon import Lexicon
from asrtool.models.model import Model
from asrtool.search.beam import Scorer
from asrtool.search.hotwords import HotwordScorer
from asrtool.search.options import JOINT_CTC_WEIGHT, DecodeConfig
from asrtool.search.words import USUAL_LM_WEIGHT
from asrtool.text.imported_tokens import ImportedTokenizer
from asrtool.text.spelling import Speller
from asrtool.text.tokens import Tokenizer

log = logging.getLogger(__name__)

WORD_SEARCH_BEAM = 80
WORD_SEARCH_CTC_WEIGHT = 0.7  # with more of a say, a decoder picks the transcripts that leave words out
PRETRAINED_LM_WEIGHT = 0.1  # such a model knows the language better than most n-gram models do


@dataclass(frozen=True)
class Fusion:
    token_lm: Scorer | None = None
    word_lm: WordLm | None = None
    hotwords: HotwordScorer | None = None
    ensemble: tuple[Model, ...] = ()  # the other models
    phrases: tuple[str, ...] = ()  # the hotwords, as text

    @cached_property
    def lexicon(self) -> Lexicon:
        assert self.word_lm
        return Lexicon(self.word_lm, self.phrases)

    @property
    def has_lm(self) -> bool:
        return self.token_lm is not None or self.word_lm is not None

    def searches_words(self, model: Model, config: DecodeConfig) -> bool:
        """Whether the search steps through frames and words, not through labels."""
        return self.word_lm is not None and "ctc" in config.head_weights(model)


NO_FUSION = Fusion()


class FusionLoader:
    """Loads for one model. What the last call loaded is kept for the next, unless its files have changed."""

    def __init__(self, tokenizer: Tokenizer, tokens_kind: str, device: torch.device) -> None:
        self.tokenizer, self.tokens_kind, self.device = tokenizer, tokens_kind, device
        self._lm = lru_cache(2)(lambda path, stamp: load_lm(path, tokenizer, device))
        self._fusion: Callable[..., Fusion] = lru_cache(1)(Fusion)  # which keeps its lexicon
        self._hotwords = lru_cache(1)(self._build_hotwords)

    def load(
        self, lm_paths: Sequence[Path] = (), phrases: tuple[str, ...] = (), ensemble: tuple[Model, ...] = ()
    ) -> Fusion:
        lms = [self._lm(path, _stamp(path)) for path in lm_paths]
        of_words = [lm for lm in lms if isinstance(lm, WordLm)]
        of_tokens = [lm for lm in lms if not isinstance(lm, WordLm)]
        if len(of_words) > 1 or len(of_tokens) > 1:
            raise UserError(
                f"{name_some(list(map(str, lm_paths)))}: a search takes one language model over words "
                "and one over tokens at most; leave the others out"
            )
        return self._fusion(
            token_lm=of_tokens[0] if of_tokens else None,
            word_lm=of_words[0] if of_words else None,
            hotwords=self._hotwords(phrases) if phrases else None,
            ensemble=ensemble,
            phrases=phrases,
        )

    def _build_hotwords(self, phrases: tuple[str, ...]) -> HotwordScorer:
        speller = Speller(self.tokenizer)
        counts = {phrase: speller.count_tokens(phrase) for phrase in phrases}
        unspelt = [phrase for phrase in phrases if not counts[phrase]]
        cause = f"this model's tokens cannot spell {name_some([repr(phrase) for phrase in unspelt], 20)}"
        remedy = "write them as its transcripts would, with numbers in words"
        if len(unspelt) == len(phrases):
            raise UserError(f"hotwords: {cause}; {remedy}")
        if unspelt:
            log.warning(f"hotwords: {cause}, which are left out; {remedy}")
        spelt = {phrase: count for phrase, count in counts.items() if count}
        return HotwordScorer.build(spelt, self.tokenizer, self.tokens_kind, self.device)


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes when a language model's file, or one in its directory, is written again."""
    return tuple(file.stat().st_mtime_ns for file in [path, *path.rglob("*")] if file.exists())


def with_search_defaults(model: Model, stored: DecodeConfig, fusion: Fusion) -> DecodeConfig:
    """A model's stored settings, which are meant for the label search, fitted to the search that will run."""
    if not fusion.searches_words(model, stored):
        return stored
    assert fusion.word_lm
    fitted: Settings = {"beam": max(stored.beam, WORD_SEARCH_BEAM)}
    if stored.lm_weight == DecodeConfig().lm_weight:
        pretrained = isinstance(fusion.word_lm.tokenizer, ImportedTokenizer)
        fitted["lm_weight"] = PRETRAINED_LM_WEIGHT if pretrained else USUAL_LM_WEIGHT
    if stored.ctc_weight is None and (model.decoder or model.transducer):
        fitted["ctc_weight"] = WORD_SEARCH_CTC_WEIGHT
    return stored.model_copy(update=fitted)


class Tunable(NamedTuple):
    start: float
    grid: tuple[float, ...]


def tunable_weights(model: Model, config: DecodeConfig, fusion: Fusion) -> dict[str, Tunable]:
    """The weights that this search has, with the values that are worth trying."""
    by_words, weights = fusion.searches_words(model, config), {}
    if fusion.has_lm:
        weights["lm_weight"] = Tunable(config.lm_weight, (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.6, 2))
    if any(each.ctc and (each.decoder or each.transducer) for each in (model, *fusion.ensemble)):
        start = JOINT_CTC_WEIGHT if config.ctc_weight is None else config.ctc_weight
        grid = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1)
        weights["ctc_weight"] = Tunable(start, grid[1:] if by_words else grid)  # 0 would change the search
    if not by_words:
        return weights | {"penalty": Tunable(config.penalty, (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3))}
    weights["prior_share"] = Tunable(config.prior_share, (0, 0.2, 0.4, 0.55, 0.7, 0.85, 1))
    weights["word_bonus"] = Tunable(config.word_bonus, (-3, -2, -1, -0.5, 0, 0.5, 1, 2, 3))
    if fusion.token_lm is not None:
        weights["token_lm_share"] = Tunable(config.token_lm_share, (0, 0.15, 0.3, 0.5, 0.7, 0.85, 1))
    return weights
