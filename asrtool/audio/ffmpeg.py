"""Decoding through FFmpeg's libraries: M4A, WebM, video, streams with no stated length, parts of MP3s."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, BinaryIO, cast

import av
import numpy as np

from asrtool.audio.containers import check_mp3_frame, cut_short
from asrtool.audio.limits import check_audio_size
from asrtool.errors import UserError

MOST_PADDING_SECONDS = 0.25
# An MP3 frame borrows bits from those before it.
MP3_RUN_UP_PACKETS = 32


def has_audio(file: BinaryIO) -> bool:
    try:
        with _explained(), _open(file) as media:
            return any(stream.codec_context and stream.rate for stream in media.streams.audio)
    except UserError:
        return False


def decode(file: BinaryIO, sink: IO[bytes]) -> tuple[int, int, int]:
    """Write the first audio track as float32 [frames, channels]. Returns its rate, channels and frames."""
    file.seek(0)
    with _explained(), _open(file) as media:
        if not media.streams.audio or media.streams.audio[0].codec_context is None:
            raise UserError("it has no audio track; check that it plays")
        return _decode_track(media, media.streams.audio[0], sink)


def decode_mp3_part(path: str, version: object, frames: int, start: int, stop: int) -> np.ndarray:
    """float32 [stop - start, channels]. libsndfile can do this too, but prints false errors as it seeks."""
    with _explained(), open(path, "rb") as file:
        offsets, packet_frames, delay = _mp3_index(path, version)
        first = max(0, (start + delay) // packet_frames - MP3_RUN_UP_PACKETS)
        last = math.ceil((stop + delay) / packet_frames)
        if last >= len(offsets) or (len(offsets) - 1) * packet_frames < frames:
            raise cut_short("MP3 frames are missing")
        codec = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
        file.seek(offsets[first])
        packets = (av.Packet(file.read(size)) for size in np.diff(offsets[first : last + 1]))
        # One frame a packet, as [channels, frames].
        blocks = [frame.to_ndarray() for packet in packets for frame in codec.decode(packet)]
        if len(blocks) != last - first:
            raise cut_short("MP3 frames are missing")
        return np.concatenate(blocks, axis=1).T[start + delay - first * packet_frames :][: stop - start]


@lru_cache(maxsize=512)
def _mp3_index(path: str, version: object) -> tuple[np.ndarray, int, int]:
    """The byte at which each packet starts, and the last ends; a packet's frames; the encoder's delay."""
    with open(path, "rb") as file, _open(file) as media:
        stream = media.streams.audio[0]
        spans = np.array([(packet.pos, packet.size) for packet in media.demux(stream) if packet.size])
        if not len(spans) or stream.time_base is None:
            raise cut_short("MP3 frames are missing")
        delay = round((stream.start_time or 0) * stream.time_base * stream.rate)
        return np.append(spans[:, 0], spans[-1].sum()), 1152 if stream.rate >= 32000 else 576, delay


def _open(file: BinaryIO) -> av.container.InputContainer:
    # With no protocol allowed, a playlist cannot lead to other files or to the network.
    return av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(f"not audio in a known format, or damaged ({cause}); check that it plays") from None


def _decode_track(
    media: av.container.InputContainer, stream: av.AudioStream, sink: IO[bytes]
) -> tuple[int, int, int]:
    check_audio_size((media.duration or 0) / av.time_base * stream.rate, stream.rate)
    to_float = av.AudioResampler("flt")
    channels, frames, rate = 0, 0, stream.rate
    for packet in media.demux(stream):
        if packet.is_corrupt and media.format.name != "wav":  # a stream of unknown length ends so
            raise cut_short("a packet is incomplete")
        if stream.codec_context.name.startswith("mp3") and packet.duration and packet.time_base:
            check_mp3_frame(bytes(packet), float(packet.duration * packet.time_base))
        for frame in packet.decode():
            for block in to_float.resample(frame):
                samples = block.to_ndarray().reshape(block.samples, -1)
                sink.write(samples.tobytes())
                channels, frames, rate = samples.shape[1], frames + block.samples, block.sample_rate
                check_audio_size(frames, rate)
    if not frames:
        raise UserError("no audio could be decoded; check that it plays")
    # These demuxers step over damage, and their stated length is that of the only track.
    if media.format.name in ("matroska,webm", "asf") and len(media.streams) == 1 and media.duration:
        promised = (media.duration - (media.start_time or 0)) / av.time_base
        if frames / rate < promised - MOST_PADDING_SECONDS:
            raise cut_short(f"it has {frames / rate:.2f} s of the {promised:.2f} s that it promises")
    return rate, channels, frames
