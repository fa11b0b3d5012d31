"""From a caller's options to one run's search settings, language model, hotwords and ensemble."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, InstanceOf

from asrtool.checkpoints.model_dir import OWN_LM, TUNED, System
from asrtool.checkpoints.sources import files_of, load_model, locate
from asrtool.config import Settings, differences, parse_config, read_yaml
from asrtool.data.tables import read_lines
from asrtool.errors import UserError, name_some
from asrtool.lm import WordLm, load_lm
from asrtool.models.model import Model
from asrtool.runtime.precision import set_precision
from asrtool.search.decoding import NO_FUSION, DecodeConfig, Fusion, search_weights
from asrtool.search.hotwords import HotwordScorer, count_tokens

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]

GREEDY_SETTINGS = ("max_length_ratio", "batch_seconds", "piece_seconds", "language")
BEAM_OPTIONS = {"beam", "ctc_weight", "nbest", "penalty", "min_length_ratio"}  # any of them asks for a beam

# What a list of hotwords may hold beside them.
_LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s+")
_INVISIBLE = re.compile("[\u00ad\u200b]")  # from web pages
_WEIGHT = re.compile(r"(\s:|\t|(?<=\D)[,;])\s*-?\d+(\.\d+)?$")  # as other recognisers take one
_SEPARATOR = re.compile(r"[;\t，、；]|(?<!\d),|,(?!\d)")
_QUOTED = re.compile(r"^['\u2018](.*)['\u2019]$")  # other quotation marks count as punctuation


class Request(DecodeConfig):
    """The search settings, and what else a caller wants of one run."""

    word_times: bool = False
    hotwords: tuple[str, ...] = ()
    lm: Path | None = Field(default=None, exclude=True)
    ensemble: tuple[Path, ...] = Field(default=(), exclude=True)
    fusion: InstanceOf[Fusion] = Field(default=NO_FUSION, exclude=True)  # those three, loaded


def read_hotwords(path: Path) -> list[str]:
    """A phrase a line. Commas, semicolons and tabs part phrases too."""
    if not path.exists():
        raise UserError(f"{path}: no such file of hotwords; name one, or in Python give phrases as a list")
    lines = [_LIST_NUMBER.sub("", _INVISIBLE.sub("", line)).strip() for line in read_lines(path)]
    if weighted := [repr(line) for line in lines if _WEIGHT.search(line)]:
        log.warning(f"{path}: leaving out the weights in {name_some(weighted, 3)}; use --hotword-boost")
    parts = (part.strip() for line in lines for part in _SEPARATOR.split(_WEIGHT.sub("", line)))
    phrases = [_QUOTED.sub(r"\1", part) for part in parts]
    if not any(map(str.strip, phrases)):
        log.warning(f"{path}: the file is empty, so no hotwords are favoured")
    return phrases


def files_at(path: Path) -> list[Path]:
    """Those of a model, or of a language model."""
    return files_of(path) or [path]


class Requests:
    """Makes the requests for one model. What the last one loaded is kept for the next."""

    def __init__(self, system: System, directory: Path | None, precision: str) -> None:
        self.system, self.directory, self.precision = system, directory, precision
        self._lm: Callable[..., dict[str, Any]] = lru_cache(1)(self._load_lm)
        self._ensemble: Callable[..., tuple[Model, ...]] = lru_cache(1)(self._load_ensemble)
        self._hotwords: Callable[..., HotwordScorer] = lru_cache(1)(self._build_hotwords)

    def make(
        self,
        lm: Location | Literal[False] | None = None,
        hotwords: Location | Iterable[str] | None = None,
        ensemble: Location | Iterable[Location] | None = None,
        tuned: bool = True,
        **options: Any,
    ) -> Request:
        """The model's own settings and language model, changed by those options that are not None."""
        if lm is True:
            raise UserError("lm is a language model's path, or False to do without the model's own")
        given = {name: value for name, value in options.items() if value is not None}
        phrases = self._phrases(hotwords)
        members = tuple(
            map(locate, [ensemble] if isinstance(ensemble, str | os.PathLike) else ensemble or ())
        )
        lm_path, stored = Path(lm) if lm else None, self.system.config.decode.settings()
        if given.get("search") == "greedy":
            if lm or phrases or members:
                raise UserError("a language model, hotwords and an ensemble need a beam; use search beam")
            stored = {key: stored[key] for key in GREEDY_SETTINGS}
        else:
            # The weights were tuned for the model's own language model, or for none if it has none.
            own_lm = self._own(OWN_LM)
            lm_path = own_lm if lm is None else lm_path
            if tuned and (lm_path and lm_path.resolve()) == (own_lm and own_lm.resolve()):
                stored |= self._tuned()
            if stored["search"] == "greedy" and (
                given.keys() & BEAM_OPTIONS or lm_path or phrases or members
            ):
                stored["search"] = "beam"
        if given.get("lm_weight") and not lm_path:
            raise UserError("lm_weight is given, but no language model is used; name one with --lm")
        if given.get("hotword_boost") and hotwords is None:
            raise UserError("hotword_boost is given, but no hotwords are; name their file with --hotwords")
        named = {"lm": lm_path, "hotwords": phrases, "ensemble": members}
        request = parse_config(Request, stored | given | named, "search options")
        fusion = Fusion(
            **(self._lm(lm_path, _stamp([lm_path])) if lm_path else {}),
            hotwords=self._hotwords(phrases) if phrases else None,
            ensemble=self._ensemble(members, _stamp(members)) if members else (),
        )
        search_weights(self.system.model, request, fusion.ensemble)
        return request.model_copy(update={"fusion": fusion})

    def _own(self, name: str) -> Path | None:
        return self.directory / name if self.directory and (self.directory / name).is_file() else None

    def _tuned(self) -> Settings:
        if not (path := self._own(TUNED)):
            return {}
        tuned = read_yaml(path)
        parse_config(DecodeConfig, tuned, str(path))  # so that a fault names this file
        return tuned

    def _phrases(self, hotwords: Location | Iterable[str] | None) -> tuple[str, ...]:
        lines = read_hotwords(Path(hotwords)) if isinstance(hotwords, str | os.PathLike) else hotwords or ()
        return tuple(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))

    def _build_hotwords(self, phrases: tuple[str, ...]) -> HotwordScorer:
        system = self.system
        counts = {phrase: count_tokens(system.tokenizer, phrase) for phrase in phrases}
        unspelt = [phrase for phrase in phrases if not counts[phrase]]
        cause = f"this model's tokens cannot spell {name_some([repr(phrase) for phrase in unspelt], 20)}"
        remedy = "write them as its transcripts would, with numbers in words"
        if len(unspelt) == len(phrases):
            raise UserError(f"hotwords: {cause}; {remedy}")
        if unspelt:
            log.warning(f"hotwords: {cause}, which are left out; {remedy}")
        spelt = {phrase: count for phrase, count in counts.items() if count}
        return HotwordScorer.build(spelt, system.tokenizer, system.config.tokens.kind, system.model.device)

    def _load_lm(self, path: Path, stamp: object) -> dict[str, Any]:
        tokenizer = self.system.tokenizer
        lm = load_lm(path, tokenizer, self.system.model.device)
        if isinstance(lm, WordLm):
            return {"word_lm": lambda transcripts: lm.log_probs(list(map(tokenizer.decode, transcripts)))}
        return {"token_lm": lm}

    def _load_ensemble(self, paths: Sequence[Path], stamp: object) -> tuple[Model, ...]:
        ours, models = self.system, []
        for path in paths:
            theirs = load_model(path)
            if any(
                getattr(theirs.tokenizer, x) != getattr(ours.tokenizer, x) for x in ("pieces", "vocabulary")
            ):
                raise UserError(
                    f"{path}: its tokens are not those of the first model, so they cannot be an ensemble; "
                    "train both with the same `tokens` settings on the same text"
                )
            features = ours.config.features.settings(), theirs.config.features.settings()
            for key, (first, other) in differences(*features).items():
                raise UserError(
                    f"{path}: it has features.{key} = {other}, and the first model has {first}; "
                    "the models of an ensemble need the same features"
                )
            set_precision(theirs.model, self.precision, ours.model.device)
            models.append(theirs.model)
        return tuple(models)


def _stamp(paths: Sequence[Path]) -> tuple[int, ...]:
    """Changes when a file is written again."""
    return tuple(file.stat().st_mtime_ns for path in paths for file in files_at(path) if file.exists())
