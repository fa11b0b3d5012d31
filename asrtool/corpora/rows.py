"""From the rows of manifests to utterances. Some of what a row means shows only in the whole table."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from asrtool.corpora import columns
from asrtool.corpora.columns import IGNORE, Record
from asrtool.corpora.corpus import SET_NAMES, Corpus, Sets, ids_of_files
from asrtool.data.audio import MOST_OVERSHOOT_SECONDS, AudioInfo, inspect_audio
from asrtool.data.datadir import Utterance, as_id
from asrtool.errors import UserError, name_some

logger = logging.getLogger(__name__)

SAME_SECONDS = 0.05  # lengths that differ by less are equal
LEAST_SPAN_SECONDS = 0.3  # smaller numbers, such as counts taken for milliseconds, fit any audio


@dataclass(slots=True)
class _Row:
    record: Record
    fields: dict[str, str]
    set: str
    audio: Path
    start: float | None
    end: float | None
    stated_channel: str
    channel: int | None = None


def sets_of_records(corpus: Corpus, tables: Iterable[tuple[str, Iterable[Record]]]) -> Sets:
    """Each table comes with the set of its rows, which a `split` column overrides."""
    rows = [row for name, records in tables for row in _read_table(corpus, name, records)]
    _number_channels(rows)
    rows = _without_shared_audio(rows, corpus.faults)
    names = [Path(row.record.audio_name or row.audio) for row in rows]
    file_ids = ids_of_files(set(names))
    sets: Sets = defaultdict(list)
    for row, name in zip(rows, names, strict=True):
        sets[row.set].append(_utterance(row, file_ids[name]))
    return dict(sets)


def _read_table(corpus: Corpus, set_name: str, records: Iterable[Record]) -> list[_Row]:
    rows = []
    for record in records:
        columns.check_understood(record)
        try:
            rows.append(_read_row(record, set_name))
        except UserError as error:
            corpus.faults.append(f"{record.place}: {error}")
    if rows:
        _check_ignored_columns(rows)
    if _are_cut_already(rows):
        logger.info(f"{rows[0].record.path}: each file is as long as its row's span, so it is read whole")
        for row in rows:
            row.start = row.end = None
    return rows


def _read_row(record: Record, set_name: str) -> _Row:
    fields = columns.fields_of(record)
    if "set" in fields and fields["set"].lower() not in SET_NAMES:
        raise UserError(f"the split is '{fields['set']}'; write train, dev or test")
    channel = fields.get("channel", "").removesuffix(".0")  # as pandas writes a column with gaps
    if not re.fullmatch(r"\d{0,4}", channel) and columns.channel_letter(channel) is None:
        raise UserError(
            f"the channel is '{channel}'; write a number, left or right, or add --column channel={IGNORE}"
        )
    start, end = columns.seconds_of(record, "start"), columns.seconds_of(record, "end")
    # A duration alone is a hint, and the audio decides.
    if start is not None and end is None and (duration := columns.seconds_of(record, "duration")):
        end = round(start + duration, 6)
    if end is not None and end <= (start or 0):
        raise UserError(f"the end, {end:g}, is not after the start, {start or 0:g}; correct them")
    set_name = SET_NAMES[fields["set"].lower()] if "set" in fields else set_name
    return _Row(record, fields, set_name, locate(fields["audio"], record.path.parent), start, end, channel)


def locate(name: str, folder: Path) -> Path:
    """A relative path may start at the working directory, as in Kaldi, or at the manifest, as in NeMo."""
    places = list(dict.fromkeys([Path(name).absolute(), folder / name]))
    found = [place for place in places if os.path.isfile(place)]
    if not found:
        raise UserError(f"no such file: {' or '.join(map(str, places))}; correct the path")
    if not found[0].samefile(found[-1]):
        raise UserError(f"{name} could be {found[0]} or {found[1]}; run prep from the folder that you mean")
    return found[-1]


def _check_ignored_columns(rows: list[_Row]) -> None:
    """Refuse columns whose numbers show that they give spans, whatever their names are."""
    path, ignored = rows[0].record.path, list(columns.ignored_cells(rows[0].record))
    for names in [*pairwise(ignored), *zip(ignored)]:
        if any(_are_spans(rows, names, unit) for unit in (1, 0.001)):
            raise columns.not_understood(path, list(names))
    if named := [name for name in ignored if name.strip()]:
        logger.info(f"{path}: ignoring the columns {name_some(named, 10)}")


def _are_spans(rows: list[_Row], names: tuple[str, ...], unit: float) -> bool:
    """Whether these are a start and an end inside every row's audio. A start alone goes with a duration."""
    longest = left_out = 0.0
    overshoot = MOST_OVERSHOOT_SECONDS if len(names) > 1 else SAME_SECONDS
    for row in rows:
        cells = columns.ignored_cells(row.record)
        try:
            start, *end = (columns.as_seconds(str(cells.get(name)).strip(), unit, name) for name in names)
            length = end[0] - start if end else columns.seconds_of(row.record, "duration") or 0
        except UserError:
            return False
        if row.start is not None or length <= 0:
            return False
        if info := _inspect(row.audio):
            if start + length > info.seconds + overshoot:
                return False
            longest, left_out = max(longest, length), max(left_out, info.seconds - length if end else start)
    return min(longest, left_out) > LEAST_SPAN_SECONDS


def _are_cut_already(rows: list[_Row]) -> bool:
    """Whether the times tell where clips came from in longer recordings, as GigaSpeech's and AMI's do."""

    def fits(row: _Row) -> bool:
        info = _inspect(row.audio)
        return bool(info and row.end and abs(info.seconds - row.end + (row.start or 0)) < SAME_SECONDS)

    return any((row.start or 0) > SAME_SECONDS for row in rows) and all(map(fits, rows))


def _inspect(audio: Path) -> AudioInfo | None:
    try:
        return inspect_audio(Utterance("", "", audio=str(audio)))
    except UserError:  # it is reported when the utterances are checked
        return None


def _number_channels(rows: list[_Row]) -> None:
    """Numbers count from 0 if one of them is 0, and from 1 if one is too large to count from 0."""
    numbered = [(row, int(row.stated_channel)) for row in rows if row.stated_channel.isdecimal()]
    first = int(all(number for _, number in numbered))
    too_large = ((info := _inspect(row.audio)) and number >= info.channels for row, number in numbered)
    if numbered and first and not any(too_large):
        raise UserError(
            f"{numbered[0][0].record.place}: channel {numbered[0][1]} may count from 0 or from 1, and no "
            "other row tells which; write left or right"
        )
    for row in rows:
        text = row.stated_channel
        row.channel = int(text) - first if text.isdecimal() else columns.channel_letter(text)


def _without_shared_audio(rows: list[_Row], faults: list[str]) -> list[_Row]:
    """A row with no end runs to the end of its file, so no row with other words may start inside it."""
    sharing = defaultdict(list)
    for row in rows:
        sharing[row.audio, row.channel].append(row)
    bad: set[int] = set()
    for group in (group for group in sharing.values() if len(group) > 1):
        ignored = list(columns.ignored_cells(group[0].record))
        if not ignored and len({(row.start, row.end, row.fields["text"]) for row in group}) == 1:
            continue  # one row, repeated
        last, before = sorted((row.start or 0 for row in group), reverse=True)[:2]
        endless = [row for row in group if row.end is None and (last == before or (row.start or 0) < last)]
        if endless:
            bad.update(map(id, endless))
            advice = f", or say what {name_some(ignored)} mean with --column" if ignored else ""
            faults.append(
                f"{name_some([row.record.place for row in endless])}: {len(group)} rows share "
                f"{group[0].audio}, and these would run to its end; give each a start and an end{advice}"
            )
    return [row for row in rows if id(row) not in bad]


def _utterance(row: _Row, file_id: str) -> Utterance:
    is_segment, start = (row.start, row.end) != (None, None), row.start or 0.0
    parts = [file_id]
    if row.channel is not None:
        parts.append(str(row.channel))
    if is_segment:
        parts.append(f"{round(1000 * start):08d}")
    key = as_id(row.fields.get("id", "")) or "-".join(parts)
    # The two sides of a call are one recording too, which keeps them in one set and one subtitle file.
    recording = file_id if is_segment or row.channel is not None else None
    speaker = as_id(row.fields.get("speaker", "")) or key
    return Utterance(
        key, speaker, row.fields["text"], str(row.audio), recording, start, row.end, channel=row.channel
    )
