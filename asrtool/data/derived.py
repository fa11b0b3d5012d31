"""Data directories made from others: subsets and unions. They point at the same audio and archives."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from pathlib import Path

from asrtool.config import differences, read_yaml
from asrtool.data.audio import ReadOptions, inspect_audio
from asrtool.data.datadir import FEATURE_SETTINGS, TABLES, Utterance, read_data_dir, tables_of
from asrtool.data.parallel import map_utterances
from asrtool.data.tables import format_table, read_table, read_text
from asrtool.errors import UserError, name_some
from asrtool.outputs import OutputFolder

logger = logging.getLogger(__name__)

DATA_FILES = (*TABLES, FEATURE_SETTINGS)
LISTINGS = ("wav.scp", "feats.scp")  # without these, a folder is no data directory


@dataclass(frozen=True)
class Selection:
    """The filters apply first, then the amounts."""

    ids: Path | None = None
    speakers: Path | None = None
    min_seconds: float | None = None
    max_seconds: float | None = None
    first: int | None = None
    count: int | None = None
    hours: float | None = None
    seed: int = 0


def shuffle_key(name: str, seed: int = 0) -> bytes:
    """Sorts names into a random order that is the same on every machine, whatever other names there are."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def subset(
    source: Path, out: Path, selection: Selection, options: ReadOptions, overwrite: bool = False
) -> list[Utterance]:
    output = data_output(out, "data", overwrite, [source])
    kept = read_data_dir(source)
    if selection.ids:
        kept = _listed(kept, "id", selection.ids)
    if selection.speakers:
        kept = _listed(kept, "speaker", selection.speakers)
    if (selection.min_seconds, selection.max_seconds, selection.hours) != (None, None, None):
        least = selection.min_seconds or 0
        most = float("inf") if selection.max_seconds is None else selection.max_seconds
        timed = map_utterances(lambda u: _seconds(u, options), kept, options.skip_bad)
        kept = [replace(u, duration=seconds) for u, seconds in timed if least <= seconds <= most]
    kept = sorted(kept[: selection.first], key=lambda u: shuffle_key(u.id, selection.seed))[: selection.count]
    if selection.hours is not None:
        totals = accumulate(u.duration or 0 for u in kept)
        budget = 3600 * selection.hours
        kept = kept[: len(list(takewhile(lambda total: total <= budget, totals)))]
    if not kept:
        raise UserError(f"{source}: no utterance fits the selection; widen it")
    with staged_data_dir(output, kept, [source]):
        return kept


def _listed(utterances: list[Utterance], field: str, listing: Path) -> list[Utterance]:
    wanted = read_table(listing, faults=[]).keys()  # a name may be listed twice
    if unknown := sorted(wanted - {getattr(u, field) for u in utterances}):
        raise UserError(f"{listing}: there is no {field} {name_some(unknown)} to choose; correct the list")
    return [u for u in utterances if getattr(u, field) in wanted]


def _seconds(utterance: Utterance, options: ReadOptions) -> float:
    if utterance.audio is None and utterance.duration is not None:
        return utterance.duration
    return inspect_audio(utterance, options).seconds


def combine(sources: Sequence[Path], out: Path, overwrite: bool = False) -> list[Utterance]:
    output = data_output(out, "data", overwrite, sources)
    homes: dict[str, Path] = {}
    in_capitals: dict[bool, Path] = {}
    utterances = []
    for source in sources:
        part = read_data_dir(source)
        if shared := [u.id for u in part if u.id in homes]:
            raise UserError(f"{homes[shared[0]]} and {source} both have {name_some(shared)}; rename one side")
        homes.update((u.id, source) for u in part)
        if (text := " ".join(u.text or "" for u in part)).lower() != text.upper():
            in_capitals[text.isupper()] = source
        utterances += part
    if len(in_capitals) > 1:
        logger.warning(
            f"the text of {in_capitals[True]} is in capitals and that of {in_capitals[False]} is not, so a "
            "model would learn each word twice; use `prep kaldi --normalize` or `data label --case upper`"
        )
    if len({u.features is None for u in utterances}) > 1:
        logger.warning("only some of the directories have features, so the result has none")
    if len({u.text is None for u in utterances}) > 1:
        logger.warning("only some of the utterances have a transcript")
    with staged_data_dir(output, utterances, sources):
        return utterances


def data_output(path: Path, command: str, overwrite: bool, inputs: Iterable[Path]) -> OutputFolder:
    """A folder that a data directory may be written to."""
    if path.exists() and any(path.samefile(source) for source in inputs if source.exists()):
        raise UserError(f"{path} is also an input, which is never changed; choose another output directory")
    output = OutputFolder(path, command, overwrite)
    output.check(DATA_FILES)
    return output


@contextmanager
def staged_data_dir(
    output: OutputFolder, utterances: Sequence[Utterance], origins: Sequence[Path]
) -> Iterator[None]:
    """Write the tables, and the origins' feature settings. They replace the old ones as the block ends."""
    settings = _shared_settings(origins) if origins and all(u.features for u in utterances) else None
    tables = tables_of(output.path, list(utterances))
    with output.staging(remove=DATA_FILES, last=LISTINGS) as scratch:
        for name, table in tables.items():
            (scratch / name).write_bytes(format_table(table).encode())
        if settings is not None:
            (scratch / FEATURE_SETTINGS).write_bytes(settings.encode())
        yield


def _shared_settings(origins: Sequence[Path]) -> str | None:
    first, *others = (origin / FEATURE_SETTINGS for origin in origins)
    for other in others:
        if first.exists() != other.exists():
            raise UserError(f"only one of {first} and {other} exists; make both sets' features with `feats`")
        if first.exists() and (changed := differences(_features(first), _features(other), "features")):
            listed = ", ".join(f"{key} is {old} and {new}" for key, (old, new) in changed.items())
            raise UserError(f"{first} and {other} differ: {listed}; make the features with one config")
    return read_text(first) if first.exists() else None


def _features(settings: Path) -> object:
    return read_yaml(settings).get("features")
