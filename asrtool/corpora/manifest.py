"""A CSV, TSV or NeMo-style JSON Lines file; or a folder of them, named train, dev and test."""

import math
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from asrtool.corpora.corpus import SET_NAMES, UNSPLIT, Corpus, Sets, ids_of_files
from asrtool.corpora.sheets import Row, read_sheet
from asrtool.data.datadir import Utterance, as_id
from asrtool.errors import UserError, name_some

SUFFIXES = (".csv", ".tsv", ".json", ".jsonl")
COLUMNS = {
    "audio": (
        *("audio", "audio_filepath", "audio_path", "audio_file", "path", "file_path", "filepath"),
        *("wav", "wav_path", "wav_filename", "file", "file_name", "filename"),
    ),
    "text": ("text", "transcript", "transcription", "sentence", "words", "wrd"),
    "id": ("id", "utt_id", "utterance_id", "utt"),
    "speaker": ("speaker", "speaker_id", "speaker_name", "spk", "spk_id", "client_id"),
    "set": ("split", "set", "subset"),
    "start": ("start", "start_time", "offset", "begin"),
    "end": ("end", "end_time", "stop"),
    "duration": ("duration",),
}


def read(corpus: Corpus) -> Sets:
    rows = []
    for path, set_name in _manifests(corpus.path).items():
        for number, row in read_sheet(path, corpus.text_encoding, COLUMNS, corpus.faults):
            try:
                audio = _locate(row["audio"], path.parent)
                rows.append((_set_of(row, set_name), audio, _utterance(row, audio)))
            except UserError as error:
                corpus.faults.append(f"{path}:{number}: {error}")
    file_ids = ids_of_files({audio for _, audio, _ in rows})
    sets: Sets = defaultdict(list)
    for set_name, audio, utterance in rows:
        sets[set_name].append(_named(utterance, file_ids[audio]))
    return dict(sets)


def _manifests(path: Path) -> dict[Path, str]:
    """Each manifest with its set, which a word in its name gives when there are several."""
    if not path.is_dir():
        return {path: UNSPLIT}
    files = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
    words = {file: re.split("[^a-z]", file.stem.lower()) for file in files}
    named = {file: SET_NAMES[word] for file in files for word in words[file] if word in SET_NAMES}
    if not named and len(files) != 1:
        found = name_some([file.name for file in files]) or "no .csv, .tsv, .json or .jsonl file"
        raise UserError(f"{path}: it holds {found}; name one manifest, or call them train, dev and test")
    return named or {files[0]: UNSPLIT}


def _set_of(row: Row, default: str) -> str:
    if "set" not in row:
        return default
    if row["set"].lower() not in SET_NAMES:
        raise UserError(f"the split is '{row['set']}'; write train, dev or test")
    return SET_NAMES[row["set"].lower()]


def _locate(name: str, folder: Path) -> Path:
    """A relative path may start at the working directory, as in Kaldi, or at the manifest, as in NeMo."""
    places = list(dict.fromkeys([Path(name).absolute(), folder / name]))
    found = [place for place in places if os.path.isfile(place)]
    if not found:
        raise UserError(f"no such file: {' or '.join(map(str, places))}; correct the path")
    if not found[0].samefile(found[-1]):
        raise UserError(f"{name} could be {found[0]} or {found[1]}; run prep from the folder that you mean")
    return found[-1]


def _utterance(row: Row, audio: Path) -> Utterance:
    """With an empty id and speaker if the row has none."""
    whole = Utterance(as_id(row.get("id", "")), as_id(row.get("speaker", "")), row["text"], audio=str(audio))
    if not row.get("start") and not row.get("end"):
        return whole  # a duration alone is a hint, and the audio decides
    start, end = _seconds(row, "start") or 0.0, _seconds(row, "end")
    if end is None and (duration := _seconds(row, "duration")):
        end = round(start + duration, 6)
    if end is not None and end <= start:
        raise UserError(f"the end, {end:g}, is not after the start, {start:g}; correct them")
    return replace(whole, recording=audio.stem, start=start, end=end)


def _seconds(row: Row, field: str) -> float | None:
    if not row.get(field):
        return None
    try:
        if 0 <= float(row[field]) < math.inf:
            return float(row[field])
    except ValueError:
        pass
    raise UserError(f"the {field} is '{row[field]}'; write seconds, such as 1.5")


def _named(utterance: Utterance, file_id: str) -> Utterance:
    key = utterance.id or (
        f"{file_id}-{round(1000 * utterance.start):08d}" if utterance.recording else file_id
    )
    recording = utterance.recording and file_id
    return replace(utterance, id=key, speaker=utterance.speaker or key, recording=recording)
