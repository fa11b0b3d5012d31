"""Timed words as segments of about a sentence, which begin and end in pauses."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Literal

from asrtool.data.datadir import Utterance
from asrtool.inference.subtitles import with_phrase_spaces
from asrtool.inference.transcript import Transcript, Word
from asrtool.text.normalize import drop_punctuation, fold_case, is_turkic
from asrtool.text.scripts import ends_clause, ends_sentence, join_words

Case = Literal["keep", "lower", "upper"]

# In seconds. A model's words are shorter than they sound, so a briefer gap between two may hold no silence.
PAUSE, LONG_PAUSE = 0.3, 1.5
SHORTEST = 2.0  # a shorter sentence is joined to the next
MARGIN = 0.4  # of audio is kept on each side of the words, at most


def cut_segments(
    utterance: Utterance,
    transcript: Transcript,
    words: Sequence[Word],
    is_sound: Callable[[Sequence[Word]], bool],
    max_seconds: float,
) -> list[Utterance]:
    """`words` are one channel's, in order. Each phrase between two pauses is kept if it `is_sound`."""
    words = list(with_phrase_spaces(words, transcript.text))
    first, last = utterance.start, utterance.start + utterance.speed * transcript.seconds
    borders = [first, *((before.end + after.start) / 2 for before, after in pairwise(words)), last]
    segments = []
    for run in _sound_runs(words, is_sound):
        for part in _sentences(words, run, max_seconds - 2 * MARGIN):
            own = words[part.start : part.stop]
            start = round(max(own[0].start - MARGIN, borders[part.start]), 3)
            end = round(min(own[-1].end + MARGIN, borders[part.stop]), 3)
            if start < end:
                segments.append(_segment(utterance, own, start, end))
    return segments


def in_case(segments: Sequence[Utterance], case: Case) -> list[Utterance]:
    """A corpus that is written in one case has no punctuation either."""
    if case == "keep":
        return list(segments)
    turkic, changed = is_turkic(segment.text or "" for segment in segments), []
    for segment in segments:
        text = drop_punctuation(fold_case(segment.text or "", turkic))
        if case == "upper":
            text = (text.replace("i", "İ") if turkic else text).upper()
        changed.append(replace(segment, text=text))
    return changed


def _pause_before(words: Sequence[Word], index: int) -> float:
    return words[index].start - words[index - 1].end


def _sound_runs(words: Sequence[Word], is_sound: Callable[[Sequence[Word]], bool]) -> Iterator[range]:
    starts = [n for n in range(len(words)) if n == 0 or _pause_before(words, n) >= PAUSE]
    phrases = (range(*ends) for ends in pairwise([*starts, len(words)]))
    for sound, group in groupby(phrases, key=lambda phrase: is_sound(words[phrase.start : phrase.stop])):
        run = list(group)
        if sound:
            yield range(run[0].start, run[-1].stop)


def _sentences(words: Sequence[Word], run: range, longest: float) -> Iterator[range]:
    """Each ends at a sentence's end or a long pause. One that would be too long ends at its best break."""

    def quality(index: int) -> tuple[bool, float]:
        is_long = words[index - 1].end - words[first].start >= SHORTEST
        return is_long, _pause_before(words, index) + PAUSE * ends_clause(words[index - 1].text)

    def is_end(index: int) -> bool:
        pause, is_long = _pause_before(words, index), quality(index)[0]
        return pause >= LONG_PAUSE or (
            is_long and pause >= PAUSE / 2 and ends_sentence(words[index - 1].text)
        )

    first = run.start
    while first < run.stop:
        stop = first + 1
        while stop < run.stop and not is_end(stop):
            if words[stop].end - words[first].start > longest:
                stop = max(range(stop, first, -1), key=quality)
                break
            stop += 1
        yield range(first, stop)
        first = stop


def _segment(utterance: Utterance, words: Sequence[Word], start: float, end: float) -> Utterance:
    channel = words[0].channel if utterance.channel is None else utterance.channel
    side = f"-{channel}" if channel != utterance.channel else ""  # its speaker is another too
    return replace(
        utterance,
        id=f"{utterance.id}{side}-{round(1000 * start):08}-{round(1000 * end):08}",
        speaker=utterance.speaker + side,
        text=" ".join(join_words(word.text for word in words).split()),
        recording=utterance.recording or utterance.id,
        start=start,
        end=end,
        features=None,
        duration=(end - start) / utterance.speed,
        channel=channel,
    )
