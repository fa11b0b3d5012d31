"""Opening a wav.scp entry: by seeking where that is possible, else by decoding it once."""

import io
import os
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import soundfile

from asrtool.audio import commands
from asrtool.audio.containers import check_container, check_logged_sizes, cut_short
from asrtool.audio.limits import check_audio_size
from asrtool.errors import UserError

CACHE_BYTES = 2**30
MOST_BYTES_IN_MEMORY = 2**26  # of a recording that FFmpeg decodes
# A lossy decoder needs some audio before a segment, to reach the state that it would have had.
RUN_UP_SECONDS = 0.5


@dataclass(frozen=True)
class Recording:
    rate: int
    channels: int
    frames: int
    read: Callable[[int, int], np.ndarray]  # (start, stop) -> float32 [stop - start, channels]
    end_unseen: bool = False  # a FLAC header, unlike the others, cannot tell that the end is missing

    def check_end(self) -> None:
        if self.end_unseen:
            self.read(self.frames - 1, self.frames)


@contextmanager
def open_recording(entry: str, allow_commands: bool, keep: bool) -> Iterator[Recording]:
    """With `keep`, a recording that had to be decoded whole is kept for its other segments."""
    known = commands.known_command(entry) if commands.is_command(entry) else None
    if known and allow_commands and (os.sep in known.words[0] or not os.path.isfile(known.file)):
        known = None  # run it exactly as written
    if commands.is_command(entry) and not (known and known.only_decodes):
        key = (entry, allow_commands, file_version(known.file) if known else None)
        yield _decode_once(key if keep else None, lambda: _run(entry, known, allow_commands))
        return
    with _open_file(known.file if known else entry, keep) as recording:
        yield recording if not known or known.channel is None else _one_channel(recording, known.channel)


def file_version(path: str) -> tuple[int, int]:
    """What changes when a file does. Raises unless it is a regular file."""
    if not os.path.isfile(path):
        cause = "not a regular file" if os.path.exists(path) else "no such file"
        raise UserError(f"{path}: {cause}; correct the path (a relative one starts at the working directory)")
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


@contextmanager
def _open_file(path: str, keep: bool) -> Iterator[Recording]:
    key = (path, file_version(path))
    with _naming(path), open(path, "rb") as file:
        sound = _open_seekable(file, path)
        if sound is None:
            yield _decode_once(key if keep else None, lambda: _decode_whole(file))
        else:
            with sound:
                yield _seeking(sound)


@lru_cache(maxsize=2**16)
def _check_file(path: str, version: tuple[int, int]) -> bool:
    """Once for all the segments of a recording."""
    with open(path, "rb") as file:
        return check_container(file)


def _open_seekable(file: BinaryIO, path: str | None) -> soundfile.SoundFile | None:
    """None for audio that libsndfile cannot read, or not to its end."""
    if path and path.lower().endswith(".pcm") and file.read(4) not in (b"RIFF", b""):
        return soundfile.SoundFile(os.fsencode(path), "r", 16000, 1, "PCM_16", "LITTLE", "RAW")
    if not (_check_file(path, file_version(path)) if path else check_container(file)):
        return None
    file.seek(0)
    try:
        sound = soundfile.SoundFile(os.fsencode(path) if path else file)
    except (soundfile.SoundFileError, TypeError):  # TypeError: the name ends in .raw
        return None
    if sound.format != "MP3" and sound.subtype.startswith("MPEG"):  # in a WAV file, its length is a guess
        sound.close()
        return None
    if path and sound.format in ("AIFF", "AU", "CAF", "RF64", "W64"):
        check_logged_sizes(sound.extra_info)
    return sound


def _seeking(sound: soundfile.SoundFile) -> Recording:
    check_audio_size(sound.frames, sound.samplerate)
    run_up = round(RUN_UP_SECONDS * sound.samplerate) if sound.format == "OGG" else 0

    def read(start: int, stop: int) -> np.ndarray:
        if sound.format == "MP3" and 0 < stop - start < sound.frames:
            from asrtool.audio.ffmpeg import decode_mp3_part

            path = os.fsdecode(sound.name)
            return decode_mp3_part(path, file_version(path), sound.frames, start, stop)
        first = max(0, start - run_up)
        try:
            if first != sound.tell():
                sound.seek(first)
            samples = _read_floats(sound, stop - first)
        except soundfile.LibsndfileError as error:
            raise cut_short(error.error_string) from None
        except MemoryError:
            raise UserError("the audio does not fit in memory; cut it up with a segments file") from None
        if len(samples) < stop - first:
            raise cut_short(f"it ends before the {sound.frames / sound.samplerate:.2f} s that it promises")
        return samples[start - first :]

    return Recording(sound.samplerate, sound.channels, sound.frames, read, end_unseen=sound.format == "FLAC")


def _read_floats(sound: soundfile.SoundFile, frames: int) -> np.ndarray:
    if sound.subtype != "PCM_16":
        return sound.read(frames, "float32", always_2d=True)
    # The same values, in a fifth of the time that libsndfile takes to convert them.
    return np.multiply(sound.read(frames, "int16", always_2d=True), np.float32(2**-15), dtype=np.float32)


def _in_memory(samples: np.ndarray, rate: int) -> Recording:
    return Recording(rate, samples.shape[1], len(samples), lambda start, stop: samples[start:stop].copy())


def _one_channel(whole: Recording, channel: int) -> Recording:
    channel = min(channel, whole.channels - 1)  # sph2pipe ignores -c for a mono file
    return Recording(whole.rate, 1, whole.frames, lambda start, stop: whole.read(start, stop)[:, [channel]])


def _run(entry: str, known: commands.KnownCommand | None, allow_commands: bool) -> Recording:
    if known:  # sox and ffmpeg convert what there is of a cut-off file, and succeed
        with _naming(known.file), open(known.file, "rb") as file:
            if (source := _open_seekable(file, known.file)) is not None:
                with source:
                    _seeking(source).check_end()
    return decode_bytes(commands.run_known(known) if known else commands.run_any(entry, allow_commands))


def decode_bytes(data: bytes) -> Recording:
    output = io.BytesIO(data)
    sound = _open_seekable(output, None)
    if sound is None:
        return _decode_whole(output)
    with sound:
        return _in_memory(_seeking(sound).read(0, sound.frames), sound.samplerate)


def _decode_whole(file: BinaryIO) -> Recording:
    from asrtool.audio.ffmpeg import decode  # slow to import, and most corpora never need it

    spool, lock = tempfile.SpooledTemporaryFile(MOST_BYTES_IN_MEMORY), threading.Lock()  # noqa: SIM115

    def read(start: int, stop: int) -> np.ndarray:
        samples = np.empty((stop - start, channels), np.float32)
        with lock:
            spool.seek(4 * channels * start)
            spool.readinto(samples.data)
        return samples

    weakref.finalize(read, spool.close)
    rate, channels, frames = decode(file, spool)
    return Recording(rate, channels, frames, read)


_cache: OrderedDict[object, Recording] = OrderedDict()
_cache_lock = threading.Lock()
# Threads that want one recording share a lock, so that only the first decodes it.
_decoding_locks = [threading.Lock() for _ in range(64)]


def _decode_once(key: object, decode: Callable[[], Recording]) -> Recording:
    if key is None:
        return decode()
    with _decoding_locks[hash(key) % len(_decoding_locks)]:
        recording = _cache.get(key) or decode()
        with _cache_lock:
            _cache[key] = recording
            _cache.move_to_end(key)
            held = sum(4 * kept.frames * kept.channels for kept in _cache.values())
            while held > CACHE_BYTES and len(_cache) > 1:
                _, oldest = _cache.popitem(last=False)
                held -= 4 * oldest.frames * oldest.channels
    return recording
