"""What a manifest's columns mean. One that may change which audio a row means is understood or refused."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from asrtool.errors import UserError
from asrtool.text.normalize import nfc

REQUIRED = ("audio", "text")
IGNORE = "ignore"  # what --column calls a column that does not matter
# For each field, the names that its column may have, the likeliest first.
NAMES = {
    "audio": (
        *("audio", "audio_filepath", "audio_path", "audio_file", "path", "file_path", "filepath"),
        *("wav", "wav_path", "wav_filename", "file", "file_name", "filename"),
    ),
    "text": ("text", "transcript", "transcription", "sentence", "words", "wrd"),
    "id": ("id", "utt_id", "utterance_id", "utt"),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id"),
    "set": ("split", "set", "subset"),
    "channel": ("channel", "channel_id", "channel_index", "channel_selector", "audio_channel", "chan", "ch"),
}
# A time's column is named by one of these words, any fillers, and perhaps a unit: "Begin time (ms)".
_TIME_WORDS = {
    **dict.fromkeys(["start", "begin", "onset", "offset", "from", "tmin", "xmin"], "start"),
    **dict.fromkeys(["end", "stop", "finish", "to", "tmax", "xmax"], "end"),
    **dict.fromkeys(["duration", "dur", "length"], "duration"),
}
_FILLERS = {"time", "timestamp", "t", "in", "at", "segment", "seg", "clip", "audio", "utt", "utterance"}
_UNITS = {
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millis", "milliseconds"], 0.001),
}
# The name of a column that may choose audio in a way that is not understood, as `start_frame` does.
_SUSPECT_NAME = re.compile(
    r"(.*_)?(start|begin|beginning|onset|offset|end|stop|channel)(_.*)?"
    r"|time(stamp|code)?s?|span|interval|track|side"
)
# Times, alone or in a range, or a channel's letter. A date and a Unix time do not match.
_SUSPECT_CELL = re.compile(
    r"(?!.*\d{4}[-/.]\d\d?[-/.]\d|.*\d[-/.]\d\d?[-/.]\d{4}|\d{10})[\W\dms]*\d[\W\dms]*|[ablr]"
)
_CLOCK = re.compile(r"(?:(\d+):)?(\d+):(\d\d(?:[.,]\d+)?)")
# The comma in 1,500 may be a decimal point or not, so that is no number.
_NUMBER = re.compile(
    r"(?![1-9]\d{0,2},\d{3}(?!\d))(?P<value>(\d{1,12}([.,]\d*)?|\.\d+)(e[-+]?\d\d?)?)\s*(?P<unit>[a-z]*)"
)
_CHANNEL_LETTERS = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


class Record(NamedTuple):
    """A row as its file has it. A cell is a text, unless the format has others."""

    path: Path
    number: int
    names: tuple[str, ...]
    cells: Sequence[object]
    audio_name: str | None = None  # for audio that was stored in the row itself

    @property
    def place(self) -> str:
        return f"{self.path}:{self.number}"


@dataclass(frozen=True)
class _Header:
    fields: dict[str, int]  # the position of each of NAMES that it has
    times: dict[str, list[tuple[int, float]]]  # start, end or duration -> positions, with their units
    ignored: list[int]
    suspects: list[int]


def parse_meanings(options: Sequence[str]) -> dict[str, str]:
    """The options --column NAME=MEANING, by name in lower case."""
    meanings = {}
    for option in options:
        name, _, meaning = option.rpartition("=")
        if not (name and (meaning == IGNORE or field_of(meaning) or _time_of(meaning))):
            known = ", ".join([*NAMES, "start", "end", "duration", "start_ms", "end_ms", "duration_ms"])
            raise UserError(f"--column {option}: expected NAME=MEANING, with {known} or {IGNORE}")
        meanings[name.strip().lower()] = meaning
    return meanings


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def field_of(name: str) -> str | None:
    return next((field for field in NAMES if _rank(name, field) < math.inf), None)


def _rank(name: str, field: str) -> float:
    known = [known.replace("_", "") for known in NAMES[field]]
    return known.index(joined) if (joined := "".join(_words(name))) in known else math.inf


def _time_of(name: str) -> tuple[str, float] | None:
    """Whether the column is a start, an end or a duration, and its unit in seconds."""
    words = _words(re.sub(r"(?i)(?<=\w)time\b", " time", name))
    units = [_UNITS[word] for word in words if word in _UNITS]
    match [word for word in words if word not in _UNITS and word not in _FILLERS]:
        case [word] if word in _TIME_WORDS and len(units) <= 1:
            return _TIME_WORDS[word], units[0] if units else 1.0
    return None


@cache
def _header(names: tuple[str, ...]) -> _Header:
    fields = {}
    for field in NAMES:
        rank, position = min(
            ((_rank(name, field), at) for at, name in enumerate(names)), default=(math.inf, 0)
        )
        if rank < math.inf:
            fields[field] = position
    times: dict[str, list[tuple[int, float]]] = {}
    ignored = []
    has_onset = any("onset" in _words(name) for name in names)
    for at, name in enumerate(names):
        if time := _time_of(name):
            # An offset is where a row starts, but the opposite of an onset.
            field = "end" if has_onset and "offset" in _words(name) else time[0]
            times.setdefault(field, []).append((at, time[1]))
        elif at not in fields.values() and name != IGNORE:
            ignored.append(at)
    suspects = [at for at in ignored if _SUSPECT_NAME.fullmatch("_".join(_words(names[at])))]
    return _Header(fields, times, ignored, suspects)


def ignored_cells(record: Record) -> dict[str, object]:
    return {record.names[at]: _cell(record, at) for at in _header(record.names).ignored}


def fields_of(record: Record) -> dict[str, str]:
    """The row's text for each of NAMES that it has."""
    fields = {}
    for field, at in _header(record.names).fields.items():
        if isinstance(cell := _cell(record, at), str):
            fields[field] = cell.strip()
        elif cell is not None:
            raise UserError(f"its {record.names[at]} is not a text or a number; correct the row")
    if missing := [field for field in REQUIRED if field not in fields] or ["audio"] * (not fields["audio"]):
        raise UserError(f"it has no {missing[0]}; add it, or name its column with --column NAME={missing[0]}")
    return fields | {"text": nfc(fields["text"])}


def check_understood(record: Record) -> None:
    for at in _header(record.names).suspects:
        if _SUSPECT_CELL.fullmatch(str(_cell(record, at)).strip().lower()):
            raise not_understood(record.path, [record.names[at]])


def not_understood(path: Path, names: list[str]) -> UserError:
    return UserError(
        f"{path}: {' and '.join(map(repr, names))} may choose a part of the audio, in a way that is not "
        f"understood; add --column '{names[0]}=MEANING', where MEANING is start, end or duration in seconds, "
        f"the same with _ms, channel, or {IGNORE}"
    )


def seconds_of(record: Record, field: str) -> float | None:
    """The row's start, end or duration. Where several columns give it, they must agree."""
    columns = _header(record.names).times.get(field, ())
    cells = {at: text for at, _ in columns if (cell := _cell(record, at)) and (text := str(cell).strip())}
    values = [as_seconds(cells[at], unit, record.names[at]) for at, unit in columns if at in cells]
    if values and max(values) - min(values) > 0.01:
        names = [record.names[at] for at in cells]
        raise UserError(f"{' and '.join(names)} give different {field}s; add --column '{names[-1]}={IGNORE}'")
    return round(values[0], 6) if values else None


def as_seconds(text: str, unit: float, name: str) -> float:
    if clock := _CLOCK.fullmatch(text):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if (number := _NUMBER.fullmatch(text.lower())) and (not number["unit"] or number["unit"] in _UNITS):
        return float(number["value"].replace(",", ".")) * _UNITS.get(number["unit"], unit)
    raise UserError(
        f"the {name} is '{text}'; write seconds, such as 1.5 or 0:01.5, or add --column '{name}={IGNORE}'"
    )


def channel_letter(text: str) -> int | None:
    """The channel, from 0, that a letter or a side names."""
    return _CHANNEL_LETTERS.get(text.lower())


def _cell(record: Record, at: int) -> object:
    return record.cells[at] if at < len(record.cells) else None
