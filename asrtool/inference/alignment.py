"""Aligning files and data directories with their texts, and reporting where the two differ."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from tqdm import tqdm

from asrtool.checkpoints.model_dir import System
from asrtool.data.datadir import Utterance
from asrtool.data.parallel import settle_faults
from asrtool.data.tables import read_text
from asrtool.errors import UserError
from asrtool.inference.aligner import Aligner, Alignment
from asrtool.inference.engine import Engine, Segmentation, cuts_of, name_fault
from asrtool.inference.inputs import Input, Waveform
from asrtool.inference.subtitles import text_of_subtitles
from asrtool.inference.transcript import Transcript
from asrtool.inference.word_times import can_time_words
from asrtool.text.scripts import join_words, split_words

log = logging.getLogger(__name__)

MOST_LOGGED = 20


def read_script(path: Path) -> str:
    """The words of a text file, or of subtitles."""
    if not (text := text_of_subtitles(read_text(path))).split():
        raise UserError(f"{path}: the file is empty; put in it the words that are said")
    return text


def check_aligns(system: System) -> None:
    if not can_time_words(system.model):
        raise UserError("this model cannot align; use Whisper, or one with a CTC or transducer head")


def align_one(engine: Engine, item: Input, text: str) -> Transcript:
    """A recording and a text that have nothing in common are the user's mistake."""
    [(_, result)] = _align_each(engine, [item], [text])
    if isinstance(result, UserError):
        raise result
    if result.transcript.unspoken and not result.transcript.words:
        cause = "none of the text is said" if result.transcript.unwritten else "the audio is silent"
        raise UserError(f"{item.id}: {cause}; check that the text, the audio and the model belong together")
    return result.transcript


def align_utterances(engine: Engine, utterances: Sequence[Utterance]) -> list[tuple[Utterance, Alignment]]:
    """Each with its own text. Faults are raised together at the end, or logged if the engine skips them."""
    aligned = _align_each(engine, utterances, [utterance.text or "" for utterance in utterances])
    results = dict(tqdm(aligned, "align", len(utterances), leave=False, disable=None))
    faults = [str(result) for result in results.values() if isinstance(result, UserError)]
    settle_faults(faults, engine.reader.options.skip_bad)
    return [(u, found) for n, u in enumerate(utterances) if isinstance(found := results[n], Alignment)]


def log_gaps(transcripts: Mapping[str, Transcript]) -> None:
    """Say which text is unspoken and which speech is unwritten, by the inputs' ids."""
    unspoken, unwritten, unspelt = [], [], []
    for key, found in transcripts.items():
        unspoken += [f"{key} at {p.start:.1f} s: {abridged(p.text)}" for p in found.unspoken]
        unwritten += [
            f"{key} from {p.start:.1f} to {p.end:.1f} s: {abridged(p.text)}" for p in found.unwritten
        ]
        if text := unspelt_text(found):
            unspelt.append(f"{key}: {abridged(text)}")
    for title, lines in (
        ("text that is not spoken is left out", unspoken),
        ("speech is not in the text", unwritten),
        ("the model's tokens cannot spell these words, so their times are estimates", unspelt),
    ):
        if lines:
            rest = [f"and {len(lines) - MOST_LOGGED} more"] * (len(lines) > MOST_LOGGED)
            log.warning("\n  ".join([f"{title}:", *lines[:MOST_LOGGED], *rest]))


def unspelt_text(transcript: Transcript) -> str:
    return join_words(word.text for word in transcript.words or () if word.confidence is None)


def abridged(text: str) -> str:
    words = split_words(text)
    if len(words) <= 12:
        return f"'{text}'"
    return f"'{join_words(words[:5])} ... {join_words(words[-5:])}' ({len(words)} words)"


def _align_each(
    engine: Engine, inputs: Sequence[Input], texts: Sequence[str]
) -> Iterator[tuple[int, Alignment | UserError]]:
    """Each input's place and result, as it is ready. Those that cannot be opened come first."""
    check_aligns(engine.system)
    plan, aligner = engine.plan(inputs), Aligner(engine)
    yield from plan.faults.items()
    for batch in plan.batches:
        cut = zip(batch.values(), engine.cut(list(batch.values())), strict=True)
        segmentations = [_as_one_signal(engine, item, found) for item, found in cut]
        encoded = engine.encode_each(cuts_of(segmentations))
        for place, found in zip(batch, segmentations, strict=True):
            if isinstance(found, UserError):
                yield place, name_fault(inputs[place].id, found)
            else:
                yield place, aligner.align(islice(encoded, len(found.cuts)), texts[place], found.seconds)


def _as_one_signal(engine: Engine, item: Input, found: Segmentation | UserError) -> Segmentation | UserError:
    """One text has every speaker's words in their order, so channels that were taken apart are mixed."""
    if isinstance(found, UserError) or len({cut.source.channel for cut in found.cuts}) < 2:
        return found
    if isinstance(item, Waveform):
        return engine.cut([replace(item, channels={None: np.mean(list(item.channels.values()), 0)})])[0]
    return engine.cut([replace(item, channel="mean")])[0]
