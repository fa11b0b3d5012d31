"""Tables that are made from an ARPA file once, and mapped from the user's cache from then on."""

from collections.abc import Callable
from pathlib import Path

import torch

from asrtool.errors import UserError
from asrtool.lm.arpa import read_arpa
from asrtool.lm.ngrams import Ngrams, Nodes
from asrtool.runtime.cache import CacheEntry, Tables

VERSION = 1  # of the tables' layout
LEAST_BYTES = 2**20  # a pipe has none, and a smaller file is read in a moment


def open_arpa(path: Path) -> tuple[Ngrams, str | None]:
    """What `read_arpa` gives."""

    def make() -> Tables:
        ngrams, unit = read_arpa(path)
        nodes = list(map(torch.from_numpy, ngrams.nodes))
        return {"words": "\n".join(ngrams.words), "nodes": nodes, "ends": ngrams.ends, "unit": unit}

    tables = compiled(path, "ngrams", make)
    nodes = Nodes(*(column.numpy() for column in tables["nodes"]))
    return Ngrams(tables["words"].split("\n"), nodes, tables["ends"]), tables["unit"]


def compiled(path: Path, name: str, make: Callable[[], Tables]) -> Tables:
    """What `make` gives for the file as it is now."""
    try:
        entry = CacheEntry("lm", path, f"{name}-{VERSION}", [path])
        return make() if entry.source_bytes < LEAST_BYTES else entry.read_or_make(make, "its tables")
    except MemoryError:
        raise UserError(
            f"{path}: out of memory while compiling it; use a pruned model, as `asrtool lm --prune` makes"
        ) from None
