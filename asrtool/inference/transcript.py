"""What recognition gives: text, and when it was said. Times are seconds from the start of the recording."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple


class Word(NamedTuple):
    """A word and when it is said, in seconds from the start of the recording."""

    text: str
    start: float
    end: float
    confidence: float | None = None  # the probability of its least likely token
    channel: int | None = None  # from 0, where one channel was decoded by itself


def spread(words: Sequence[Word], start: float, end: float) -> list[Word]:
    """Share a stretch of time among words by their lengths."""
    letters = [0, *accumulate(len(word.text) + 1 for word in words)]
    times = [start + (end - start) * count / max(letters[-1], 1) for count in letters]
    return [word._replace(start=a, end=b) for word, (a, b) in zip(words, pairwise(times), strict=True)]


class Piece(NamedTuple):
    """A stretch of audio that was decoded by itself."""

    text: str
    start: float
    end: float
    channel: int | None = None


@dataclass(frozen=True)
class Transcript:
    """What was said in one input. `str` gives its text."""

    text: str
    nbest: tuple[tuple[str, float], ...]  # texts with their scores, best first
    seconds: float  # of audio
    truncated: bool  # the length limit ended the search, so words may be missing
    pieces: tuple[Piece, ...] = ()  # those that have text
    words: tuple[Word, ...] | None = None  # if they were asked for, and the model has a head that times them
    # Of a text that was aligned: the parts that are not said, and the speech that it lacks, as heard.
    unspoken: tuple[Piece, ...] = ()
    unwritten: tuple[Piece, ...] = ()
    nonspeech_seconds: float = 0  # of the audio, left out because nobody speaks in it
    language: str | None = None  # of most of the speech, if the model detects one or was told it

    def __str__(self) -> str:
        return self.text

    @classmethod
    def of_fields(cls, fields: dict[str, Any]) -> "Transcript":
        """The inverse of `asdict`, also after JSON has turned its tuples into lists."""
        plain = cls(**fields)
        words = None if plain.words is None else tuple(Word(*word) for word in plain.words)
        pieces: dict[str, Any] = {
            name: tuple(Piece(*piece) for piece in getattr(plain, name))
            for name in ("pieces", "unspoken", "unwritten")
        }
        return replace(plain, words=words, **pieces)

    def placed(self, change: Callable[[float], float], channel: int | None) -> "Transcript":
        """With its pieces and words at changed times, and in that channel."""

        def move(timed: Any) -> Any:
            return timed._replace(start=change(timed.start), end=change(timed.end), channel=channel)

        words = None if self.words is None else tuple(map(move, self.words))
        return replace(self, pieces=tuple(map(move, self.pieces)), words=words)


def join_transcripts(parts: Sequence[Transcript], seconds: float, nbest: int, timed: bool) -> Transcript:
    """One recording's pieces, in order. Its n-best list has the choices whose scores have the best sums."""
    ranked = [("", 0.0)]
    for part in parts:
        choices = ((_spaced(a, b), first + second) for a, first in ranked for b, second in part.nbest)
        ranked = heapq.nlargest(nbest, choices, key=lambda choice: choice[1])
    spoken: dict[str | None, float] = defaultdict(float)
    for part in parts:
        spoken[part.language] += part.seconds if part.text else 0
    return Transcript(
        _spaced(*(part.text for part in parts)),
        tuple(ranked),
        seconds,
        any(part.truncated for part in parts),
        tuple(piece for part in parts for piece in part.pieces),
        tuple(word for part in parts for word in part.words or ()) if timed else None,
        nonspeech_seconds=round(
            max(seconds - sum(part.seconds - part.nonspeech_seconds for part in parts), 0), 3
        ),
        language=max(spoken, key=spoken.__getitem__, default=None),
    )


def _spaced(*texts: str) -> str:
    return " ".join(filter(None, texts))
