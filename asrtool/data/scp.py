"""The files that the entries of wav.scp and feats.scp name."""

import os
import re
from contextlib import suppress
from pathlib import Path

from asrtool.audio.commands import absolute_entry, is_command, known_command
from asrtool.data.tables import read_table
from asrtool.errors import UserError


def file_of(entry: str) -> str | None:
    """A path, a known command's input or an archive. What any other command reads is not known."""
    if is_command(entry):
        return known.file if (known := known_command(entry)) else None
    return re.sub(r"(:\d+)?(\[[\d:,]*\])?$", "", entry) if ":" in entry else entry


def advice_on_paths(directory: Path, encoding: str = "utf-8") -> str | None:
    """Names the folder that its relative paths start at, if that is not the working directory."""
    for listing in (directory / "wav.scp", directory / "feats.scp"):
        with suppress(UserError, OSError):  # whoever reads the directory reports these
            entries = [entry for entry in read_table(listing, encoding, []).values() if entry[:1] != "/"]
            bases = (Path.cwd(), *Path(os.path.abspath(listing)).parents, *listing.resolve().parents)
            base = next((base for base in bases if _all_exist(entries, base)), Path.cwd())
            if base != Path.cwd():
                return f"{listing}: its relative paths start at {base}; run this in that folder"
    return None


def _all_exist(entries: list[str], base: Path) -> bool:
    files = (file_of(absolute_entry(entry, str(base))) for entry in entries)
    return all(os.path.isfile(file) for file in files if file)
