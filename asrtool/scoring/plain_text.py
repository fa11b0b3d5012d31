"""Transcripts in plain text: Kaldi's `id words` lines, and lines with no ids."""

import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from string import ascii_letters

from asrtool.data.tables import read_lines, read_table
from asrtool.errors import UserError, name_some, raise_faults
from asrtool.scoring.transcripts import Transcripts
from asrtool.text.normalize import nfc

LINES_TO_JUDGE = 100
LEAST_SORTED_LINES = 4  # fewer sentences are often in alphabetical order by chance
_UNLIKE_A_WORD = re.compile(r"[\d_/]|\w[-.]\w")
_SEVERAL_COLUMNS = re.compile(r"[,;|，]\S")
_COLUMN_NAME = re.compile(r"(?i)#?(\w+[-_])?(id|key|utt|uttid|utterance|file|filename|name|path|audio)")


def read_kaldi(path: Path, declared: bool, option: str) -> Transcripts:
    """Any line has a first word to take for its id, so ids are checked unless the format is `declared`.

    `option` is the one with which a user would declare it.
    """
    faults: list[str] = []
    texts = read_table(path, faults=faults)
    sample = {} if declared else dict(islice(texts.items(), LINES_TO_JUDGE))
    if sample and all("\t" in text for text in sample.values()) and " " in "".join(sample.values()):
        raise UserError(
            f"{path}: its tabs make more than two columns; keep only the ids and the words, as with "
            f"`cut -f 1,3`. If every column after the id is words, give {option} kaldi"
        )
    doubt = _doubt_about_ids(path, sample, option)
    if faults and doubt:  # repeated ids are then more likely to be repeated words
        raise UserError(doubt)
    raise_faults(faults)
    return Transcripts(str(path), texts, doubt=doubt)


def _doubt_about_ids(path: Path, sample: dict[str, str], option: str) -> str | None:
    if not (ids := list(sample)):
        return None
    columns = [key for key in ids if _SEVERAL_COLUMNS.search(key)]
    words = [key for key in ids if _may_begin(key, sample[key])]
    if 2 * len(columns) >= len(ids):
        fault = f"{name_some(columns, 1)} looks like several columns; put a space or a tab after each id"
    elif 2 * len({*words, *columns}) >= len(ids) and not _are_names(path, sample):
        fault = (
            f"its lines start with words ({name_some(words, 3)}), not ids; "
            f"to pair the lines in their order, give {option} lines"
        )
    elif len(ids) > 1 and _COLUMN_NAME.fullmatch(ids[0]):
        fault = f"the line that starts with {ids[0]} looks like a heading; remove it"
    else:
        return None
    return f"{path}: {fault}. If these really are `id words` lines, give {option} kaldi"


def _may_begin(word: str, text: str) -> bool:
    """Whether the word could be the first of this text. `u1` could not, nor `talk` before `Good morning`."""
    return not _UNLIKE_A_WORD.search(word) and not (word.islower() and text[:1].isupper())


def _are_names(path: Path, sample: dict[str, str]) -> bool:
    """Whether first words that could begin sentences show by other signs that they are ids.

    They do if they are in order, as ids are written, or if recordings nearby are named so.
    """
    if not any(sample.values()):
        return False
    ids = list(sample)
    is_alphabet = len(ids) > 1 and max(map(len, ids)) == 1 and "".join(ids) in ascii_letters
    if is_alphabet or (len(ids) >= LEAST_SORTED_LINES and ids == sorted(ids)):
        return True
    return sample.keys() <= _recordings_in(path.parent) | _recordings_in(Path())


def _recordings_in(folder: Path) -> set[str]:
    """The ids that `decode` gives the audio files in a folder, and in those just below it."""
    from asrtool.audio.folders import AUDIO_SUFFIXES  # these are slow to import, and seldom needed
    from asrtool.data.datadir import as_id

    files = chain(folder.glob("*.*"), folder.glob("*/*.*"))
    return {as_id(file.stem) for file in files if file.suffix.lower() in AUDIO_SUFFIXES}


def read_without_ids(path: Path, ids: Sequence[str] = ()) -> Transcripts:
    """One transcript a line, under the reference's `ids` or else its number. A blank line is an empty one."""
    lines = [nfc(line).strip() for line in read_lines(path)]
    if not lines[-1]:
        lines.pop()  # what follows the last line end is not a line
    while len(lines) > len(ids) and not lines[-1]:
        lines.pop()
    if ids and len(lines) != len(ids):
        raise UserError(
            f"{path}: it ends after line {len(lines)}, and the reference after utterance {len(ids)}; "
            "without ids each utterance needs one line, which is blank if nothing was recognised"
        )
    digits = len(str(len(lines)))
    ids = ids or [f"{number:0{digits}}" for number in range(1, len(lines) + 1)]
    return Transcripts(str(path), dict(zip(ids, lines, strict=True)), "lines")
