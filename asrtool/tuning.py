"""Choosing the search's weights on a dev set, whose audio is encoded only once."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import compress

import torch

from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import Utterance
from asrtool.decoding import JOINT_CTC_WEIGHT, search
from asrtool.recognizer import Recognizer
from asrtool.request import Request
from asrtool.scoring.rules import Rules
from asrtool.scoring.scores import Score, Totals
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
    good = [value for value in smooth if smooth[value] <= min(smooth.values()) + _noise(best)]
    return min(good, key=lambda value: abs(value - default))


@dataclass(frozen=True)
class _Batch:
    pieces: list[tuple[str, int]]  # each row's utterance and first frame
    encoded: list[Padded]  # by each model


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
    system, fusion = recognizer.system, request.fusion
    references, batches = _encode(recognizer, utterances, request, options)
    start = {"lm_weight": request.lm_weight} if fusion.has_lm else {}
    if any(model.ctc and (model.decoder or model.transducer) for model in (system.model, *fusion.ensemble)):
        start["ctc_weight"] = JOINT_CTC_WEIGHT if request.ctc_weight is None else request.ctc_weight
    start["penalty"] = request.penalty
    start = {name: value for name, value in start.items() if name not in fixed}
    trials: dict[tuple[float, ...], Totals] = {}

    def errors_of(weights: Weights) -> int:
        config, heard = request.model_copy(update=weights), {}
        for batch in batches:
            lists = search(system.model, batch.encoded[0], config, fusion, batch.encoded[1:])
            for piece, found in zip(batch.pieces, lists, strict=True):
                heard[piece] = system.tokenizer.decode(found[0].tokens) if found else ""
        texts: dict[str, list[str]] = {key: [] for key in references}
        for piece in sorted(heard):
            texts[piece[0]].append(heard[piece])
        hypotheses = [" ".join(parts) for parts in texts.values()]
        totals = Score("", list(references), list(references.values()), hypotheses, rules).totals
        trials[tuple(weights.values())] = totals
        log.info(_row([*(f"{value:g}" for value in weights.values()), totals.errors, f"{totals.rate:.2f}"]))
        return totals.errors

    if start:
        log.info(_row([*start, "errors", f"%{rules.label}"]))
    chosen = choose_weights(errors_of, start)
    if start:
        before, after = (trials[tuple(weights.values())] for weights in (start, chosen))
        log.info(f"%{rules.label} {before.rate:.2f} -> {after.rate:.2f} on {len(references)} utterances")
    return chosen


def _row(cells: Sequence[object]) -> str:
    return "".join(f"{cell:>12}" for cell in cells)


def _encode(
    recognizer: Recognizer, utterances: Sequence[Utterance], request: Request, options: ReadOptions
) -> tuple[dict[str, str], list[_Batch]]:
    """The references by id, and the encoded pieces of their audio."""
    references: dict[str, str] = {}
    batches = []
    for planned in recognizer.plan(utterances, request, options):
        cut = recognizer.cut(planned, request, options)
        references |= {utterance.id: utterance.text or "" for utterance in planned if utterance.id in cut}
        pieces = [(key, source, span) for key, (source, spans) in cut.items() for span in spans]
        for batch in recognizer.batches([span.stop - span.start for *_, span in pieces], request):
            rows = {
                (key, span.start): source.features(span) for key, source, span in (pieces[i] for i in batch)
            }
            audible = recognizer.gives_frames(list(rows.values()), request)
            rows = dict(compress(rows.items(), audible))
            if rows:
                batches.append(_Batch(list(rows), recognizer.encode_by_all(list(rows.values()), request)))
    return references, batches
