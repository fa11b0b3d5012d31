"""Kaldi data directories, as lists of utterances. Nothing here opens audio."""

import math
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path

from asrtool.audio.channels import Channel
from asrtool.audio.commands import absolute_entry
from asrtool.data.tables import line_numbers, read_table, write_table
from asrtool.errors import UserError, raise_faults
from asrtool.text.normalize import nfc

FEATURE_SETTINGS = "features.yaml"
TABLES = (
    *("feats.scp", "wav.scp", "segments", "text", "utt2spk", "spk2utt"),
    *("utt2speed", "utt2channel", "utt2track", "reco2file_and_channel"),
    *("utt2dur", "reco2dur", "utt2num_frames"),
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_SLOWEST, _FASTEST = 0.1, 10


@dataclass(frozen=True, slots=True)
class Utterance:
    id: str
    speaker: str
    text: str | None = None  # None: no transcript; "": an empty one
    audio: str | None = None  # the wav.scp entry, absolute
    recording: str | None = None  # the wav.scp id, when the directory has `segments`
    start: float = 0.0
    end: float | None = None  # None: to the end
    speed: float = 1.0  # applied on reading
    features: str | None = None  # the feats.scp entry, absolute
    duration: float | None = None  # a hint only: the audio decides
    channel: Channel | None = None  # None: the options decide, or else the sound
    track: int | None = None  # among a container's audio tracks, from 0
    file_and_channel: tuple[str, str] | None = None  # what stm and ctm files call the recording
    without_crosstalk: bool = False  # for a channel that is decoded beside the others; never stored


def is_data_dir(path: Path) -> bool:
    return (path / "wav.scp").exists() or (path / "feats.scp").exists()


def read_data_dir(path: Path, *, need_text: bool = False, encoding: str = "utf-8") -> list[Utterance]:
    """The utterances in id order. All faults in the tables are raised together."""
    faults: list[str] = []
    utterances = read_sound_entries(path, faults, need_text=need_text, encoding=encoding)
    raise_faults(faults)
    return utterances


def read_sound_entries(
    path: Path,
    faults: list[str],
    *,
    need_text: bool = False,
    encoding: str = "utf-8",
    base: Path | None = None,
) -> list[Utterance]:
    """The utterances whose lines are sound; the rest go to `faults`. Relative paths start at `base`."""
    if not is_data_dir(path):
        cause = "it has no wav.scp or feats.scp" if path.exists() else "no such directory"
        raise UserError(f"{path}: {cause}; `asrtool prep` makes a data directory")
    if need_text and not (path / "text").exists():
        faults.append(f"{path / 'text'}: no such file; add it, with a line 'id words' for each utterance")
    reader = _Reader(path, encoding, os.path.abspath(base or ""), faults)
    return reader.utterances(need_text)


class _Reader:
    """Joins the tables of one directory, and knows the file and line of each fault.

    Each table becomes a column, in id order, before the next is read: all at once would double the memory.
    """

    def __init__(self, path: Path, encoding: str, base: str, faults: list[str]) -> None:
        self.path, self.encoding, self.base, self.faults = path, encoding, base, faults
        self.lines: dict[str, dict[str, int]] = {}
        self.bad: set[str] = set()
        self.audio = self.table("wav.scp")
        self.segments = self.table("segments")
        self.features = self.table("feats.scp")
        self.recording_seconds = self.table("reco2dur") or {}
        self.channels = self.table("utt2channel") or {}
        self.tracks = self.table("utt2track") or {}
        self.nist_names = self.table("reco2file_and_channel") or {}
        # The table that says which utterances there are.
        if not (path / "wav.scp").exists():
            self.listing, listed = "feats.scp", self.features
        elif (path / "segments").exists():
            self.listing, listed = "segments", self.segments
        else:
            self.listing, listed = "wav.scp", self.audio
        if listed == {}:
            faults.append(f"{path / self.listing}: it lists no utterances")
        self.listed = listed or {}
        self.ids = sorted(self.listed)

    def utterances(self, need_text: bool) -> list[Utterance]:
        made = map(
            self.utterance,
            self.ids,
            self.column("text", self.table("text"), complete=need_text, exact=True),
            self.column("feats.scp", self.features, complete=True, exact=True),
            self.column("segments", self.segments, complete=False),
            [
                name and sys.intern(name)
                for name in self.column("utt2spk", self.table("utt2spk"), complete=True)
            ],
            self.column("utt2speed", self.table("utt2speed"), complete=True),
            list(map(_hint, self.column("utt2dur", self.table("utt2dur"), complete=False))),
        )
        return [utterance for utterance in made if utterance.id not in self.bad]

    def table(self, name: str) -> dict[str, str] | None:
        """None if the file is absent, or cannot be read. A repeated id among hints is no fault."""
        if not (self.path / name).exists():
            return None
        try:
            return read_table(self.path / name, self.encoding, [] if name.endswith("2dur") else self.faults)
        except UserError as error:
            self.faults.append(str(error))
            return None

    def column(
        self, name: str, table: dict[str, str] | None, complete: bool, exact: bool = False
    ) -> Iterable[str | None]:
        """Each utterance's value. A `complete` table lacks no utterance, and an `exact` one has no others."""
        if table is None or not self.ids:
            return repeat(None, len(self.ids))
        values = list(map(table.get, self.ids))
        lacking = values.count(None)
        remedy = "add it there, or remove this line"
        if exact and len(table) > len(values) - lacking:
            for key in (key for key in table if key not in self.listed):
                self.fault(name, key, f"is not in {self.listing}; {remedy}")
        if complete and lacking:
            for key in (key for key in self.listed if key not in table):
                self.fault(self.listing, key, f"is not in {name}; {remedy}")
        return values

    def fault(self, name: str, key: str, message: str) -> None:
        if name not in self.lines:
            self.lines[name] = line_numbers(self.path / name, self.encoding)
        self.faults.append(f"{self.path / name}:{self.lines[name][key]}: id {key} {message}")
        self.bad.add(key)

    def utterance(
        self,
        key: str,
        text: str | None,
        features: str | None,
        segment: str | None,
        speaker: str | None,
        stated_speed: str | None,
        duration: float | None,
    ) -> Utterance:
        recording, start, end = (None, 0.0, None) if segment is None else self.segment(key, segment)
        speed = 1.0 if stated_speed is None else self.speed(key, stated_speed)
        if speaker is not None and len(speaker.split()) != 1:
            self.fault("utt2spk", key, f"needs one speaker, with no space in the name; got '{speaker}'")
        if end is not None:
            duration = (end - start) / speed
        elif duration is None and (whole := _hint(self.recording_seconds.get(recording or key))):
            duration = max(whole - start, 0) / speed
        audio = (
            self.entry("wav.scp", recording or key, self.audio.get(recording or key)) if self.audio else None
        )
        features = self.entry("feats.scp", key, features)
        if not (audio or features):
            self.bad.add(key)  # its recording's fault is listed already
        channel: Channel | None = (
            "mean" if self.channels.get(key) == "mean" else self.index("utt2channel", self.channels, key)
        )
        track, names = self.index("utt2track", self.tracks, key), self.file_and_channel(recording or key)
        speaker = speaker or key
        return Utterance(
            key, speaker, text, audio, recording, start, end, speed, features, duration, channel, track, names
        )

    def index(self, name: str, table: dict[str, str], key: str) -> int | None:
        if key not in table:
            return None
        if re.fullmatch("[0-9]{1,4}", table[key]):
            return int(table[key])
        self.fault(name, key, f"needs a number, counting from 0; got '{table[key]}'")
        return None

    def file_and_channel(self, recording: str) -> tuple[str, str] | None:
        if recording not in self.nist_names:
            return None
        match self.nist_names[recording].split():
            case file, channel:
                return file, channel
        got = self.nist_names.pop(recording)  # listed once, not for each segment
        self.fault("reco2file_and_channel", recording, f"needs 'file channel', as in 'call A'; got '{got}'")
        return None

    def entry(self, name: str, key: str, entry: str | None) -> str | None:
        if entry == "" and key not in self.bad:
            self.fault(name, key, "has no path after it; add one")
        return entry and absolute_entry(entry, self.base)

    def speed(self, key: str, text: str) -> float:
        if _SLOWEST <= _number(text) <= _FASTEST:
            return float(text)
        self.fault("utt2speed", key, f"needs a speed from {_SLOWEST} to {_FASTEST}; got '{text}'")
        return 1.0

    def segment(self, key: str, line: str) -> tuple[str | None, float, float | None]:
        fields = line.split()
        start, end = map(_number, fields[1:]) if len(fields) == 3 else (math.nan, math.nan)
        if not (0 <= start < end < math.inf or (0 <= start < math.inf and end == -1)):
            expected = "'recording start end' in seconds, with the end after the start or -1"
            self.fault("segments", key, f"needs {expected}; got '{line}'")
            return None, 0.0, None
        recording = sys.intern(fields[0])
        if self.audio is not None and recording not in self.audio:
            self.fault("segments", key, f"names recording {recording}, which is not in wav.scp; add it there")
        return recording, start, None if end == -1 else end


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _hint(text: str | None) -> float | None:
    return seconds if text and 0 <= (seconds := _number(text)) < math.inf else None


def write_data_dir(path: Path, utterances: Iterable[Utterance]) -> None:
    """Write the tables in place of any that are there. Other files, such as archives, stay."""
    tables = tables_of(path, list(utterances))
    # The scp files go first and return last, so an interrupted run leaves no mixture that can be read.
    for name in TABLES:
        (path / name).unlink(missing_ok=True)
    if "feats.scp" not in tables:
        (path / FEATURE_SETTINGS).unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(path / name, table)


def tables_of(path: Path, utterances: list[Utterance]) -> dict[str, dict[str, str]]:
    faults = [] if utterances else [f"{path}: there are no utterances to write; check the input"]
    speakers: dict[str, str] = {}
    by_speaker, audio = defaultdict(list), dict[str, str]()
    for u in sorted(utterances, key=lambda u: u.id):
        if u.id in speakers:
            faults.append(f"{path}: id {u.id} would appear twice; remove or rename one")
        elif u.audio and audio.setdefault(u.recording or u.id, u.audio) != u.audio:
            faults.append(f"{path}: recording {u.recording or u.id} would name two files; rename one")
        if u.audio and ("\n" in u.audio or "\r" in u.audio):
            faults.append(f"{u.audio!r}: a path with a line break cannot go in wav.scp; rename it")
        if u.audio and _NOT_UTF8.search(u.audio):
            faults.append(
                f"{os.fsencode(u.audio)!r}: a path that is not UTF-8 cannot go in wav.scp; rename it"
            )
        speakers[u.id] = u.speaker
        by_speaker[u.speaker].append(u.id)
    raise_faults(faults)

    tables = {"utt2spk": speakers, "spk2utt": {name: " ".join(ids) for name, ids in by_speaker.items()}}
    if texts := {u.id: " ".join(u.text.split()) for u in utterances if u.text is not None}:
        tables["text"] = texts
    if any(u.recording for u in utterances):
        tables["segments"] = {u.id: f"{u.recording or u.id} {u.start} {u.end or -1}" for u in utterances}
    if any(u.speed != 1 for u in utterances):
        tables["utt2speed"] = {u.id: str(u.speed) for u in utterances}
    if channels := {u.id: str(u.channel) for u in utterances if u.channel is not None}:
        tables["utt2channel"] = channels
    if tracks := {u.id: str(u.track) for u in utterances if u.track is not None}:
        tables["utt2track"] = tracks
    if any(u.file_and_channel for u in utterances):
        tables["reco2file_and_channel"] = {u.recording or u.id: " ".join(ctm_names(u)) for u in utterances}
    if all(u.duration is not None for u in utterances):
        tables["utt2dur"] = {u.id: str(round(u.duration or 0.0, 6)) for u in utterances}
    if all(u.audio for u in utterances):
        tables["wav.scp"] = audio
    if all(u.features for u in utterances):
        tables["feats.scp"] = {u.id: u.features or "" for u in utterances}
    if "wav.scp" not in tables and "feats.scp" not in tables:
        raise UserError(
            f"{path}: some utterances have only audio and others only features; run `feats` first"
        )
    return tables


def ctm_names(utterance: Utterance, channel: int | None = None) -> tuple[str, str]:
    """The file and channel columns of a ctm, for words that were heard on `channel` (from 0)."""
    number = utterance.channel if isinstance(utterance.channel, int) else channel or 0
    return utterance.file_and_channel or (utterance.recording or utterance.id, str(number + 1))


def as_id(name: str) -> str:
    """A file's or a person's name, made fit for a table's first column."""
    # Python keeps a byte of a file's name that is not UTF-8 as a surrogate. It is spelt as in a URL.
    name = _NOT_UTF8.sub(lambda byte: f"%{ord(byte[0]) & 0xFF:02X}", name)
    return re.sub(r"\s+", "_", nfc(name).strip())


def utterances_of_files(paths: Sequence[Path]) -> list[Utterance]:
    """One utterance for each audio file, in the order given. Its id is the file's stem."""
    files: dict[str, Path] = {}
    faults = []
    for path in paths:
        key = as_id(path.stem)
        if key in files:
            faults.append(f"{files[key]} and {path} would both have the id {key}; rename or leave out one")
        files[key] = path
    raise_faults(faults)
    return [Utterance(id=key, speaker=key, audio=str(path.absolute())) for key, path in files.items()]


def without_speed(key: str) -> str:
    """The id that a copy was made from, by `at_speed`, Kaldi or ESPnet. Any other id stays as it is."""
    return re.sub(r"^sp\d+(\.\d+)?-(?=.)", "", key)


def at_speed(utterance: Utterance, speed: float) -> Utterance:
    """A faster or slower copy, named as Kaldi names it."""
    if speed == 1:
        return utterance
    return replace(
        utterance,
        id=f"sp{speed:g}-{utterance.id}",
        speaker=f"sp{speed:g}-{utterance.speaker}",
        speed=utterance.speed * speed,
        features=None,
        duration=utterance.duration and utterance.duration / speed,
    )
