"""What audio files promise about their own length. Decoders read a cut-off file without a word."""

import os
import re
from typing import BinaryIO

from asrtool.errors import UserError

_LONGEST_OGG_PAGE = 65_307


def cut_short(detail: str) -> UserError:
    return UserError(f"the audio is cut short or damaged ({detail}); copy or download it again")


def has_reliable_length(file: BinaryIO) -> bool:
    """False for a file whose length is known only after decoding it. Raises if its end is missing."""
    size = file.seek(0, os.SEEK_END)
    if size == 0:
        raise UserError("the audio is empty (0 bytes); copy or record it again")
    start = _after_id3_tags(file)
    head = _read_at(file, start, 1024)
    if head[:4] == b"RIFF":
        return _check_wav(file, start, size)
    if head[:4] == b"OggS":
        return _check_ogg(file, head, size)
    if head[:4] == b"fLaC":
        return int.from_bytes(head[21:26]) % 2**36 > 0  # a streaming encoder leaves the count at 0
    if head[:4] == b"NIST":
        return _check_sphere(head, size)
    if head[:1] == b"\xff":
        return _check_mp3(head, size - start)
    return True


def _read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _expect(promised: int, present: int) -> None:
    if present < promised:
        raise cut_short(f"its header promises {promised} bytes, and {present} are there")


def _after_id3_tags(file: BinaryIO) -> int:
    position = 0
    while (tag := _read_at(file, position, 10)).startswith(b"ID3"):
        position += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    return position


def _check_wav(file: BinaryIO, start: int, size: int) -> bool:
    position = start + 12
    while len(chunk := _read_at(file, position, 8)) == 8 and any(chunk):
        length = int.from_bytes(chunk[4:], "little")
        position += 8
        if chunk[:4] == b"data":
            # A program that writes to a pipe cannot go back, so it leaves 0, or nearly 2**31 or 2**32.
            if length == 0 or 2**31 - 2**16 <= length <= 2**31 or length >= 2**32 - 2**16:
                return position == size
            _expect(length, size - position)
            return True
        position += length + length % 2
    raise cut_short("it has a WAV header and no samples")


def _check_ogg(file: BinaryIO, head: bytes, size: int) -> bool:
    tail = _read_at(file, max(0, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]) or not page[5] & 4:
        raise cut_short("its last Ogg page is missing")
    # Another serial number means several streams, of which libsndfile would read the first only.
    return page[14:18] == head[14:18]


def _check_sphere(head: bytes, size: int) -> bool:
    if b"embedded-" in head:  # compressed with shorten
        return False
    fields = dict(re.findall(rb"(\w+) -(?:i|s\d+) (\d+)", head))
    frames, width = int(fields.get(b"sample_count", 0)), int(fields.get(b"sample_n_bytes", 1))
    _expect(frames * width * int(fields.get(b"channel_count", 1)), size - len(head))
    return True


def _check_mp3(head: bytes, size: int) -> bool:
    # Without this tag libsndfile guesses the length from the first frame, and stops there.
    tag = re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f](.{4})(.{4})", head[:64], re.DOTALL)
    if tag is None or not any(tag[1]):
        return False
    promised = int.from_bytes(tag[2])
    _expect(promised, size)
    return size - promised < 1024  # more than a closing tag: files were joined
