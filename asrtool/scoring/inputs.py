"""From the command's arguments to transcripts and speakers."""

import glob
import re
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Literal

from asrtool.data.tables import read_table
from asrtool.errors import UserError, name_some
from asrtool.scoring import nist
from asrtool.scoring.plain_text import read_kaldi, read_without_ids
from asrtool.scoring.transcripts import Transcripts

LINES_TO_TELL_FORMAT = 100


def read_reference(path: Path, format: Literal["kaldi", "lines", "trn", "stm"] | None = None) -> Transcripts:
    reference = _read_shards(path, format, Transcripts("", {}))
    if not reference.texts:
        raise UserError(f"{path}: no utterances to score; give the reference transcripts first")
    return reference


def read_hypothesis(
    path: Path, reference: Transcripts, format: Literal["kaldi", "lines", "trn", "ctm"] | None = None
) -> Transcripts:
    hypothesis = _read_shards(path, format, reference)
    if reference.doubt and (hypothesis.doubt or hypothesis.format == "lines"):
        raise UserError(reference.doubt)  # neither side vouches for the other's ids
    if reference.format == "stm" and hypothesis.format not in ("ctm", "stm"):
        raise UserError(f"{path}: an stm reference needs words with times; give a ctm file")
    if not (reference.is_nist or hypothesis.is_nist) or hypothesis.texts.keys() == reference.texts.keys():
        return hypothesis
    # sclite ignores the case of ids, and files made for it rely on that.
    spelling = {key.lower(): key for key in reference.texts if key not in hypothesis.texts}
    texts = {
        key if key in reference.texts else spelling.pop(key.lower(), key): text
        for key, text in hypothesis.texts.items()
    }
    return replace(hypothesis, texts=texts)


def matching_paths(pattern: Path) -> list[Path]:
    return [pattern] if pattern.exists() else [Path(match) for match in sorted(glob.glob(str(pattern)))]


def _read_shards(pattern: Path, format: str | None, reference: Transcripts) -> Transcripts:
    """Read a file or a directory, or join the shards that a pattern matches."""
    if not (paths := matching_paths(pattern)):
        raise UserError(f"{pattern}: no such file or directory")
    whole, *shards = [_read_file(path, format, reference) for path in paths]
    for shard in shards:
        if shard.format != whole.format:
            raise UserError(f"{shard.name} is not {whole.format} as {whole.name} is; narrow the pattern")
        if repeated := [key for key in shard.texts if key in whole.texts]:
            raise UserError(
                f"{shard.name}: {name_some(repeated)} also in an earlier file; a quoted pattern joins the "
                "shards of one system, so leave the quotes off to score several systems"
            )
        whole.texts.update(shard.texts)
        whole.segments.extend(shard.segments)
        whole.speakers.update(shard.speakers)
    return replace(whole, name=str(pattern))


def _read_file(path: Path, format: str | None, reference: Transcripts) -> Transcripts:
    if path.is_dir():
        path = path / "text"
        if not path.exists():
            raise UserError(f"{path}: no such file; a data or decode directory holds its transcripts there")
    if not format and path.name == "text":
        format = "kaldi"
    match format or _tell_format(path):
        case "trn":
            return nist.read_trn(path)
        case "stm":
            return nist.read_stm(path)
        case "ctm":
            return nist.read_ctm(path, reference.segments)
    if format == "lines" or (not format and reference.format == "lines"):
        return read_without_ids(path, list(reference.texts))
    option = "--hyp-format" if reference.texts else "--ref-format"
    return read_kaldi(path, format == "kaldi", option)


def _tell_format(path: Path) -> str:
    for part in reversed(path.name.lower().split(".")):
        if part in ("trn", "stm", "ctm"):
            return part
    if not path.is_file():  # a pipe can be read only once
        return "kaldi"
    # trn files are often named .ref and .hyp. Their lines end in ids, which unlike `(laughs)` do not repeat.
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        # Without its zero bytes, UTF-16 is readable enough for this.
        lines = [line.replace("\0", "").strip() for line in islice(file, LINES_TO_TELL_FORMAT)]
    lines = [line for line in lines if line and not line.startswith(nist.COMMENT)]
    ids = {record[0] for record in map(nist.split_trn_line, lines) if record}
    return "trn" if 2 * len(ids) > len(lines) else "kaldi"


def data_directory(path: Path) -> Path | None:
    """The directory that a reference names, or that holds it as its `text`."""
    return path if path.is_dir() else path.parent if path.name == "text" else None


def read_speakers(reference: Transcripts, utt2spk: Path | None = None) -> dict[str, str]:
    """Each utterance's speaker, or nothing when they are not known."""
    directory = data_directory(Path(reference.name))
    if not utt2spk and directory and (directory / "utt2spk").exists():
        utt2spk = directory / "utt2spk"
    speakers = reference.speakers
    if utt2spk:
        speakers = read_table(utt2spk)
        if missing := [key for key in reference.texts if not speakers.get(key)]:
            raise UserError(f"{utt2spk}: no speaker for {name_some(missing)}; add a line for each")
    elif reference.format == "trn":
        # The convention of sclite's `-i spu_id`.
        speakers = {key: re.split("-" if "-" in key else "_", key)[0].lower() for key in reference.texts}
    return speakers if len(set(speakers.values())) < len(speakers) or reference.speakers else {}
