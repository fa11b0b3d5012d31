"""One run's options: the caller's, laid over the model's tuned weights and its config."""

import os
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from asrtool.checkpoints.model_dir import OWN_LM, TUNED
from asrtool.checkpoints.sources import locate
from asrtool.config import Settings, parse_config, read_yaml
from asrtool.errors import UserError
from asrtool.search.hotword_lists import hotword_phrases
from asrtool.search.options import DecodeConfig

GREEDY_SETTINGS = (
    "max_length_ratio",
    "batch_seconds",
    "piece_seconds",
    "vad",
    "language",
    "task",
    "prompt",
    "timestamps",
)
BEAM_OPTIONS = {"beam", "ctc_weight", "nbest", "penalty", "min_length_ratio"}  # any of them asks for a beam

Location = str | os.PathLike[str]


class DecodeOptions(DecodeConfig):
    """The search settings, and what else a caller wants of one run."""

    word_times: bool = False
    chunk_seconds: float | None = Field(default=None, gt=0, le=60)  # decode in chunks, as live audio is
    hotwords: tuple[str, ...] = ()
    # The machines that share a job may have these at different paths, so `settings` leaves them out.
    lm: tuple[Path, ...] = Field(default=(), exclude=True)
    ensemble: tuple[Path, ...] = Field(default=(), exclude=True)


def name_fusion(given: Settings, directory: Path | None) -> Settings:
    """`lm`, `hotwords` and `ensemble` as `DecodeOptions` has them. `directory` is the model's."""
    lm, greedy = given.get("lm"), given.get("search") == "greedy"
    if lm is True:
        raise UserError("lm is a language model's path, or False to do without the model's own")
    named = {
        "lm": _own(directory, OWN_LM) if lm is None and not greedy else tuple(map(Path, _several(lm))),
        "hotwords": hotword_phrases(given.get("hotwords")),
        "ensemble": tuple(map(locate, _several(given.get("ensemble")))),
    }
    if greedy and any(named.values()):
        raise UserError("a language model, hotwords and an ensemble need a beam; use search beam")
    if given.get("lm_weight") and not named["lm"]:
        raise UserError("lm_weight is given, but no language model is used; name one with --lm")
    if given.get("hotword_boost") and given.get("hotwords") is None:
        raise UserError("hotword_boost is given, but no hotwords are; name their file with --hotwords")
    return named


def read_tuned(directory: Path | None, lm: Iterable[Path]) -> Settings:
    """A model's tuned weights. They hold only with its own language model, or with none if it has none."""
    if list(map(Path.resolve, lm)) != list(map(Path.resolve, _own(directory, OWN_LM))):
        return {}
    for path in _own(directory, TUNED):
        weights = read_yaml(path)
        parse_config(DecodeConfig, weights, str(path))  # so that a fault names this file
        return weights
    return {}


def merge_options(stored: Settings, given: Settings, named: Settings) -> DecodeOptions:
    """The `given` options win over the `stored` ones, which are dropped where they suit another search."""
    if given.get("search") == "greedy":
        stored = {key: stored[key] for key in GREEDY_SETTINGS}
    elif stored["search"] == "greedy" and (given.keys() & BEAM_OPTIONS or any(named.values())):
        stored = stored | {"search": "beam"}
    return parse_config(DecodeOptions, stored | given | named, "search options")


def _own(directory: Path | None, name: str) -> tuple[Path, ...]:
    return (directory / name,) if directory and (directory / name).is_file() else ()


def _several(paths: Location | Iterable[Location] | None) -> Iterable[Location]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths or ()
