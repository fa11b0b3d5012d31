"""Decoding through FFmpeg's libraries: M4A, WebM, video, and streams whose header has no length."""

from typing import BinaryIO

import av
import numpy as np

from asrtool.data.containers import check_mp3_frame, cut_short
from asrtool.data.limits import check_audio_size
from asrtool.errors import UserError


def decode(file: BinaryIO) -> tuple[np.ndarray, int]:
    """The first audio track as float32 [frames, channels], and its sample rate."""
    file.seek(0)
    try:
        # With no protocol allowed, a playlist cannot lead to other files or to the network.
        with av.open(file, "r", options={"protocol_whitelist": "none"}, metadata_errors="ignore") as media:
            if not media.streams.audio or media.streams.audio[0].codec_context is None:
                raise UserError("it has no audio track; check that it plays")
            return _decode_track(media, media.streams.audio[0])
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(f"not audio in a known format, or damaged ({cause}); check that it plays") from None


def _decode_track(media: av.container.InputContainer, stream: av.AudioStream) -> tuple[np.ndarray, int]:
    check_audio_size((media.duration or 0) / av.time_base * stream.rate, stream.rate)
    to_float = av.AudioResampler("flt")
    blocks, frames, rate = [], 0, stream.rate
    for packet in media.demux(stream):
        if packet.is_corrupt and media.format.name != "wav":  # a stream of unknown length ends so
            raise cut_short("a packet is incomplete")
        if stream.codec_context.name.startswith("mp3") and packet.duration and packet.time_base:
            check_mp3_frame(bytes(packet), float(packet.duration * packet.time_base))
        for frame in packet.decode():
            for block in to_float.resample(frame):
                blocks.append(block.to_ndarray().reshape(block.samples, -1))
                frames, rate = frames + block.samples, block.sample_rate
                check_audio_size(frames, rate)
    if not blocks:
        raise UserError("no audio could be decoded; check that it plays")
    return np.concatenate(blocks), rate
