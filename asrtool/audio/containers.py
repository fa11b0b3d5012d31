"""What audio files promise about their own length. Decoders read a cut-off file without a word."""

import logging
import os
import re
import zlib
from typing import BinaryIO

from asrtool.errors import UserError

logger = logging.getLogger(__name__)

_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_WMA_FILE_SIZE = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8})", re.DOTALL)
_MP3_KILOBITS = (
    (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),  # MPEG 2 and 2.5
    (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),  # MPEG 1
)


def cut_short(detail: str) -> UserError:
    return UserError(f"the audio is cut short or damaged ({detail}); copy or download it again")


def check_container(file: BinaryIO) -> bool:
    """Raise if part of the file is missing. False if its length is known only after decoding it."""
    size = file.seek(0, os.SEEK_END)
    if size == 0:
        raise UserError("the audio is empty (0 bytes); copy or record it again")
    start = _after_id3_tags(file)
    head = _read_at(file, start, 1024)
    if head[:4] == b"RIFF":
        return _check_wav(file, start, size)
    if head[:4] == b"OggS":
        return _check_ogg(file)
    if head[:4] == b"fLaC":
        return int.from_bytes(head[21:26]) % 2**36 > 0  # a streaming encoder leaves the count at 0
    if head[:4] == b"NIST":
        return _check_sphere(head, size)
    if head[:1] == b"\xff":
        return _check_mp3(head, size - start)
    if head[4:8] == b"ftyp":
        _check_mp4(file, size)
    elif head[:4] == b"\x1a\x45\xdf\xa3":
        _check_matroska(head, size)
    elif wma := _WMA_FILE_SIZE.search(head):
        _expect(int.from_bytes(wma[1], "little"), size)
    return True


def check_logged_sizes(log: str) -> None:
    """For the rarer formats. libsndfile logs a size that the file does not bear out, and goes on."""
    for promised, present in re.findall(r"(\d+) \(should be (\d+)\)", log):
        _expect(int(promised), int(present))


def check_mp3_frame(frame: bytes, seconds: float) -> None:
    """Raise if a layer III frame is shorter than its bit rate says."""
    if len(frame) > 2 and frame[0] == 0xFF:
        kilobits = _MP3_KILOBITS[frame[1] >> 3 & 1][frame[2] >> 4]
        if len(frame) < int(kilobits * 125 * seconds):
            raise cut_short("it stops inside an MP3 frame")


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


def _check_ogg(file: BinaryIO) -> bool:
    """Every page, since a decoder steps over a bad one and so moves all the audio after it."""
    file.seek(0)
    next_pages: dict[bytes, int] = {}  # of each stream
    streams, ended = 0, False
    while (head := file.read(27)) and not (ended and not head.startswith(b"OggS")):
        lengths = file.read(head[-1])
        page = head[:22] + bytes(4) + head[26:] + lengths + file.read(sum(lengths))
        stream, number = head[14:18], int.from_bytes(head[18:22], "little")
        if _ogg_checksum(page) != head[22:26] or number > next_pages.get(stream, number):
            raise cut_short(f"an Ogg page before byte {file.tell()} is bad or missing")
        next_pages[stream], ended = number + 1, bool(head[5] & 4)
        streams += bool(head[5] & 2)
    if not ended:  # some phone apps never write the mark
        logger.warning(f"{getattr(file, 'name', 'audio')}: it has no end mark; check that it is complete")
    return ended and streams == 1  # libsndfile would read the first stream only


def _ogg_checksum(page: bytes) -> bytes:
    # zlib's CRC with its bits in the other order, and without its two inversions.
    checksum = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4).translate(_BITS_REVERSED)


def _check_mp4(file: BinaryIO, size: int) -> None:
    position = 0
    while (box := _read_at(file, position, 16))[4:8].isalnum():
        length = int.from_bytes(box[:4])
        position += max(8, int.from_bytes(box[8:]) if length == 1 else length or size - position)
        _expect(position, size)


def _check_matroska(head: bytes, size: int) -> None:
    # The segment's length follows its id. Leading zeros give the field's width; all ones mean "unknown".
    if field := head.partition(b"\x18\x53\x80\x67")[2]:
        width = 9 - field[0].bit_length()
        length = int.from_bytes(field[:width]) % 2 ** (7 * width)
        if length != 2 ** (7 * width) - 1:
            _expect(len(head) - len(field) + width + length, size)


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
