"""MP3 files, by their frames' headers. These give the exact length, and any part, with no need to decode all.

A frame is called a packet here, as in FFmpeg, since elsewhere a frame is one sample of each channel.
"""

import os
import re
from array import array
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from asrtool.audio.containers import after_tags, read_at
from asrtool.audio.faults import cut_short
from asrtool.audio.limits import check_audio_size
from asrtool.audio.samples import Recording

DECODER_DELAY = 529  # frames
RUN_UP_PACKETS = 32  # a packet borrows bits from those before it
PACKETS_AT_ONCE = 2048
MOST_STRAY_BYTES = 2048  # after the last packet

_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
)
# An encoder's first packet has no sound, but the count of the others and the silence that it added.
_LENGTH_TAG = re.compile(rb"(?:Xing|Info)\0\0\0([\0-\x0f])|VBRI")


@dataclass(frozen=True)
class Run:
    """Packets that follow one another in one format. Files joined with `cat` have several runs."""

    rate: int
    channels: int
    offsets: np.ndarray  # the byte at which each packet of sound starts, and the last one ends
    delay: int  # the decoded frames that come before the sound
    frames: int
    tagged: bool  # its length tag is right, so libsndfile reads it to its end too


def find_runs(file: BinaryIO, size: int) -> list[Run]:
    """There are none unless the file starts with layer III audio."""
    runs: list[Run] = []
    position = after_tags(file, 0)
    while first := _header(read_at(file, position, 4)):
        offsets = array("q", [position])
        while (header := _header(read_at(file, position, 4))) and header[1:] == first[1:]:
            position += header[0]
            offsets.append(position)
        if position > size:
            raise cut_short("it stops inside an MP3 frame")
        runs.append(_run(file, np.array(offsets), *first[1:]))
        position = after_tags(file, position)
    if runs and position < size:
        rest = read_at(file, position, 6)
        if rest[0] == 0xFF or (size - position > MOST_STRAY_BYTES and rest != b"LYRICS"):
            raise cut_short(f"there is no MP3 frame at byte {position}")
    return runs


def recording_of(file: BinaryIO, path: str, runs: list[Run]) -> Recording:
    """It has the highest rate and the most channels of any run."""
    rate, channels = max(run.rate for run in runs), max(run.channels for run in runs)
    ends = np.cumsum([0, *(run.frames * rate // run.rate for run in runs)]).tolist()
    check_audio_size(ends[-1], rate)

    def read(start: int, stop: int) -> np.ndarray:
        # libsndfile is faster on a whole clip, but prints false errors as it seeks.
        if len(runs) == 1 and runs[0].tagged and stop - start == ends[-1]:
            file.seek(0)
            source = os.fsencode(path) if path else file
            with suppress(soundfile.SoundFileError), soundfile.SoundFile(source, "r") as sound:
                if sound.frames == stop == len(whole := sound.read(dtype="float32", always_2d=True)):
                    return whole
        samples = np.empty((stop - start, channels), np.float32)
        for run, begin, end in zip(runs, ends, ends[1:], strict=False):
            step = PACKETS_AT_ONCE * _packet_frames(run.rate)
            for first in range(max(start, begin), min(stop, end), step):
                last = min(first + step, stop, end)
                samples[first - start : last - start] = _read(file, run, first - begin, last - begin, rate)
        return samples

    return Recording(rate, channels, ends[-1], read)


def _packet_frames(rate: int) -> int:
    return 1152 if rate >= 32000 else 576


def _header(head: bytes) -> tuple[int, int, int] | None:
    """A packet's bytes, rate and channels."""
    return _parse_header(head[1], head[2], head[3] >> 6) if len(head) == 4 and head[0] == 0xFF else None


@cache
def _parse_header(kind: int, rates: int, mode: int) -> tuple[int, int, int] | None:
    version = kind >> 3 & 3  # 3 is MPEG 1, 2 is MPEG 2, and 0 is MPEG 2.5
    kilobits, rate = _KILOBITS[version == 3][rates >> 4], (44100, 48000, 32000, 0)[rates >> 2 & 3]
    if kind & 0xE6 != 0xE2 or version == 1 or not kilobits or not rate:
        return None
    rate //= {3: 1, 2: 2, 0: 4}[version]
    return _packet_frames(rate) * 125 * kilobits // rate + (rates >> 1 & 1), rate, 1 if mode == 3 else 2


def _run(file: BinaryIO, offsets: np.ndarray, rate: int, channels: int) -> Run:
    first = read_at(file, offsets[0], offsets[1] - offsets[0])
    delay = padding = promised = 0
    if tag := _LENGTH_TAG.search(first, 0, 48):
        offsets = offsets[1:]
    if tag and tag[1]:
        flags, fields = tag[1][0], first[tag.end() :]
        promised = int.from_bytes(fields[:4]) if flags & 1 else 0
        if len(offsets) < promised:  # some encoders count the tag's own packet
            raise cut_short(f"its header promises {promised} MP3 frames, and {len(offsets) - 1} are there")
        encoder = fields[sum(size for bit, size in enumerate((4, 4, 100, 4)) if flags >> bit & 1) :]
        if encoder.startswith((b"LAME", b"Lav")):
            before, after = divmod(int.from_bytes(encoder[21:24]), 2**12)
            delay, padding = before + DECODER_DELAY, max(0, after - DECODER_DELAY)
    frames = (len(offsets) - 1) * _packet_frames(rate) - delay - padding
    return Run(rate, channels, offsets, delay, max(0, frames), 0 < promised == len(offsets) - 1)


def _read(file: BinaryIO, run: Run, start: int, stop: int, rate: int) -> np.ndarray:
    """[stop - start, run.channels], in frames at `rate`."""
    if rate == run.rate:
        return _decode(file, run, start, stop)
    # At whole seconds the two rates' samples coincide. A second more on each side feeds the filter.
    first, last = max(0, start // rate - 1), stop // rate + 2
    own = _decode(file, run, first * run.rate, min(last * run.rate, run.frames))
    return soxr.resample(own, run.rate, rate)[start - first * rate :][: stop - start]


def _decode(file: BinaryIO, run: Run, start: int, stop: int) -> np.ndarray:
    from asrtool.audio.ffmpeg import decode_mp3  # slow to import, and most corpora never need it

    size = _packet_frames(run.rate)
    first, last = max(0, (start + run.delay) // size - RUN_UP_PACKETS), -(-(stop + run.delay) // size)
    samples = decode_mp3(read_at(file, run.offsets[first], run.offsets[last] - run.offsets[first]))
    if samples.shape != ((last - first) * size, run.channels):
        raise cut_short("some MP3 frames cannot be decoded")
    return samples[start + run.delay - first * size :][: stop - start]
