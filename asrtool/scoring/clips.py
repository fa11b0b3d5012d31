"""Audio for the report: the worst utterances go inside the page, and the others are linked where they lie."""

import base64
import io
import logging
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import soundfile

from asrtool.data.audio import ReadOptions, count_samples, read_audio
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.data.parallel import map_utterances
from asrtool.errors import UserError
from asrtool.scoring.inputs import data_directory
from asrtool.scoring.scores import ScoredSystem, Totals

logger = logging.getLogger(__name__)

SAMPLE_RATE = 16_000
BROWSER_FORMATS = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".m4a", ".mp4", ".webm")
MOST_TRIED = 2000  # utterances whose length is looked up


class Clip(NamedTuple):
    url: str
    start: float = 0.0
    end: float | None = None


def gather_clips(
    reference: Path, systems: Sequence[ScoredSystem], out: Path, seconds: float, options: ReadOptions
) -> dict[str, Clip]:
    """A clip for each utterance that can have one. Faults in the audio never stop the scoring."""
    directory = data_directory(reference)
    if not directory or not (directory / "wav.scp").exists():
        return {}
    try:
        utterances = {utterance.id: utterance for utterance in read_data_dir(directory)}
    except UserError as error:
        logger.warning("The report has no audio: %s", error)
        return {}
    errors: Counter[str] = Counter()
    for system in systems:
        errors.update(
            {key: Totals(*counts).errors for key, counts in zip(system.ids, system.counts, strict=True)}
        )
    worst_first = [utterances[key] for key, _ in errors.most_common() if key in utterances]
    clips = {utterance.id: link for utterance in worst_first if (link := _link(utterance, out))}
    chosen = _fill(worst_first[:MOST_TRIED], seconds, options)
    for utterance, clip in map_utterances(lambda one: _embed(one, options), chosen, skip_bad=True):
        clips[utterance.id] = clip
    return clips


def _fill(utterances: Sequence[Utterance], seconds: float, options: ReadOptions) -> list[Utterance]:
    """The first utterances that fit in the time."""
    chosen, faults = [], []
    for utterance in utterances:
        if seconds < 1:
            break
        try:
            duration = utterance.duration or count_samples(utterance, SAMPLE_RATE, options) / SAMPLE_RATE
        except UserError as error:
            faults.append(error)
            continue
        if 0 < duration <= seconds:
            chosen.append(utterance)
            seconds -= duration
    if faults:
        logger.warning("The report lacks the audio of %d utterances. The first: %s", len(faults), faults[0])
    return chosen


def _embed(utterance: Utterance, options: ReadOptions) -> Clip:
    mp3 = io.BytesIO()
    samples = read_audio(utterance, SAMPLE_RATE, options)
    soundfile.write(mp3, samples, SAMPLE_RATE, format="MP3", bitrate_mode="CONSTANT", compression_level=0.85)
    return Clip("data:audio/mpeg;base64," + base64.b64encode(mp3.getvalue()).decode())


def _link(utterance: Utterance, out: Path) -> Clip | None:
    path = utterance.audio or ""
    if not path.lower().endswith(BROWSER_FORMATS) or utterance.speed != 1 or not os.path.isfile(path):
        return None
    return Clip(quote(os.path.relpath(path, out.resolve())), utterance.start, utterance.end)
