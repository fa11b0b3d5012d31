"""Choosing the search's weights on a dev set, whose audio is encoded only once."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, Self

from tqdm import tqdm

from asrtool.config import Settings
from asrtool.data.audio import DEFAULTS, ReadOptions
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.data.parallel import settle_faults
from asrtool.errors import UserError
from asrtool.features.source import match_features
from asrtool.inference.engine import Encoded, Engine, Segmentation, cuts_of, name_fault
from asrtool.inference.recognizer import Recognizer
from asrtool.inference.segmenting import Cut
from asrtool.inference.transcript import Transcript
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import count_errors
from asrtool.search.fusion import Tunable, tunable_weights

log = logging.getLogger(__name__)

NOT_WEIGHTS = ("lm", "hotwords", "ensemble", "language")  # options that a result leaves out
MOST_ROUNDS = 3
NOISE = 0.25  # times the root of a count of errors, and at least 1, is a difference that means nothing
HOPELESS = 4  # times that noise above the best, a walk along a grid stops

Weights = dict[str, float]


def choose_weights(
    errors_of: Callable[[Weights], int], start: Weights, grids: Mapping[str, Sequence[float]]
) -> Weights:
    """Change one weight at a time until none moves. `errors_of` is asked once for each setting."""
    errors = cache(lambda *values: errors_of(dict(zip(start, values, strict=True))))
    chosen = dict(start)
    for _ in range(MOST_ROUNDS):
        before = dict(chosen)
        for name in start:

            def errors_at(value: float, name: str = name) -> int:
                return errors(*(chosen | {name: value}).values())

            grid = sorted({*grids[name], start[name]})
            chosen[name] = _settle(_walk(errors_at, grid, chosen[name]), start[name])
        if chosen == before:
            break
    return chosen


def _noise(errors: float) -> float:
    return max(1, NOISE * math.sqrt(errors))


def _walk(errors_at: Callable[[float], int], grid: list[float], value: float) -> dict[float, int]:
    """The errors on both sides of a value, as far as there is hope, in the grid's order."""
    found, place = {value: errors_at(value)}, grid.index(value)
    for side in (grid[place + 1 :], grid[:place][::-1]):
        for other in side:
            found[other], best = errors_at(other), min(found.values())
            if found[other] > best + HOPELESS * _noise(best):
                break
    return dict(sorted(found.items()))


def _settle(found: dict[float, int], default: float) -> float:
    """Of the values about as good as any, their neighbours counted in, the nearest to the default."""
    best = min(found.values())
    ceiling = best + HOPELESS * _noise(best)  # or a cliff would hide the good value beside it
    counts = [min(count, ceiling) for count in found.values()]
    padded = [counts[0], *counts, counts[-1]]
    smooth = {
        value: (padded[place] + 2 * padded[place + 1] + padded[place + 2]) / 4
        for place, value in enumerate(found)
        if found[value] < ceiling
    }
    enough = min(smooth.values()) + max(1, _noise(best) / 2)  # smoothing has taken some of the noise
    good = [value for value in smooth if smooth[value] <= enough]
    return min(good, key=lambda value: abs(value - default))


@dataclass(frozen=True)
class EncodedSet:
    """Utterances that are ready to be searched many times."""

    references: dict[str, str]  # by id
    segmentations: list[Segmentation]  # in the same order
    batches: list[Encoded]

    @classmethod
    def of(cls, engine: Engine, utterances: Sequence[Utterance]) -> Self:
        plan, dev = engine.plan(utterances), cls({}, [], [])
        faults = list(map(str, plan.faults.values()))
        for batch in tqdm(plan.batches, "encode", leave=False, disable=None):
            segmentations = engine.cut(list(batch.values()))
            for place, found in zip(batch, segmentations, strict=True):
                if isinstance(found, UserError):
                    faults.append(str(name_fault(utterances[place].id, found)))
                else:
                    dev.references[utterances[place].id] = utterances[place].text or ""
                    dev.segmentations.append(found)
            dev.batches.extend(map(engine.encode, engine.batches(cuts_of(segmentations))))
        settle_faults(faults, engine.reader.options.skip_bad)
        return dev

    def transcribe(self, engine: Engine) -> list[str]:
        """In the order of the references. The engine has the models that encoded the set."""
        heard: dict[Cut, Transcript] = {}
        for encoded in self.batches:
            heard.update(zip(encoded.cuts, engine.search(encoded), strict=True))
        return [str(engine.join(segmentation, heard)) for segmentation in self.segmentations]


def tune(
    recognizer: Recognizer,
    dev_dir: Path,
    reading: ReadOptions = DEFAULTS,
    unit: Literal["word", "char"] = "word",
    most: int = 500,
    **options: Any,
) -> Settings:
    """The settings for tuned.yaml, from at most `most` utterances.

    `options` are those of `Recognizer.engine`. A weight among them is kept, and the others are tuned.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("search") == "greedy":
        raise UserError("--search greedy has no weights to tune; use beam or rescore")
    dev, config = read_data_dir(dev_dir, need_text=True), recognizer.system.config
    count = min(most, len(dev))
    dev = [dev[index * len(dev) // count] for index in range(count)]
    dev = match_features(dev_dir, dev, config.features, reading.channel)
    # From the config's weights and not from an earlier result, so that tuning again gives the same.
    search: Settings = {"search": "beam"} if config.decode.search == "greedy" else {}
    engine = recognizer.engine(reading, tuned=False, **search | given)
    weights = tunable_weights(engine.system.model, engine.options, engine.fusion)
    free = {name: weight for name, weight in weights.items() if name not in given}
    kept = {name: value for name, value in given.items() if name not in NOT_WEIGHTS}
    return search | kept | (_search_weights(engine, dev, free, Rules(unit, normalize=True)) if free else {})


def _search_weights(
    engine: Engine, utterances: Sequence[Utterance], weights: Mapping[str, Tunable], rules: Rules
) -> Weights:
    dev, rates = EncodedSet.of(engine, utterances), {}

    def errors_of(tried: Weights) -> int:
        heard = dev.transcribe(replace(engine, options=engine.options.model_copy(update=tried)))
        totals = count_errors(dev.references.values(), heard, rules)
        rates[tuple(tried.values())] = totals.rate
        log.info(_row([*(f"{value:g}" for value in tried.values()), totals.errors, f"{totals.rate:.2f}"]))
        return totals.errors

    log.info(_row([*weights, "errors", f"%{rules.label}"]))
    start = {name: weight.start for name, weight in weights.items()}
    chosen = choose_weights(errors_of, start, {name: weight.grid for name, weight in weights.items()})
    before, after = (rates[tuple(values.values())] for values in (start, chosen))
    log.info(f"%{rules.label} {before:.2f} -> {after:.2f} on {len(dev.references)} utterances")
    return chosen


def _row(cells: Sequence[object]) -> str:
    return "".join(f"{cell:>15}" for cell in cells)
