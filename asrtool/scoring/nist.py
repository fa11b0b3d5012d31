"""NIST's formats: trn, stm and ctm."""

import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from asrtool.data.tables import read_lines
from asrtool.errors import UserError, raise_faults
from asrtool.scoring.costs import single_precision
from asrtool.scoring.transcripts import Segment, Transcripts
from asrtool.text.normalize import nfc

COMMENT = ";;"
IGNORED = "ignore_time_segment_in_scoring"
_LABELS = re.compile(r"<\S*>(\s+|$)")
_CTM_MARKUP = {"<ALT_BEGIN>": "{", "<ALT>": "/", "<ALT_END>": "}"}

# (start, midpoint, text) of a word, or of a whole group of alternatives
TimedWord = tuple[float, float, str]


def _records(path: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(read_lines(path), 1):
        line = line.strip()
        if line and not line.startswith(COMMENT):
            yield number, nfc(line)


def split_trn_line(line: str) -> tuple[str, str] | None:
    """The id and the words of a stripped `words (id)` line."""
    words, bracket, rest = line.rpartition("(")
    key = rest[:-1].strip()
    return (key, words.rstrip()) if bracket and key and rest[-1] == ")" else None


def read_trn(path: Path) -> Transcripts:
    texts: dict[str, str] = {}
    faults = []
    for number, line in _records(path):
        if not (record := split_trn_line(line)):
            faults.append(f"{path}:{number}: no (id) at the end; a trn line is `words (id)`")
        elif record[0] in texts:
            faults.append(f"{path}:{number}: id {record[0]} appears twice; remove or rename one")
        else:
            texts[record[0]] = record[1]
    raise_faults(faults)
    return Transcripts(str(path), texts, "trn")


def _seconds(text: str) -> float:
    if not 0 <= (seconds := float(text)) < math.inf:
        raise ValueError(text)
    return seconds


def _channel(name: str) -> str:
    """Corpora call the two sides of a call A and B, or 1 and 2."""
    return {"a": "1", "b": "2"}.get(name.lower(), name.lower())


def read_stm(path: Path) -> Transcripts:
    stm = Transcripts(str(path), {}, "stm")
    faults = []
    for number, line in _records(path):
        try:
            recording, channel, speaker, start_text, end_text, *rest = line.split(None, 5)
            start, end = _seconds(start_text), _seconds(end_text)
        except ValueError:
            faults.append(
                f"{path}:{number}: not `file channel speaker start end words`, with times like 2.01"
            )
            continue
        key = f"{recording}-{channel}-{speaker}-{start:09.3f}-{end:09.3f}"
        if end < start:
            faults.append(f"{path}:{number}: the segment ends before it starts; mend its times")
        if key in stm.speakers:
            faults.append(f"{path}:{number}: segment {key} appears twice; remove one")
        stm.speakers[key] = speaker
        stm.segments.append(Segment(key, recording.lower(), _channel(channel), start, end))
        words = "".join(rest)
        if IGNORED not in words.lower():
            stm.texts[key] = words[labels.end() :] if (labels := _LABELS.match(words)) else words
    raise_faults(faults)
    return stm


def _read_ctm_words(path: Path) -> dict[tuple[str, str], list[TimedWord]]:
    channels: dict[tuple[str, str], list[TimedWord]] = defaultdict(list)
    group: list[TimedWord] = []  # the alternatives being read
    faults = []
    for number, line in _records(path):
        try:
            recording, channel, start_text, duration, word, *rest = line.split()
            if mark := _CTM_MARKUP.get(word.upper()):
                group.append((math.inf, 0, mark))
            else:
                start = _seconds(start_text)
                group.append((start, start + _seconds(duration) / 2, word))
            if rest and rest[0].upper() != "NA":
                float(rest[0])  # a second word here would be lost
        except ValueError:
            faults.append(
                f"{path}:{number}: not `file channel start duration word [confidence]`, with times like 2.01"
            )
            continue
        if group[0][2] != "{" or mark == "}":
            starts, midpoints, words = zip(*group, strict=True)
            channels[recording, _channel(channel)].append((min(starts), max(midpoints), " ".join(words)))
            group = []
    if group:
        faults.append(f"{path}: the last <ALT_BEGIN> has no <ALT_END>; add one")
    raise_faults(faults)
    return channels


def read_ctm(path: Path, segments: Sequence[Segment]) -> Transcripts:
    """Deal the words to the reference's segments. A recording that has none is one utterance."""
    by_channel = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.start):
        by_channel[segment.recording, segment.channel].append(segment)
    texts: dict[str, str] = {}
    for (recording, channel), words in _read_ctm_words(path).items():
        words.sort(key=lambda word: word[0])
        if segments:
            own = by_channel.get((recording.lower(), channel))
            dealt = _deal_words(words, own) if own else {f"{recording} channel {channel}": ""}
        else:
            dealt = {recording: " ".join(word[2] for word in words)}
        if not texts.keys().isdisjoint(dealt):
            raise UserError(
                f"{path}: {recording} has two channels or spellings; mend that, or use an stm file"
            )
        texts.update(dealt)
    return Transcripts(str(path), texts, "ctm")


def _deal_words(words: Sequence[TimedWord], segments: Sequence[Segment]) -> dict[str, str]:
    """As in sclite, a word goes to the first segment that ends after its midpoint, or else to the last."""
    ends = list(accumulate((single_precision(segment.end) for segment in segments[:-1]), max))
    dealt: list[list[str]] = [[] for _ in segments]
    index = 0
    for _, midpoint, text in words:
        index = bisect_right(ends, midpoint, lo=index)
        dealt[index].append(text)
    return {segment.id: " ".join(texts) for segment, texts in zip(segments, dealt, strict=True)}
