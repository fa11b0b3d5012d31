"""A long recording and its loose text, as training segments."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace

from asrtool.curation.sentences import PAUSE, cut_segments
from asrtool.data.audio import split_channels, with_choice
from asrtool.data.datadir import Utterance
from asrtool.inference.alignment import align_one, log_gaps
from asrtool.inference.engine import Engine
from asrtool.inference.transcript import Transcript, Word


def segment(
    engine: Engine, recording: Utterance, text: str, max_seconds: float
) -> tuple[list[Utterance], Transcript]:
    """The segments, and the alignment that they come from."""
    recording = with_choice(recording, engine.reader.options)
    if len(split_channels(recording, engine.reader.options)) > 1:
        recording = replace(recording, channel="mean")  # the text has both speakers' words
    transcript = align_one(engine, recording, text)
    log_gaps({recording.id: transcript})
    return segments_of(recording, transcript, max_seconds), transcript


def segments_of(recording: Utterance, transcript: Transcript, max_seconds: float) -> list[Utterance]:
    """Where the text and the speech part, their edges are unsure, so the whole phrase there is left out."""
    words = transcript.words or ()
    # Each gap stands among the words as one with no confidence. Text skipped in a pause does no harm.
    gaps = [Word("", piece.start, piece.end) for piece in transcript.unwritten]
    for piece in transcript.unspoken:
        following = bisect_left(words, piece.start, key=lambda word: word.start)
        if 0 < following < len(words) and words[following].start - piece.start < PAUSE:
            gaps.append(Word("", piece.start, piece.end))
    timeline = sorted([*words, *gaps], key=lambda word: (word.start, word.end))
    return cut_segments(recording, transcript, timeline, _is_measured, max_seconds)


def _is_measured(phrase: Sequence[Word]) -> bool:
    return all(word.confidence is not None for word in phrase)
