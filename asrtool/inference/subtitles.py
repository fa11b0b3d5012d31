"""Timed words as SRT or VTT cues."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape, unescape

from asrtool.inference.transcript import Piece, Word
from asrtool.text.scripts import SOUTHEAST_ASIAN, display_width, ends_clause, ends_sentence, join_words

LONGEST_CUE, LONGEST_PAUSE = 7.0, 1.5  # seconds
LINGER = 0.7  # a cue stays for so long after its last word, if the next one lets it
FEW_WORDS = 3

_TIMING = re.compile(r"^[ \t]*[\d:]+[.,]\d+ *--> *[\d:]+[.,]\d+.*", re.MULTILINE)
_MARKUP = re.compile(r"</?[a-zA-Z\d][^<>\n]*>|\{\\[^{}\n]*\}|\u2060")


@dataclass(frozen=True)
class SubtitleStyle:
    line_length: int = 42  # in columns; a cue has one or two lines
    reading_speed: float = 20  # in columns a second


def format_subtitles(
    utterances: Sequence[Sequence[Word]], end: float, format: str, style: SubtitleStyle
) -> str:
    """The words of one recording, whose audio lasts until `end`. Each channel has its own cues."""
    channels = sorted({word.channel or 0 for words in utterances for word in words})
    cues = []
    for channel in channels:
        label = f"[{channel}] " if len(channels) > 1 and format == "srt" else ""
        own = ([word for word in words if (word.channel or 0) == channel] for words in utterances)
        found = (cue for words in own for cue in _cues(words, style.line_length - len(label)))
        for cue in _prolong(sorted(found, key=lambda cue: cue.start), end, style.reading_speed):
            if format == "vtt":
                text = f"<v Channel {channel}>" * (len(channels) > 1) + escape(cue.text, quote=False)
            else:
                text = label + _defuse(cue.text)
            cues.append(cue._replace(text=text))
    blocks = ["WEBVTT\n\n"] if format == "vtt" else []
    for number, cue in enumerate(sorted(cues, key=lambda cue: cue.start), 1):
        times = f"{_clock(cue.start)} --> {_clock(cue.end)}"
        head = times if format == "vtt" else f"{number}\n{times.replace('.', ',')}"
        blocks.append(f"{head}\n{cue.text}\n\n")
    return "".join(blocks)


def text_of_subtitles(text: str) -> str:
    """The words of SRT or VTT cues, without their numbers, times and markup. Other text is left as it is."""
    first, *cues = _TIMING.split(text.replace("\r\n", "\n"))
    if not cues:
        return first
    return "\n".join(unescape(_MARKUP.sub("", re.split(r"\n\s*\n", cue)[0])).strip() for cue in cues)


def with_phrase_spaces(words: Iterable[Word], text: str) -> Iterator[Word]:
    """Thai has spaces between phrases only. A word that ends one in `text` keeps its space."""
    place, script = 0, re.compile(f"[{SOUTHEAST_ASIAN}] ")
    for word in words:
        if (found := text.find(word.text, place)) >= 0:
            place = found + len(word.text)
        yield word._replace(text=f"{word.text} ") if found >= 0 and script.match(text, place - 1) else word


def _prolong(cues: Sequence[Piece], end: float, reading_speed: float) -> Iterator[Piece]:
    """Each cue stays until it can have been read, but not into the next one or past the audio."""
    for cue, limit in zip(cues, [*(cue.start for cue in cues[1:]), end], strict=False):
        read = cue.start + display_width(cue.text) / reading_speed
        yield cue._replace(end=min(max(cue.end, min(max(cue.end + LINGER, read), limit)), end))


def _defuse(text: str) -> str:
    """SRT has no escapes. An invisible joiner keeps players from reading <i>, {\\an8} or --> as markup."""
    for markup in ("<", "{", "--"):
        text = text.replace(markup, markup + "\u2060")
    return text


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"


def _cues(words: Sequence[Word], width: int) -> list[Piece]:
    """Each cue takes what fits. Unless a long pause follows that, it ends at its best break."""
    cues, first = [], 0
    while first < len(words):
        stop = first + 1
        while not _is_pause(words, stop) and _fits(words[first : stop + 1], width):
            stop += 1
        if not _is_pause(words, stop):
            stop = max(range(stop, first, -1), key=partial(_break_quality, words, first))
        cues.append(
            Piece("\n".join(_lines(words[first:stop], width)), words[first].start, words[stop - 1].end)
        )
        first = stop
    return cues


def _is_pause(words: Sequence[Word], before: int) -> bool:
    return before == len(words) or words[before].start - words[before - 1].end > LONGEST_PAUSE


def _break_quality(words: Sequence[Word], first: int, before: int) -> float:
    """The pause before a word in seconds, and more for punctuation, but less if it strands a few words."""
    last, pause = words[before - 1], round(words[before].start - words[before - 1].end, 2)
    if ends_sentence(last.text) and before - first >= FEW_WORDS:
        return pause + 1
    ahead = range(before + 1, before + FEW_WORDS)
    strands = any(_is_pause(words, n) or ends_sentence(words[n - 1].text) for n in ahead)
    return (
        pause
        + 0.5 * (ends_clause(last.text) or last.text.endswith(" "))
        - 0.5 * strands
        - (before - first <= FEW_WORDS)
    )


def _fits(words: Sequence[Word], width: int) -> bool:
    is_brief = words[-1].end - words[0].start <= LONGEST_CUE
    return is_brief and max(map(display_width, _lines(words, width))) <= width


def _lines(words: Sequence[Word], width: int) -> list[str]:
    """One line if that is short enough, or else the most even two."""

    def line(part: Sequence[Word]) -> str:
        return " ".join(join_words(word.text for word in part).split())

    if len(words) == 1 or display_width(line(words)) <= width:
        return [line(words)]
    pairs = ([line(words[:n]), line(words[n:])] for n in range(1, len(words)))
    return min(pairs, key=lambda lines: max(map(display_width, lines)))
