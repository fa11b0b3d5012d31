"""A Kaldi data directory, or a folder of them. Each keeps its name."""

from pathlib import Path

from asrtool.corpora.corpus import Sets, Source
from asrtool.data.datadir import is_data_dir, read_sound_entries
from asrtool.errors import UserError


def read(source: Source, base: Path | None = None) -> Sets:
    inside = sorted(filter(is_data_dir, source.path.glob("*/")))
    directories = [source.path] if is_data_dir(source.path) else inside
    if not directories:
        raise UserError(f"{source.path}: no wav.scp or feats.scp is in it, or in a folder directly inside it")
    source.origins.update({directory.name: directory for directory in directories})
    return {
        directory.name: read_sound_entries(
            directory,
            source.faults,
            need_text=(directory / "text").exists(),
            encoding=source.text_encoding,
            base=base,
        )
        for directory in directories
    }
