"""What audio files promise about their own length. Decoders read a cut-off file without a word."""

import os
import re
from typing import BinaryIO

from asrtool.audio.faults import cut_short
from asrtool.audio.ogg import check_ogg
from asrtool.errors import UserError

_WMA_FILE_SIZE = re.compile(rb"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11.{32}(.{8})", re.DOTALL)
_MATROSKA_HEAD = b"\x1a\x45\xdf\xa3"
_MATROSKA_SEGMENT, _MATROSKA_CLUSTER = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"


def check_container(file: BinaryIO) -> bool:
    """Raise if part of the file is missing. False if libsndfile would not read it to its end."""
    size = file.seek(0, os.SEEK_END)
    if size == 0:
        raise UserError("the audio is empty (0 bytes); copy or record it again")
    start = after_tags(file, 0)
    head = read_at(file, start, 1024)
    if head[:4] == b"RIFF":
        return _check_riff(file, head, start, size)
    if head[:4] == b"OggS":
        return check_ogg(file)
    if head[:4] == b"fLaC":
        return int.from_bytes(head[21:26]) % 2**36 > 0  # a streaming encoder leaves the count at 0
    if head[:4] == b"NIST":
        return _check_sphere(head, size)
    if head[:1] == b"\xff":
        return False  # MPEG audio, whose length libsndfile would guess
    if head[4:8] == b"ftyp":
        _check_mp4(file, size)
    elif head[:4] == _MATROSKA_HEAD:
        _check_matroska(file, size)
    elif wma := _WMA_FILE_SIZE.search(head):
        _expect(int.from_bytes(wma[1], "little"), size)
    return True


def check_logged_sizes(log: str) -> None:
    """For the rarer formats. libsndfile logs a size that the file does not bear out, and goes on."""
    for promised, present in re.findall(r"(\d+) \(should be (\d+)\)", log):
        _expect(int(promised), int(present))


def read_at(file: BinaryIO, position: int, count: int) -> bytes:
    file.seek(position)
    return file.read(count)


def _expect(promised: int, present: int) -> None:
    if present < promised:
        raise cut_short(f"its header promises {promised} bytes, and {present} are there")


def after_tags(file: BinaryIO, position: int) -> int:
    """Where the ID3 and APE tags that start at `position` end, with any zeros that pad them."""
    while True:
        tag = read_at(file, position, 32)
        if tag.startswith(b"ID3") and len(tag) > 9:
            position += 20 if tag[5] & 0x10 else 10
            position += sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:10])))
            padding = read_at(file, position, 4096)
            if (rest := padding.lstrip(b"\0")).startswith(b"\xff"):
                position += len(padding) - len(rest)
        elif tag.startswith(b"APETAGEX"):
            position += 32 + int.from_bytes(tag[12:16], "little")
        elif tag.startswith(b"TAG"):
            position += 128
        else:
            return position


def set_wav_length(file: BinaryIO, distrust: bool) -> None:
    """Make a WAV header that came down a pipe state the length that followed, if it has none to trust."""
    if read_at(file, 0, 4) == b"RIFF":
        start, length = _find_wav_samples(file, 0)
        if distrust or _is_placeholder(length):
            length = min(file.seek(0, os.SEEK_END) - start, 2**32 - 1)
            file.seek(start - 4)
            file.write(length.to_bytes(4, "little"))


def _is_placeholder(length: int) -> bool:
    """A program that writes to a pipe cannot go back, so it leaves 0, or nearly 2**31 or 2**32."""
    return length == 0 or 2**31 - 2**16 <= length <= 2**31 or length >= 2**32 - 2**16


def _find_wav_samples(file: BinaryIO, start: int) -> tuple[int, int]:
    """The byte at which they start, and how many bytes the header promises."""
    position = start + 12
    while len(chunk := read_at(file, position, 8)) == 8 and any(chunk):
        length = int.from_bytes(chunk[4:], "little")
        position += 8
        if chunk[:4] == b"data":
            return position, length
        position += length + length % 2
    raise cut_short("it has a WAV header and no samples")


def _check_riff(file: BinaryIO, head: bytes, start: int, size: int) -> bool:
    whole = start + 8, int.from_bytes(head[4:8], "little")  # as for AVI
    position, length = _find_wav_samples(file, start) if head[8:12] == b"WAVE" else whole
    if _is_placeholder(length):
        return position == size
    _expect(length, size - position)
    if re.match(rb"RIFF....WAVE", read_at(file, sum(whole), 12), re.DOTALL):
        raise UserError(
            "it is several WAV files end to end, and players stop at the first; join them with sox"
        )
    return True


def find_avi_pauses(file: BinaryIO, stream: int) -> list[int]:
    """The bytes at which a stream has an empty chunk, which stands for a packet's time of silence."""
    pauses, position, reading_at = [], 0, file.tell()
    while len(chunk := read_at(file, position, 8)) == 8 and any(chunk):
        length = 4 if chunk[:4] in (b"RIFF", b"LIST") else int.from_bytes(chunk[4:], "little")
        if chunk[:4] == b"%02dwb" % stream and not length:
            pauses.append(position)
        position += 8 + length + length % 2
    file.seek(reading_at)
    return pauses


def _check_mp4(file: BinaryIO, size: int) -> None:
    position = 0
    while (box := read_at(file, position, 16))[4:8].isalnum():
        length = int.from_bytes(box[:4])
        position += max(8, int.from_bytes(box[8:]) if length == 1 else length or size - position)
        _expect(position, size)


def _check_matroska(file: BinaryIO, size: int) -> None:
    """Every block, since a demuxer steps over bad ones, which then look like a drop-out."""
    position, end = 0, size
    while position < end:
        # An element has a name, a length and its contents. Leading zeros give the width of the first two.
        head = read_at(file, position, 12).ljust(12, b"\0")
        name = head[: 9 - head[0].bit_length()]
        width = 9 - head[len(name)].bit_length()
        if len(name) > 4 or width > 8:
            raise cut_short(f"there is no Matroska element at byte {position}")
        unknown = 2 ** (7 * width) - 1  # the length that a live recording states
        length = int.from_bytes(head[len(name) :][:width]) & unknown
        position += len(name) + width
        if length != unknown:
            _expect(position + length, size)
            end = position + length if name == _MATROSKA_SEGMENT else end
        if name not in (_MATROSKA_SEGMENT, _MATROSKA_CLUSTER):
            position += length


def _check_sphere(head: bytes, size: int) -> bool:
    if b"embedded-" in head:  # compressed with shorten
        return False
    fields = dict(re.findall(rb"(\w+) -(?:i|s\d+) (\d+)", head))
    frames, width = int(fields.get(b"sample_count", 0)), int(fields.get(b"sample_n_bytes", 1))
    _expect(frames * width * int(fields.get(b"channel_count", 1)), size - len(head))
    return True
