"""A recording's samples, and a place to keep those that cannot be reached by seeking."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, cast

import numpy as np

from asrtool.audio.faults import NoTemporarySpace
from asrtool.audio.limits import check_audio_size
from asrtool.errors import UserError

MOST_BYTES_IN_MEMORY = 2**26
BLOCK_FRAMES = 2**20  # are read at a time, where a recording may be too long to hold


@dataclass(frozen=True)
class Recording:
    rate: int
    channels: int
    frames: int
    read: Callable[[int, int], np.ndarray]  # (start, stop) -> float32 [stop - start, channels]
    end_unseen: bool = False  # a FLAC header, unlike the others, cannot tell that the end is missing
    key: object = None  # equal for two recordings only if their samples are; None if that is not known

    def check_end(self) -> None:
        if self.end_unseen:
            self.read(self.frames - 1, self.frames)


def recording_of_array(samples: np.ndarray, rate: int) -> Recording:
    if samples.ndim not in (1, 2) or samples.dtype.kind != "f":
        raise UserError(
            "expected floats from -1 to 1, shaped [samples] or [samples, channels]; "
            f"got {samples.dtype} {list(samples.shape)}"
        )
    columns = (samples[:, None] if samples.ndim == 1 else samples).astype(np.float32, copy=False)
    return Recording(rate, columns.shape[1], len(columns), lambda a, b: columns[a:b], key=object())


def spool(chunks: Iterable[bytes]) -> BinaryIO:
    """A file of the chunks: in memory while it is small, and then in the temporary folder."""
    file = cast(BinaryIO, tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY))  # noqa: SIM115
    try:
        for chunk in chunks:
            _append(file, chunk)
    except BaseException:
        with suppress(OSError):  # closing tries the write that failed once more
            file.close()
        raise
    return file


def _append(file: BinaryIO, chunk: bytes) -> None:
    try:
        file.write(chunk)
        file.flush()
    except OSError as error:
        raise NoTemporarySpace(
            f"the temporary folder {tempfile.tempdir or ''} cannot take the decoded audio "
            f"({error.strerror}); make room there, or name another folder in TMPDIR"
        ) from None


def spooled_recording(blocks: Iterable[np.ndarray], rate: int, channels: int) -> Recording:
    """Of blocks of float32 [frames, channels]."""
    frames, lock = 0, threading.Lock()

    def counted(block: np.ndarray) -> bytes:
        nonlocal frames
        frames += len(block)
        check_audio_size(frames, rate, channels)
        return block.tobytes()

    def read(start: int, stop: int) -> np.ndarray:
        samples = np.empty((stop - start, channels), np.float32)
        with lock:
            file.seek(4 * channels * start)
            file.readinto(samples.data)  # type: ignore[attr-defined]
        return samples

    file = spool(map(counted, blocks))
    weakref.finalize(read, file.close)
    return Recording(rate, channels, frames, read)


def spooled_copy(recording: Recording) -> Recording:
    """It is read once, in order."""
    starts = range(0, recording.frames, BLOCK_FRAMES)
    blocks = (recording.read(start, min(start + BLOCK_FRAMES, recording.frames)) for start in starts)
    return spooled_recording(blocks, recording.rate, recording.channels)
