"""Transcripts with their times: ctm, JSON and subtitles."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asrtool.data.datadir import Utterance, ctm_names
from asrtool.errors import UserError
from asrtool.files import file_name
from asrtool.inference.subtitles import SubtitleStyle, format_subtitles, with_phrase_spaces
from asrtool.inference.transcript import Transcript, Word, spread
from asrtool.text.scripts import split_words

log = logging.getLogger(__name__)

Result = tuple[Utterance, Transcript]

FILES = {"ctm": "ctm", "json": "transcripts.json"}
SUBTITLES = ("srt", "vtt")
OVERHANG = 0.02  # seconds by which the last frames of centred windows may outlast the audio


@dataclass(frozen=True)
class Output:
    """The options --format and --out, and those of subtitles. Plain text is left to the caller."""

    format: str
    directory: Path | None
    style: SubtitleStyle = field(default_factory=SubtitleStyle)

    def __post_init__(self) -> None:
        if self.format not in ("text", *FILES, *SUBTITLES):
            raise UserError(f"unknown --format '{self.format}'; use text, ctm, json, srt or vtt")

    def check(self, utterances: Collection[Utterance]) -> None:
        """Refuse inputs that this format could not keep apart."""
        if self.format not in ("ctm", *SUBTITLES):
            return
        audio: dict[object, str] = {}
        for utterance in utterances:
            key = ctm_names(utterance) if self.format == "ctm" else _recording(utterance)
            if utterance.audio and audio.setdefault(key, utterance.audio) != utterance.audio:
                raise UserError(
                    f"{audio[key]} and {utterance.audio} are both the recording {_recording(utterance)}, so "
                    f"--format {self.format} would mix their words; run them separately"
                )
        if not self.directory and (count := len(self.names(utterances))) > 1:
            raise UserError(
                f"--format {self.format} makes a file for each of {count} recordings; add --out DIR"
            )

    def names(self, utterances: Iterable[Utterance]) -> list[str]:
        """Those of the files that the utterances' results go to."""
        return [] if self.format == "text" else list(dict.fromkeys(map(self._name, utterances)))

    def files(self, results: Iterable[Result]) -> dict[str, str]:
        """Each file's name and text."""
        if self.format == "text":
            return {}
        ordered = sorted(results, key=lambda result: result[0].id)
        if any(transcript.words is None for _, transcript in ordered):
            log.warning("this model has no CTC or transducer head, so only its pieces have measured times")
        if self.format == "json":
            return {FILES["json"]: "[\n" + ",\n".join(_format_json(*result) for result in ordered) + "\n]\n"}
        if self.format == "ctm":
            return {FILES["ctm"]: _format_ctm(ordered)}
        recordings = defaultdict(list)
        for result in ordered:
            recordings[self._name(result[0])].append(result)
        return {name: self._format_subtitles(own) for name, own in recordings.items()}

    def _name(self, utterance: Utterance) -> str:
        return FILES.get(self.format) or f"{file_name(_recording(utterance))}.{self.format}"

    def _format_subtitles(self, results: Sequence[Result]) -> str:
        words = [list(with_phrase_spaces(_words(found), found.text)) for _, found in results]
        end = max(utterance.start + utterance.speed * found.seconds for utterance, found in results)
        return format_subtitles(words, end - OVERHANG, self.format, self.style)


def _recording(utterance: Utterance) -> str:
    return utterance.recording or utterance.id


def _words(transcript: Transcript) -> list[Word]:
    """Words without times of their own share their piece's."""
    if transcript.words is not None:
        return list(transcript.words)
    words = []
    for piece in transcript.pieces:
        untimed = [Word(text, 0, 0, channel=piece.channel) for text in split_words(piece.text)]
        words += spread(untimed, piece.start, piece.end)
    return words


def _format_json(utterance: Utterance, transcript: Transcript) -> str:
    fields = {
        "id": utterance.id,
        "recording": _recording(utterance),
        "file_and_channel": utterance.file_and_channel,
        "seconds": round(transcript.seconds, 3),
        "text": transcript.text,
        "language": transcript.language,
        "truncated": transcript.truncated,
        "nbest": [{"text": text, "score": round(score, 4)} for text, score in transcript.nbest],
        "pieces": [piece._asdict() for piece in transcript.pieces],
        "words": transcript.words and [word._asdict() for word in transcript.words],
        "unspoken": [piece._asdict() for piece in transcript.unspoken],
        "unwritten": [piece._asdict() for piece in transcript.unwritten],
    }
    return json.dumps(fields, ensure_ascii=False)


def _format_ctm(results: Iterable[Result]) -> str:
    """In the order that sclite needs: by file, channel and time."""
    rows = [(ctm_names(u, word.channel), word) for u, transcript in results for word in _words(transcript)]
    lines = []
    for (file, channel), word in sorted(rows, key=lambda row: (row[0], row[1].start)):
        confidence = "" if word.confidence is None else f" {word.confidence:.3f}"
        lines.append(
            f"{file} {channel} {word.start:.3f} {word.end - word.start:.3f} {word.text}{confidence}\n"
        )
    return "".join(lines)
