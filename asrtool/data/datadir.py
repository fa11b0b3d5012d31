"""Kaldi data directories, as lists of utterances. Nothing here opens audio."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asrtool.data.commands import absolute_entry
from asrtool.data.tables import line_numbers, nfc, read_table, write_table
from asrtool.errors import UserError, raise_faults

FEATURE_SETTINGS = "features.yaml"
_TABLES = ("feats.scp", "wav.scp", "segments", "text", "utt2spk", "utt2speed", "utt2dur", "reco2dur")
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
    """Joins the tables of one directory, and knows the file and line of each fault."""

    def __init__(self, path: Path, encoding: str, base: str, faults: list[str]) -> None:
        self.path, self.encoding, self.base, self.faults = path, encoding, base, faults
        self.tables: dict[str, dict[str, str]] = {}
        self.lines: dict[str, dict[str, int]] = {}
        self.bad: set[str] = set()
        self.unreadable = False
        for name in _TABLES:
            if (path / name).exists():
                try:
                    hint = name.endswith("2dur")
                    self.tables[name] = read_table(path / name, encoding, [] if hint else faults)
                except UserError as error:
                    faults.append(str(error))
                    self.unreadable |= name in ("wav.scp", "segments", "feats.scp")

    def utterances(self, need_text: bool) -> list[Utterance]:
        if self.unreadable:
            return []
        listing = ("segments" if "segments" in self.tables else "wav.scp") if "wav.scp" in self.tables else ""
        listing = listing or "feats.scp"
        ids = self.tables[listing]
        if not ids:
            self.faults.append(f"{self.path / listing}: it lists no utterances")
        for name in ("text", "feats.scp"):
            self.expect_all(name, listing)
        for name in ["utt2spk", "utt2speed", "feats.scp"] + ["text"] * need_text:
            self.expect_all(listing, name)
        made = map(self.utterance, sorted(ids))
        return [utterance for utterance in made if utterance.id not in self.bad]

    def fault(self, name: str, key: str, message: str) -> None:
        if name not in self.lines:
            self.lines[name] = line_numbers(self.path / name, self.encoding)
        self.faults.append(f"{self.path / name}:{self.lines[name][key]}: id {key} {message}")
        self.bad.add(key)

    def expect_all(self, name: str, other: str) -> None:
        """Every id of one table must be in the other, if both exist."""
        if name in self.tables and other in self.tables:
            there = self.tables[other]
            for key in [key for key in self.tables[name] if key not in there]:
                self.fault(name, key, f"is not in {other}; add it there, or remove this line")

    def value(self, name: str, key: str) -> str | None:
        return self.tables[name].get(key) if name in self.tables else None

    def utterance(self, key: str) -> Utterance:
        recording, start, end = self.segment(key)
        speed = self.speed(key)
        if end is None:
            duration = _hint(self.value("utt2dur", key))
            if duration is None and (whole := _hint(self.value("reco2dur", recording or key))):
                duration = max(whole - start, 0) / speed
        else:
            duration = (end - start) / speed
        audio, features = self.entry("wav.scp", recording or key, key), self.entry("feats.scp", key, key)
        text = self.value("text", key)
        return Utterance(
            key, self.speaker(key), text, audio, recording, start, end, speed, features, duration
        )

    def entry(self, name: str, key: str, utterance: str) -> str | None:
        entry = self.value(name, key)
        if entry == "":
            self.fault(name, key, "has no path after it; add one")
            self.bad.add(utterance)
        return entry and absolute_entry(entry, self.base)

    def speaker(self, key: str) -> str:
        speaker = self.value("utt2spk", key)
        if speaker is not None and len(speaker.split()) != 1:
            self.fault("utt2spk", key, f"needs one speaker, with no space in the name; got '{speaker}'")
        return speaker or key

    def speed(self, key: str) -> float:
        text = self.value("utt2speed", key)
        if text is None:
            return 1.0
        if _SLOWEST <= _number(text) <= _FASTEST:
            return float(text)
        self.fault("utt2speed", key, f"needs a speed from {_SLOWEST} to {_FASTEST}; got '{text}'")
        return 1.0

    def segment(self, key: str) -> tuple[str | None, float, float | None]:
        line = self.value("segments", key)
        if line is None:
            return None, 0.0, None
        fields = line.split()
        start, end = map(_number, fields[1:]) if len(fields) == 3 else (math.nan, math.nan)
        if not (0 <= start < end < math.inf or (0 <= start < math.inf and end == -1)):
            expected = "'recording start end' in seconds, with the end after the start or -1"
            self.fault("segments", key, f"needs {expected}; got '{line}'")
            return None, 0.0, None
        if "wav.scp" in self.tables and fields[0] not in self.tables["wav.scp"]:
            self.fault("segments", key, f"names recording {fields[0]}, which is not in wav.scp; add it there")
        return fields[0], start, None if end == -1 else end


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _hint(text: str | None) -> float | None:
    return seconds if text and 0 <= (seconds := _number(text)) < math.inf else None


def write_data_dir(path: Path, utterances: Iterable[Utterance]) -> None:
    """Write the tables in place of any that are there. Other files, such as archives, stay."""
    tables = _tables_of(path, list(utterances))
    # The scp files go first and return last, so an interrupted run leaves no mixture that can be read.
    for name in (*_TABLES, "spk2utt", "utt2num_frames"):
        (path / name).unlink(missing_ok=True)
    if "feats.scp" not in tables:
        (path / FEATURE_SETTINGS).unlink(missing_ok=True)
    for name, table in tables.items():
        write_table(path / name, table)


def _tables_of(path: Path, utterances: list[Utterance]) -> dict[str, dict[str, str]]:
    faults = []
    speakers: dict[str, str] = {}
    by_speaker, audio = defaultdict(list), dict[str, str]()
    for u in sorted(utterances, key=lambda u: u.id):
        if u.id in speakers:
            faults.append(f"{path}: id {u.id} would appear twice; remove or rename one")
        elif u.audio and audio.setdefault(u.recording or u.id, u.audio) != u.audio:
            faults.append(f"{path}: recording {u.recording or u.id} would name two files; rename one")
        if u.audio and ("\n" in u.audio or "\r" in u.audio):
            faults.append(f"{u.audio!r}: a path with a line break cannot go in wav.scp; rename it")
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


def as_id(name: str) -> str:
    """A file's or a person's name, made fit for a table's first column."""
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
