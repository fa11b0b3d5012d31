"""Audio with no text, as segments that a model has labelled and is sure of."""

from collections.abc import Sequence
from statistics import fmean

from tqdm import tqdm

from asrtool.curation.sentences import cut_segments
from asrtool.data.audio import with_choice
from asrtool.data.datadir import Utterance
from asrtool.data.parallel import settle_faults
from asrtool.errors import UserError, name_some
from asrtool.inference.engine import Engine
from asrtool.inference.transcript import Transcript, Word
from asrtool.inference.word_times import can_time_words
from asrtool.text.tokens import RESERVED, UNKNOWN


def label(
    engine: Engine, utterances: Sequence[Utterance], min_confidence: float, max_seconds: float
) -> tuple[list[Utterance], float]:
    """The segments, and the seconds of audio that they were chosen from. The engine must time words."""
    if not can_time_words(engine.system.model):
        raise UserError(
            "this model has no CTC or transducer head, so its words have no confidences; use one that has, "
            "or give this one's text from `decode` to `data segment` with another model"
        )
    if missing := [utterance.id for utterance in utterances if not utterance.audio]:
        raise UserError(f"{name_some(missing)}: segments need audio, not only features; add a wav.scp")
    segments, seconds, faults = [], 0.0, []
    for place, found in tqdm(
        engine.transcribe(utterances), "label", len(utterances), leave=False, disable=None
    ):
        if isinstance(found, UserError):
            faults.append(str(found))
        else:
            utterance = with_choice(utterances[place], engine.reader.options)
            segments += confident_segments(utterance, found, min_confidence, max_seconds)
            seconds += found.seconds
    settle_faults(faults, engine.reader.options.skip_bad)
    return segments, seconds


def confident_segments(
    utterance: Utterance, transcript: Transcript, min_confidence: float, max_seconds: float
) -> list[Utterance]:
    def is_sound(phrase: Sequence[Word]) -> bool:
        is_spelt = not any(RESERVED[UNKNOWN] in word.text for word in phrase)
        return is_spelt and fmean(word.confidence or 0 for word in phrase) >= min_confidence

    channels: dict[int | None, list[Word]] = {}
    for word in transcript.words or ():
        channels.setdefault(word.channel, []).append(word)
    return [
        segment
        for words in channels.values()
        for segment in cut_segments(utterance, transcript, words, is_sound, max_seconds)
    ]
