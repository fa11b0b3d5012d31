"""Choosing the search's weights on a dev set, whose audio is encoded only once."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import compress
from pathlib import Path
from typing import Self

import torch
from tqdm import tqdm

from asrtool.checkpoints.model_dir import System
from asrtool.config import read_yaml
from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError
from asrtool.inference.recognizer import Recognizer
from asrtool.inference.request import Request
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import Score
from asrtool.search.decoding import JOINT_CTC_WEIGHT, DecodeConfig, search
from asrtool.tensors import Padded

log = logging.getLogger(__name__)

GRIDS = {
    "lm_weight": (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.6, 2),
    "ctc_weight": (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1),
    "penalty": (-2, -1, -0.5, 0, 0.5, 1, 1.5, 2, 3),
}
MOST_ROUNDS = 3
NOISE = 0.25  # times the root of a count of errors, and at least 1, is a difference that means nothing
HOPELESS = 4  # times that noise above the best, a walk along a grid stops

Weights = dict[str, float]


def choose_weights(
    errors_of: Callable[[Weights], int], start: Weights, grids: Mapping[str, Sequence[float]] = GRIDS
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


Piece = tuple[str, int]  # its utterance's id, and its first frame


@dataclass(frozen=True)
class EncodedSet:
    """Utterances that are ready to be searched many times."""

    system: System
    references: dict[str, str]  # by id
    batches: list[tuple[list[Piece], list[Padded]]]  # the rows, and each model's encoder output

    @classmethod
    def of(
        cls, recognizer: Recognizer, utterances: Sequence[Utterance], request: Request, options: ReadOptions
    ) -> Self:
        references: dict[str, str] = {}
        batches = []
        for planned in tqdm(
            recognizer.plan(utterances, request, options), "encode", leave=False, disable=None
        ):
            cut = recognizer.cut(planned, request, options)
            references |= {utterance.id: utterance.text or "" for utterance in planned if utterance.id in cut}
            spans = [(key, span) for key, (_, found) in cut.items() for span in found]
            for batch in recognizer.batches([span.stop - span.start for _, span in spans], request):
                chosen = (spans[index] for index in batch)
                rows = {(key, span.start): cut[key][0].features(span) for key, span in chosen}
                rows = dict(compress(rows.items(), recognizer.gives_frames(list(rows.values()), request)))
                if rows:
                    batches.append((list(rows), recognizer.encode_by_all(list(rows.values()), request)))
        return cls(recognizer.system, references, batches)

    def transcribe(self, request: Request) -> list[str]:
        """In the order of the references."""
        heard: dict[Piece, str] = {}
        for pieces, (encoded, *others) in self.batches:
            lists = search(self.system.model, encoded, request, request.fusion, others)
            for piece, found in zip(pieces, lists, strict=True):
                heard[piece] = self.system.tokenizer.decode(found[0].tokens) if found else ""
        texts: dict[str, list[str]] = {key: [] for key in self.references}
        for (key, _), text in sorted(heard.items()):
            texts[key] += text.split()
        return [" ".join(words) for words in texts.values()]


@torch.inference_mode()
def tune(
    recognizer: Recognizer,
    utterances: Sequence[Utterance],
    request: Request,
    fixed: Sequence[str],
    rules: Rules,
    options: ReadOptions,
) -> Weights:
    """The best values of the weights that this search has, apart from the `fixed` ones."""
    start = {"lm_weight": request.lm_weight} if request.fusion.has_lm else {}
    models = (recognizer.system.model, *request.fusion.ensemble)
    if any(model.ctc and (model.decoder or model.transducer) for model in models):
        start["ctc_weight"] = JOINT_CTC_WEIGHT if request.ctc_weight is None else request.ctc_weight
    start["penalty"] = request.penalty
    start = {name: value for name, value in start.items() if name not in fixed}
    if not start:
        return {}
    dev = EncodedSet.of(recognizer, utterances, request, options)
    rates = {}

    def errors_of(weights: Weights) -> int:
        heard = dev.transcribe(request.model_copy(update=weights))
        totals = Score("", list(dev.references), list(dev.references.values()), heard, rules).totals
        rates[tuple(weights.values())] = totals.rate
        log.info(_row([*(f"{value:g}" for value in weights.values()), totals.errors, f"{totals.rate:.2f}"]))
        return totals.errors

    log.info(_row([*start, "errors", f"%{rules.label}"]))
    chosen = choose_weights(errors_of, start)
    before, after = (rates[tuple(weights.values())] for weights in (start, chosen))
    log.info(f"%{rules.label} {before:.2f} -> {after:.2f} on {len(dev.references)} utterances")
    return chosen


def check_output(path: Path) -> None:
    """Only an earlier result is written over, and never a config."""
    if not path.exists():
        return
    with suppress(UserError):
        if path.is_file() and read_yaml(path).keys() <= DecodeConfig.model_fields.keys():
            return
    raise UserError(f"{path}: this holds more than search weights, and it would be lost; name a new file")


def _row(cells: Sequence[object]) -> str:
    return "".join(f"{cell:>12}" for cell in cells)
