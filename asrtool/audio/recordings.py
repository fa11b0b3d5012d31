"""Opening a wav.scp entry: by seeking where that is possible, else by decoding it once."""

import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from typing import BinaryIO

import numpy as np

from asrtool.audio import commands, mp3, sndfile
from asrtool.audio.cache import Cache
from asrtool.audio.containers import check_container, read_at, set_wav_length
from asrtool.audio.faults import NoTemporarySpace, cut_short, no_such_track
from asrtool.audio.samples import BLOCK_FRAMES, Recording, spool, spooled_copy
from asrtool.errors import UserError


def _bytes(recording: Recording) -> int:
    return 4 * recording.frames * recording.channels + 1024


# Decoded recordings: those that have further segments, and the last few others, which are counted first.
_segmented, _latest = Cache(2**30, _bytes), Cache(2**25, _bytes)
_clips = Cache[np.ndarray](2**23, lambda samples: samples.nbytes + 1024)
_mp3_runs = Cache[list[mp3.Run]](2**22, lambda runs: 256 + sum(len(run.offsets) for run in runs))


@contextmanager
def open_recording(entry: str, track: int | None, allow_commands: bool, keep: bool) -> Iterator[Recording]:
    """With `keep`, a recording that had to be decoded whole is kept for its other segments."""
    known = commands.known_command(entry) if commands.is_command(entry) else None
    if known and allow_commands and (os.sep in known.words[0] or not os.path.isfile(known.file)):
        known = None  # run it exactly as written
    runs = commands.is_command(entry) and not (known and known.only_decodes)
    path, offset = (known.file, None) if known else split_offset(entry)
    if runs and not known:  # nothing tells when its output changes
        commands.check_allowed(entry, allow_commands)
        key: object = (entry, track) if keep else None
    else:
        key = (entry, track, file_version(path))

    def once(decode: Callable[[], Recording]) -> Recording:
        if keep:
            return _segmented.get(key, lambda: _latest.peek(key) or decode())
        return _segmented.peek(key) or _latest.get(key, decode)

    if runs:
        yield replace(once(lambda: _run(entry, known, track)), key=key)
        return
    with _naming(path), open(path, "rb") as file:
        if offset is not None:
            yield replace(once(lambda: _from_archive(file, offset, track)), key=key)
            return
        with _open_seekable(file, path, track) as seekable:
            recording = seekable or once(lambda: _decode_whole(file, path, track))
            if known and known.channel is not None:
                recording = _one_channel(recording, known.channel)
            if recording.channels > 1:
                recording = replace(recording, key=key)
                # A clip is read to compare its channels, and then to mix them.
                if recording.frames <= BLOCK_FRAMES:
                    recording = replace(recording, read=partial(_read_clip, recording))
            yield recording


def decode_bytes(data: bytes, track: int | None) -> Recording:
    return _load(io.BytesIO(data), track)


def split_offset(entry: str) -> tuple[str, int | None]:
    """`a.ark:17` is the audio at that byte of an archive, unless a file has that very name."""
    path, colon, offset = entry.rpartition(":")
    archived = colon and offset.isdecimal() and not os.path.exists(entry)
    return (path, int(offset)) if archived else (entry, None)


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
    except NoTemporarySpace:
        raise
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


@contextmanager
def _open_seekable(file: BinaryIO, path: str, track: int | None) -> Iterator[Recording | None]:
    """None for audio that only FFmpeg reads to its end. Raises if part of the file is missing."""
    sound, runs = sndfile.open_headerless(file, path), []
    if sound is None:
        key = (path, file_version(path)) if path else None
        if _check_file(*key) if key else check_container(file):
            sound = sndfile.open_sound(file, path)
        else:
            runs = _mp3_runs.get(key, lambda: mp3.find_runs(file, file.seek(0, os.SEEK_END)))
    if track and (sound is not None or runs):
        raise no_such_track(track, 1)
    if sound is None:
        yield mp3.recording_of(file, path, runs) if runs else None
    else:
        with sound:
            yield sndfile.recording_of(sound)


@lru_cache(maxsize=2**16)
def _check_file(path: str, version: tuple[int, int]) -> bool:
    """Once for all the segments of a recording."""
    with open(path, "rb") as file:
        return check_container(file)


def _decode_whole(file: BinaryIO, path: str, track: int | None) -> Recording:
    from asrtool.audio.ffmpeg import decode  # slow to import, and most corpora never need it

    return decode(file, path, track)


def _load(file: BinaryIO, track: int | None) -> Recording:
    """A recording that outlives its file, which is closed."""
    with file, _open_seekable(file, "", track) as found:
        return spooled_copy(found) if found else _decode_whole(file, "", track)


def _read_clip(clip: Recording, start: int, stop: int) -> np.ndarray:
    return _clips.get(clip.key, lambda: clip.read(0, clip.frames))[start:stop]


def _one_channel(whole: Recording, channel: int) -> Recording:
    channel = min(channel, whole.channels - 1)  # sph2pipe ignores -c for a mono file
    return replace(whole, channels=1, read=lambda start, stop: whole.read(start, stop)[:, [channel]])


def _from_archive(archive: BinaryIO, offset: int, track: int | None) -> Recording:
    """Kaldi stores a WAV file as it is. ESPnet puts a mark and a length before a file of any format."""
    head = read_at(archive, min(offset, 2**62), 16)
    if head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(b"AUDIO") and len(head) == 16:
        offset, size = offset + 6 + head[5], int.from_bytes(head[6 : 6 + head[5]], "little")
    else:
        raise UserError(f"no audio starts at byte {offset}; make the archive and its wav.scp again")
    if offset + size > archive.seek(0, os.SEEK_END):
        raise cut_short("the archive ends inside it")
    chunks = (read_at(archive, offset + done, min(2**20, size - done)) for done in range(0, size, 2**20))
    return _load(spool(chunks), track)


def _run(entry: str, known: commands.KnownCommand | None, track: int | None) -> Recording:
    if known:  # sox and ffmpeg convert what there is of a cut-off file, and succeed
        path = known.file
        with _naming(path), open(path, "rb") as file, _open_seekable(file, path, None) as source:
            if source:
                source.check_end()
            elif known.program == "ffmpeg":  # it also steps over damage
                _decode_whole(file, path, None)
    output = commands.run_known(known) if known else commands.run_any(entry)
    # On a pipe sox states the length that it expects, which for an MP3 is a guess.
    set_wav_length(output, distrust=bool(re.search(r"\bsox\b", entry)))
    return _load(output, track)
