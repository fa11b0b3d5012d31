"""Opening a wav.scp entry: by seeking where that is possible, else by decoding it once."""

import io
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import soundfile

from asrtool.data import commands
from asrtool.data.containers import cut_short, has_reliable_length
from asrtool.data.limits import MOST_AUDIO_HOURS, SAMPLE_RATES
from asrtool.errors import UserError

CACHE_BYTES = 2**30
# A lossy decoder needs some audio before a segment, to reach the state that it would have had.
RUN_UP_SECONDS = 0.5
_BLOCK_FRAMES = 2**24


@dataclass(frozen=True)
class Recording:
    rate: int
    channels: int
    frames: int
    read: Callable[[int, int], np.ndarray]  # (start, stop) -> float32 [stop - start, channels]


@contextmanager
def open_recording(entry: str, allow_commands: bool, keep: bool) -> Iterator[Recording]:
    """With `keep`, a recording that had to be decoded whole is kept for its other segments."""
    known = commands.known_command(entry) if commands.is_command(entry) else None
    if known and allow_commands and (os.sep in known.words[0] or not os.path.isfile(known.file)):
        known = None  # run it exactly as written
    if commands.is_command(entry) and not (known and known.only_decodes):
        key = (entry, allow_commands, _version(known.file) if known else None)
        yield _decode_once(key if keep else None, lambda: _run(entry, known, allow_commands))
        return
    with _open_file(known.file if known else entry, keep) as recording:
        yield recording if not known or known.channel is None else _one_channel(recording, known.channel)


def _version(path: str) -> tuple[int, int]:
    if not os.path.isfile(path):
        cause = "not a regular file" if os.path.exists(path) else "no such file"
        raise UserError(f"{path}: {cause}; correct the path (a relative one starts at the working directory)")
    status = os.stat(path)
    return status.st_mtime_ns, status.st_size


@contextmanager
def _open_file(path: str, keep: bool) -> Iterator[Recording]:
    key = (path, _version(path))
    try:
        with open(path, "rb") as file:
            sound = _open_seekable(file, path)
            if sound is None:
                yield _decode_once(key if keep else None, lambda: _decode_whole(file))
            else:
                with sound:
                    yield _seeking(sound)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _open_seekable(file: BinaryIO, path: str | None) -> soundfile.SoundFile | None:
    """None for audio that libsndfile cannot read, or not to its end."""
    if path and path.lower().endswith(".pcm") and file.read(4) not in (b"RIFF", b""):
        return soundfile.SoundFile(os.fsencode(path), "r", 16000, 1, "PCM_16", "LITTLE", "RAW")
    if not has_reliable_length(file):
        return None
    file.seek(0)
    try:
        return soundfile.SoundFile(os.fsencode(path) if path else file)
    except (soundfile.SoundFileError, TypeError):  # TypeError: the name ends in .raw
        return None


def _check_size(frames: int, rate: int) -> None:
    if rate not in SAMPLE_RATES:
        raise UserError(f"a sample rate of {rate} Hz is not believable; the header is damaged")
    if frames > MOST_AUDIO_HOURS * 3600 * rate:
        raise UserError(f"the audio is longer than the limit of {MOST_AUDIO_HOURS} hours; split it")


def _seeking(sound: soundfile.SoundFile) -> Recording:
    _check_size(sound.frames, sound.samplerate)
    run_up = round(RUN_UP_SECONDS * sound.samplerate) if sound.format in ("MP3", "OGG") else 0

    def read(start: int, stop: int) -> np.ndarray:
        first = max(0, start - run_up)
        blocks = [np.empty((0, sound.channels), np.float32)]
        try:
            if first != sound.tell():
                sound.seek(first)
            # In blocks, so that a damaged header cannot ask for all of memory.
            for position in range(first, stop, _BLOCK_FRAMES):
                wanted = min(_BLOCK_FRAMES, stop - position)
                blocks.append(sound.read(wanted, "float32", always_2d=True))
                if len(blocks[-1]) < wanted:
                    raise cut_short(f"it ends before the {sound.frames / sound.samplerate:.2f} s it promises")
        except soundfile.LibsndfileError as error:
            raise cut_short(error.error_string) from None
        return (blocks[1] if len(blocks) == 2 else np.concatenate(blocks))[start - first :]

    return Recording(sound.samplerate, sound.channels, sound.frames, read)


def _in_memory(samples: np.ndarray, rate: int) -> Recording:
    return Recording(rate, samples.shape[1], len(samples), lambda start, stop: samples[start:stop].copy())


def _one_channel(whole: Recording, channel: int) -> Recording:
    channel = min(channel, whole.channels - 1)  # sph2pipe ignores -c for a mono file
    return Recording(whole.rate, 1, whole.frames, lambda start, stop: whole.read(start, stop)[:, [channel]])


def _run(entry: str, known: commands.KnownCommand | None, allow_commands: bool) -> Recording:
    output = io.BytesIO(commands.run_known(known) if known else commands.run_any(entry, allow_commands))
    sound = _open_seekable(output, None)
    if sound is None:
        return _decode_whole(output)
    with sound:
        return _in_memory(_seeking(sound).read(0, sound.frames), sound.samplerate)


def _decode_whole(file: BinaryIO) -> Recording:
    """Through FFmpeg's libraries: M4A, WebM, video, and streams whose header has no length."""
    import av  # slow to import, and most corpora never need it

    file.seek(0)
    blocks, frames, rate = [], 0, 0
    try:
        # With no protocol allowed, a playlist cannot lead to other files or to the network.
        with av.open(
            file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore"
        ) as container:
            if not container.streams.audio:
                raise UserError("it has no audio track")
            stream = container.streams.audio[0]
            to_float = av.AudioResampler("flt")
            for frame in container.decode(stream):
                for block in to_float.resample(frame):
                    blocks.append(block.to_ndarray().reshape(block.samples, -1))
                    frames, rate = frames + block.samples, block.sample_rate
                    _check_size(frames, rate)
    except (av.FFmpegError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(f"not audio in a known format, or damaged ({cause}); check that it plays") from None
    if not blocks:
        raise UserError("no audio could be decoded; check that it plays")
    return _in_memory(np.concatenate(blocks), rate)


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
