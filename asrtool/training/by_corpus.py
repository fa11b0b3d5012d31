"""A config's `by_corpus` table: settings that follow the training set's size, script and sample rate."""

import json
import logging
import operator
import re
from collections.abc import Mapping
from pathlib import Path
from statistics import mean, median_low
from typing import NamedTuple

from asrtool.config import Settings
from asrtool.data.archives import matrix_shape
from asrtool.data.audio import ReadOptions, inspect_audio
from asrtool.data.datadir import Utterance, read_data_dir, without_speed
from asrtool.data.parallel import map_utterances
from asrtool.errors import UserError
from asrtool.features.source import read_settings
from asrtool.features.spectral import ExternalConfig, FbankConfig

log = logging.getLogger(__name__)

MEASURED_UTTERANCES = 300
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Measures(NamedTuple):
    hours: float
    words: int  # distinct ones
    characters: int  # distinct ones, which tell an alphabet from Chinese, Japanese or Korean
    sample_rate: int  # the median


def measure(directory: Path, reading: ReadOptions) -> Measures:
    """Speed-perturbed copies do not count. The hours are estimated from evenly spread utterances."""
    originals_last = sorted(read_data_dir(directory), key=lambda u: u.id == without_speed(u.id))
    by_original = {without_speed(u.id): u for u in originals_last}
    utterances = [by_original[key] for key in sorted(by_original)]

    def seconds_and_rate(utterance: Utterance) -> tuple[float, int]:
        try:
            audio = inspect_audio(utterance, reading)
        except UserError:
            if not utterance.features:
                raise
            stored = read_settings(directory) or FbankConfig()
            rate = FbankConfig().sample_rate if isinstance(stored, ExternalConfig) else stored.sample_rate
            return matrix_shape(utterance.features)[0] * stored.frame_shift_ms / 1000, rate
        return audio.seconds, audio.rate

    sample = utterances[:: len(utterances) // MEASURED_UTTERANCES + 1]
    found = [pair for _, pair in map_utterances(seconds_and_rate, sample, reading.skip_bad)]
    if not found:
        raise UserError(f"{directory}: no utterance could be read; check the paths in its wav.scp")
    seconds, rates = zip(*found, strict=True)
    words = {word for utterance in utterances for word in (utterance.text or "").split()}
    hours = mean(seconds) * len(utterances) / 3600
    return Measures(hours, len(words), len(set("".join(words))), median_low(rates))


def choose_overrides(table: Mapping[str, Settings], measures: Measures) -> list[str]:
    """`KEY=VALUE` for each setting in the rows whose conditions hold, in the table's order."""
    overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for conditions, row in table.items()
        if all([_holds(condition, measures) for condition in conditions.split(" and ")])  # noqa: C419
        for key, value in row.items()
    ]
    log.info(
        f"the training set has about {measures.hours:.2f} h at {measures.sample_rate} Hz, {measures.words:,} "
        f"distinct words and {measures.characters:,} distinct characters; "
        f"by_corpus sets {', '.join(overrides) or 'nothing'}"
    )
    return overrides


def _holds(condition: str, measures: Measures) -> bool:
    parts = re.fullmatch(r"\s*(\w+)\s*([<>]=?)\s*(\d+\.?\d*)\s*", condition)
    if not parts or parts[1] not in Measures._fields:
        raise UserError(
            f"by_corpus: '{condition}' is no condition; compare one of {', '.join(Measures._fields)} "
            "with a number, as in 'hours > 10 and characters <= 100'"
        )
    return COMPARISONS[parts[2]](getattr(measures, parts[1]), float(parts[3]))
