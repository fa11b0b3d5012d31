"""Transcripts with their times: ctm, JSON and subtitles."""

import json
import logging
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape
from pathlib import Path

from asrtool.data.datadir import Utterance
from asrtool.errors import UserError
from asrtool.files import file_name, write_text
from asrtool.inference.transcript import Piece, Transcript, Word, join_words, split_words, spread

log = logging.getLogger(__name__)

Result = tuple[Utterance, Transcript]

FILES = {"ctm": "ctm", "json": "transcripts.json"}
SUBTITLES = ("srt", "vtt")

LINE_WIDTH = 42  # a cue has one or two lines
LONGEST_CUE, LONGEST_PAUSE = 7.0, 1.5  # seconds
LINGER = 0.7  # a cue stays for so long after its last word, if the next one lets it
FEW_WORDS = 3
SENTENCE_ENDS, CLAUSE_ENDS = tuple(".?!。？！"), tuple(",;:，、；：")


@dataclass(frozen=True)
class Output:
    """The options --format and --out. Plain text is left to the caller."""

    format: str
    directory: Path | None
    channel: int | None = None  # from 0

    def __post_init__(self) -> None:
        if self.format not in ("text", *FILES, *SUBTITLES):
            raise UserError(f"unknown --format '{self.format}'; use text, ctm, json, srt or vtt")

    def check(self, utterances: Iterable[Utterance]) -> None:
        count = len(set(map(_recording, utterances)))
        if self.format in SUBTITLES and not self.directory and count > 1:
            raise UserError(
                f"--format {self.format} makes a file for each of {count} recordings; add --out DIR"
            )

    def publish(self, results: Iterable[Result]) -> list[str]:
        """Returns the files' names."""
        files = self._files(sorted(results, key=lambda result: result[0].id))
        for name, contents in files.items():
            if self.directory:
                write_text(self.directory / name, contents)
            else:
                print(contents, end="")
        return list(files)

    def _files(self, results: list[Result]) -> dict[str, str]:
        if self.format == "text":
            return {}
        if any(transcript.words is None for _, transcript in results):
            log.warning("this model has no CTC or transducer head, so only its pieces have measured times")
        if self.format == "json":
            return {FILES["json"]: "[\n" + ",\n".join(_format_json(*result) for result in results) + "\n]\n"}
        recordings = defaultdict(list)
        for utterance, transcript in results:
            recordings[_recording(utterance)].append(_words(transcript))
        if self.format == "ctm":
            channel = (self.channel or 0) + 1
            return {FILES["ctm"]: "".join(_format_ctm(k, channel, recordings[k]) for k in sorted(recordings))}
        return {
            f"{file_name(key)}.{self.format}": format_subtitles(utterances, self.format)
            for key, utterances in recordings.items()
        }


def _recording(utterance: Utterance) -> str:
    return utterance.recording or utterance.id


def _words(transcript: Transcript) -> list[Word]:
    """Words without times of their own share their piece's."""
    if transcript.words is not None:
        return list(transcript.words)
    untimed = ((piece, [Word(text, 0, 0) for text in split_words(piece.text)]) for piece in transcript.pieces)
    return [word for piece, words in untimed for word in spread(words, piece.start, piece.end)]


def _format_json(utterance: Utterance, transcript: Transcript) -> str:
    fields = {
        "id": utterance.id,
        "recording": _recording(utterance),
        "seconds": round(transcript.seconds, 3),
        "text": transcript.text,
        "truncated": transcript.truncated,
        "nbest": [{"text": text, "score": round(score, 4)} for text, score in transcript.nbest],
        "pieces": [piece._asdict() for piece in transcript.pieces],
        "words": transcript.words and [word._asdict() for word in transcript.words],
    }
    return json.dumps(fields, ensure_ascii=False)


def _format_ctm(recording: str, channel: int, utterances: Iterable[Sequence[Word]]) -> str:
    lines = []
    for word in sorted((word for words in utterances for word in words), key=lambda word: word.start):
        confidence = "" if word.confidence is None else f" {word.confidence:.3f}"
        times = f"{word.start:.3f} {word.end - word.start:.3f}"
        lines.append(f"{recording} {channel} {times} {word.text}{confidence}\n")
    return "".join(lines)


def format_subtitles(utterances: Iterable[Sequence[Word]], format: str) -> str:
    """One recording's words, utterance by utterance, as srt or vtt."""
    cues = sorted((cue for words in utterances for cue in _cues(words)), key=lambda cue: cue.start)
    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, cue in enumerate(cues, 1):
        following = cues[number].start if number < len(cues) else math.inf
        end = max(cue.end, min(cue.end + LINGER, following))
        times = f"{_clock(cue.start)} --> {_clock(end)}"
        if format == "vtt":
            blocks.append(f"{times}\n{escape(cue.text, quote=False)}\n\n")
        else:
            blocks.append(f"{number}\n{times.replace('.', ',')}\n{_defuse(cue.text)}\n\n")
    return "".join(blocks)


def _defuse(text: str) -> str:
    """SRT has no escapes. An invisible joiner keeps players from reading <i>, {\\an8} or --> as markup."""
    for markup in ("<", "{", "--"):
        text = text.replace(markup, markup + "\u2060")
    return text


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _cues(words: Sequence[Word]) -> list[Piece]:
    """Each cue takes what fits. Unless a long pause follows that, it ends at its best break."""
    cues, first = [], 0
    while first < len(words):
        stop = first + 1
        while not _is_pause(words, stop) and _fits(words[first : stop + 1]):
            stop += 1
        if not _is_pause(words, stop):
            stop = max(range(stop, first, -1), key=partial(_break_quality, words, first))
        cues.append(Piece("\n".join(_lines(words[first:stop])), words[first].start, words[stop - 1].end))
        first = stop
    return cues


def _is_pause(words: Sequence[Word], before: int) -> bool:
    return before == len(words) or words[before].start - words[before - 1].end > LONGEST_PAUSE


def _ends_with(word: Word, marks: tuple[str, ...]) -> bool:
    return word.text.rstrip("\"'”’»)」』").endswith(marks)


def _break_quality(words: Sequence[Word], first: int, before: int) -> float:
    """The pause before a word in seconds, and more for punctuation, but less if it strands a few words."""
    last, pause = words[before - 1], round(words[before].start - words[before - 1].end, 2)
    if _ends_with(last, SENTENCE_ENDS) and before - first >= FEW_WORDS:
        return pause + 1
    ahead = range(before + 1, before + FEW_WORDS)
    strands = any(_is_pause(words, n) or _ends_with(words[n - 1], SENTENCE_ENDS) for n in ahead)
    return pause + 0.5 * _ends_with(last, CLAUSE_ENDS) - 0.5 * strands - (before - first <= FEW_WORDS)


def _fits(words: Sequence[Word]) -> bool:
    return words[-1].end - words[0].start <= LONGEST_CUE and max(map(_width, _lines(words))) <= LINE_WIDTH


def _lines(words: Sequence[Word]) -> list[str]:
    """One line if that is short enough, or else the most even two."""
    texts = [word.text for word in words]
    if len(texts) == 1 or _width(join_words(texts)) <= LINE_WIDTH:
        return [join_words(texts)]
    pairs = ([join_words(texts[:n]), join_words(texts[n:])] for n in range(1, len(texts)))
    return min(pairs, key=lambda lines: max(map(_width, lines)))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
