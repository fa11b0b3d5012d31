"""Keeping a long run's memory flat under glibc.

Each new shape of batch leaves small cached kernels among the freed tensors. The heap then cannot reuse or
return the gaps, and grows with the number of shapes.
"""

import ctypes
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

MOST_GROWTH = 1.05  # giving pages back is not free: the next batch must ask for them again


def trimming(batches: Iterable[T]) -> Iterator[T]:
    """The same items. Between two, free pages go back to the system if the process has grown."""
    trim, usual = getattr(ctypes.CDLL(None), "malloc_trim", None), 0
    for batch in batches:
        yield batch
        if trim is None:
            continue
        usual = usual or _resident_pages()
        if _resident_pages() > MOST_GROWTH * usual:
            trim(0)
            usual = max(usual, _resident_pages())


def _resident_pages() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1])
