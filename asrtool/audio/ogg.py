"""Ogg files, by their pages."""

import logging
import statistics
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from asrtool.audio.faults import cut_short

logger = logging.getLogger(__name__)

_BITS_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Page(NamedTuple):
    position: int
    begins: bool  # its stream
    ends: bool
    clock: int  # the frames up to the last packet that ends in it
    packets: int  # that end in it
    body: bytes


def check_ogg(file: BinaryIO) -> bool:
    """Raise if a page is bad or missing. False for several streams or a drop-out, which need FFmpeg."""
    streams = clock = longest_packet = 0
    ended, packet_frames = False, []
    for page in _pages(file):
        streams, ended = streams + page.begins, page.ends
        if page.body.startswith(b"\x01vorbis") and len(page.body) > 28:
            longest_packet = 2 ** (page.body[28] >> 4) // 2
        if page.packets and page.clock > clock:
            packet_frames.append((page.clock - clock) / page.packets)
            clock = page.clock
    if not ended:  # some phone apps never write the mark
        logger.warning(f"{getattr(file, 'name', 'audio')}: it has no end mark; check that it is complete")
    usual = longest_packet or statistics.median(packet_frames or [0])  # Opus packets have one length
    return ended and streams == 1 and max(packet_frames, default=0) <= 1.1 * usual


def find_links(file: BinaryIO) -> list[int]:
    """The byte at which each of the files starts that were joined to make this one."""
    starts, after_sound = [], True
    for page in _pages(file):
        if page.begins and after_sound:
            starts.append(page.position)
        after_sound = not page.begins
    return starts


def _pages(file: BinaryIO) -> Iterator[Page]:
    """Each is checked, since a decoder steps over a bad one and so moves all the audio after it."""
    position, ended = file.seek(0), False
    next_pages: dict[bytes, int] = {}  # of each stream
    while (head := file.read(27)) and not (ended and not head.startswith(b"OggS")):
        lengths = file.read(head[-1])
        body = file.read(sum(lengths))
        stream, number = head[14:18], int.from_bytes(head[18:22], "little")
        checksum = _checksum(head[:22] + bytes(4) + head[26:] + lengths + body)
        if checksum != head[22:26] or number > next_pages.get(stream, number):
            raise cut_short(f"an Ogg page before byte {file.tell()} is bad or missing")
        next_pages[stream], ended = number + 1, bool(head[5] & 4)
        clock = int.from_bytes(head[6:14], "little", signed=True)
        yield Page(position, bool(head[5] & 2), ended, clock, len(lengths) - lengths.count(255), body)
        position += len(head) + len(lengths) + len(body)


def _checksum(page: bytes) -> bytes:
    # zlib's CRC with its bits in the other order, and without its two inversions.
    checksum = zlib.crc32(page.translate(_BITS_REVERSED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return checksum.to_bytes(4).translate(_BITS_REVERSED)
