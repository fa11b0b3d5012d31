"""Mistakes that the user can mend."""

from collections.abc import Sequence

MOST_FAULTS_SHOWN = 50


class UserError(Exception):
    """Says where the fault is, its cause and its remedy. Commands print it without a traceback."""


class Stopped(BaseException):
    """A signal stopped the work, which was saved. As with Ctrl-C, `except Exception` lets it through."""

    def __init__(self, signal: int) -> None:
        super().__init__(signal)
        self.signal = signal


def is_out_of_memory(error: BaseException) -> bool:
    # Torch, cuBLAS, cuDNN and the loader of shared libraries say it only in words.
    signs = (
        "allocate memory",
        "bad_alloc",
        "out of memory",
        "ALLOC_FAILED",
        "ALLOCATION_FAILED",
        "failed to map",
    )
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in signs)


def raise_faults(faults: Sequence[str]) -> None:
    """Raise one error that lists the faults, if there are any."""
    if len(faults) == 1:
        raise UserError(faults[0])
    if faults:
        lines = [f"{len(faults)} faults:", *faults[:MOST_FAULTS_SHOWN]]
        if len(faults) > MOST_FAULTS_SHOWN:
            lines.append(f"and {len(faults) - MOST_FAULTS_SHOWN} more")
        raise UserError("\n  ".join(lines))


def name_some(names: Sequence[str], most: int = 5) -> str:
    """The first few names, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
