"""Lhotse's manifests: supervisions with their recordings, or cuts. An utterance is a supervision."""

import gzip
import json
import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrtool.audio.channels import Channel
from asrtool.audio.commands import absolute_entry
from asrtool.corpora.corpus import UNSPLIT, Corpus, Sets, report_dropped, set_named_in
from asrtool.corpora.rows import SAME_SECONDS, locate
from asrtool.data.datadir import Utterance, as_id
from asrtool.errors import UserError
from asrtool.text.normalize import nfc

Item = dict[str, Any]

_NAME = re.compile(r"(?!\.).*(?<![a-z])(?P<kind>supervisions|cuts).*\.jsonl?(\.gz)?")


def manifests_in(path: Path) -> list[Path]:
    """Its supervisions or, if there are none, its cuts. They may be in a folder for each set."""
    files = sorted([*path.glob("*"), *path.glob("*/*")]) if path.is_dir() else [path]
    kinds = {file: match["kind"] for file in files if (match := _NAME.fullmatch(file.name))}
    return [file for file, kind in kinds.items() if kind == "supervisions"] or list(kinds)


def read(corpus: Corpus) -> Sets:
    files = manifests_in(corpus.path) if corpus.path.is_dir() else [corpus.path]
    if not files:
        raise UserError(f"{corpus.path}: it holds no supervisions or cuts, such as cuts_train.jsonl.gz")
    named = {
        file: name
        for file in files
        if file != corpus.path and (name := set_named_in(str(file.relative_to(corpus.path))))
    }
    if named:
        report_dropped([str(f) for f in files if f not in named], "manifests of no train, dev or test set")
    sets: Sets = defaultdict(list)
    for file, name in (named or dict.fromkeys(files, UNSPLIT)).items():
        # A supervision that crosses the border of two cuts is in both.
        sets[name] += dict.fromkeys(_utterances(file, corpus.faults))
    return dict(sets)


def _utterances(path: Path, faults: list[str]) -> Iterator[Utterance]:
    recordings: dict[str, Item] | None = None
    for number, item in enumerate(_items(path), 1):
        if recordings is None and "recording_id" in item:
            recordings = {found.get("id", ""): found for found in _items(_recordings_of(path))}
        try:
            if "recording_id" not in item:
                yield from _utterances_of_cut(item, path.parent)
            elif recording := (recordings or {}).get(item["recording_id"]):
                yield _utterance(item, recording, 0.0, path.parent)
            else:
                raise UserError(f"its recording, {item['recording_id']}, is not listed; run `lhotse fix`")
        except UserError as error:
            faults.append(f"{path}:{number}: {error}")
        except (LookupError, TypeError, ValueError, AttributeError):
            faults.append(f"{path}:{number}: this is not a Lhotse supervision or cut; run `lhotse validate`")


def _recordings_of(supervisions: Path) -> Path:
    path = supervisions.with_name(supervisions.name.replace("supervisions", "recordings"))
    if path == supervisions or not path.exists():
        raise UserError(
            f"{supervisions}: its recordings are not beside it; name the two files alike, "
            "as supervisions_train.jsonl.gz and recordings_train.jsonl.gz are"
        )
    return path


def _items(path: Path) -> Iterator[Item]:
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = (json.loads(line) for line in file if line.strip())
            yield from map(dict, lines if ".jsonl" in path.suffixes else json.load(file))
    except (ValueError, TypeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UserError(f"{path}: this is not a whole Lhotse manifest ({error}); write it again") from None


def _utterances_of_cut(cut: Item, folder: Path) -> list[Utterance]:
    if cut.get("type") in ("MixedCut", "PaddingCut"):
        raise UserError(f"a {cut['type']} is made as it is read; save its audio with CutSet.save_audios")
    if not (supervisions := cut["supervisions"]):
        return []  # a window in which nobody speaks
    if not cut.get("recording"):
        raise UserError(f"cut {cut['id']} has features but no recording; name the cuts that have audio")
    # The cut's channel is the one that Lhotse reads.
    channel = {"channel": cut["channel"]} if isinstance(cut.get("channel"), int) else {}
    return [_utterance(item | channel, cut["recording"], cut["start"], folder) for item in supervisions]


def _utterance(supervision: Item, recording: Item, offset: float, folder: Path) -> Utterance:
    """The supervision's times count from `offset` in the recording."""
    key, text = as_id(supervision["id"]), supervision.get("text")
    source, channel = _source(recording, supervision.get("channel", 0))
    speed = _speed(recording)
    speaker = as_id(str(supervision.get("speaker") or key))
    whole = Utterance(key, speaker, text and nfc(text), _entry(source, folder), speed=speed, channel=channel)
    start, seconds = offset + supervision["start"], supervision["duration"]
    if not (start > -SAME_SECONDS and 0 < seconds < math.inf):
        raise UserError(f"{key} starts at {start:g} s and lasts {seconds:g} s; correct it")
    if start < 0.001 and abs(seconds - recording["duration"]) < 0.001:
        return replace(whole, duration=seconds)
    name = as_id(recording["id"]) + (f"-{source['channels'][0]}" if len(recording["sources"]) > 1 else "")
    # Lhotse's times are those of the faster or slower copy, and ours are the file's.
    start, end = round(max(start, 0.0) * speed, 6), round((start + seconds) * speed, 6)
    return replace(whole, recording=name, start=start, end=end, duration=seconds)


def _source(recording: Item, channel: int | list[int]) -> tuple[Item, Channel | None]:
    """The file that holds these channels of the recording, and which of its own channels they are."""
    wanted = set(channel) if isinstance(channel, list) else {channel}
    for source in recording["sources"]:
        if wanted == set(source["channels"]):
            return source, "mean" if len(wanted) > 1 else None
        if len(wanted) == 1 and wanted <= set(source["channels"]):
            return source, source["channels"].index(min(wanted))
    raise UserError(f"no one file of {recording['id']} is channels {sorted(wanted)}; choose one channel")


def _speed(recording: Item) -> float:
    speed = 1.0
    for transform in recording.get("transforms") or ():
        if transform["name"] == "Speed":
            speed *= transform["kwargs"]["factor"]
        elif transform["name"] != "Resample":  # audio is read at the model's rate anyway
            raise UserError(
                f"{recording['id']} has the transform {transform['name']}, which only Lhotse applies; "
                "save its audio with CutSet.save_audios"
            )
    return speed


def _entry(source: Item, folder: Path) -> str:
    if source["type"] == "command":
        return absolute_entry(f"{source['source'].strip().removesuffix('|').strip()} |", "")
    if source["type"] != "file":
        raise UserError(f"its audio is of type {source['type']}; save it to files with CutSet.save_audios")
    return str(locate(source["source"], folder))
