"""Hotwords as users list them."""

import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path

from asrtool.data.tables import read_lines
from asrtool.errors import UserError, name_some

log = logging.getLogger(__name__)

# What a list of hotwords may hold beside them.
_LIST_NUMBER = re.compile(r"^\s*\d+[.)]\s+")
_INVISIBLE = re.compile("[\u00ad\u200b]")  # from web pages
_WEIGHT = re.compile(r"(\s:|\t|(?<=\D)[,;])\s*-?\d+(\.\d+)?$")  # as other recognisers take one
_SEPARATOR = re.compile(r"[;\t，、；]|(?<!\d),|,(?!\d)")
_QUOTED = re.compile(r"^['\u2018](.*)['\u2019]$")  # other quotation marks count as punctuation


def hotword_phrases(hotwords: str | os.PathLike[str] | Iterable[str] | None) -> tuple[str, ...]:
    """The distinct phrases of a file or a list."""
    lines = read_hotwords(Path(hotwords)) if isinstance(hotwords, str | os.PathLike) else hotwords or ()
    return tuple(dict.fromkeys(" ".join(line.split()) for line in lines if line.strip()))


def read_hotwords(path: Path) -> list[str]:
    """A phrase a line. Commas, semicolons and tabs part phrases too."""
    if not path.exists():
        raise UserError(f"{path}: no such file of hotwords; name one, or in Python give phrases as a list")
    lines = [_LIST_NUMBER.sub("", _INVISIBLE.sub("", line)).strip() for line in read_lines(path)]
    if weighted := [repr(line) for line in lines if _WEIGHT.search(line)]:
        log.warning(f"{path}: leaving out the weights in {name_some(weighted, 3)}; use --hotword-boost")
    parts = (part.strip() for line in lines for part in _SEPARATOR.split(_WEIGHT.sub("", line)))
    phrases = [_QUOTED.sub(r"\1", part) for part in parts]
    if not any(map(str.strip, phrases)):
        log.warning(f"{path}: the file is empty, so no hotwords are favoured")
    return phrases
