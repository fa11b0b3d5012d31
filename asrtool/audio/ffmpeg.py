"""Decoding through FFmpeg's libraries: M4A, WebM, video, and streams with no stated length."""

import io
import logging
import os
from bisect import bisect
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache
from itertools import chain, pairwise
from types import SimpleNamespace
from typing import BinaryIO, cast

import av
import numpy as np

from asrtool.audio.containers import find_avi_pauses, read_at
from asrtool.audio.faults import cut_short, no_such_track
from asrtool.audio.limits import check_audio_size
from asrtool.audio.ogg import find_links
from asrtool.audio.samples import BLOCK_FRAMES, Recording, spooled_recording
from asrtool.errors import UserError

logger = logging.getLogger(__name__)

CLOCK_JITTER_SECONDS = 0.1
MOST_PADDING_SECONDS = 0.25
# A broadcast's clock may be set anew at any point. A longer leap than this is taken for that.
LONGEST_BROADCAST_GAP_SECONDS = 600
# Telephone codecs mark a pause with a packet this small, which FFmpeg's decoders refuse.
PAUSE_PACKET_BYTES = 6

_NO_HEADER = "it has no header to give its sample rate; convert it to WAV, stating the rate"
_BROADCAST = cast(int, av.format.Flags.ts_discont.value)
_BARE_STREAM = cast(int, av.format.Flags.generic_index.value)


class _Wider(Exception):
    """The track has come to a higher rate, or to more channels, than it is being decoded to."""


def has_audio(file: BinaryIO, name: str) -> bool:
    try:
        with _open(file, name) as media:
            return any(stream.codec_context and stream.rate for stream in media.streams.audio)
    except UserError:
        return False


def decode(file: BinaryIO, name: str, track: int | None) -> Recording:
    """A track by the container's clock, at the highest rate and with the most channels that it ever has."""
    widest: tuple[int, av.AudioLayout] | None = None
    while True:
        with closing(_track(file, name, track)) as frames:
            opening = []  # up to the first sound, whose format is more to be trusted than the header's
            for frame in frames:
                opening.append(frame)
                if isinstance(frame, av.AudioFrame):
                    break
            else:
                raise UserError("no audio could be decoded; check that it plays")
            rate, layout = widest or (frame.rate, frame.layout)
            try:
                with _explained():
                    blocks = _blocks(chain(opening, frames), rate, layout)
                    return spooled_recording(blocks, rate, layout.nb_channels)
            except _Wider as wider:
                widest = wider.args


def decode_mp3(packets: bytes) -> np.ndarray:
    """float32 [frames, channels]"""
    with _explained():
        codec = cast(av.AudioCodecContext, av.CodecContext.create("mp3float", "r"))
        frames = codec.decode(av.Packet(packets))
        planes = zip(
            *([_floats(plane, frame.samples) for plane in frame.planes] for frame in frames), strict=True
        )
        return np.stack([np.concatenate(plane) for plane in planes]).T


def _floats(plane: av.audio.plane.AudioPlane, count: int) -> np.ndarray:
    return np.frombuffer(cast(bytes, plane), np.float32, count)  # in a third of the time of `to_ndarray`


def _track(file: BinaryIO, name: str, track: int | None) -> Generator[av.AudioFrame | float, None, None]:
    """FFmpeg cannot follow joined Ogg files into another format, so it gets them one by one."""
    starts = find_links(file) if read_at(file, 0, 4) == b"OggS" else []
    links = (
        io.BytesIO(read_at(file, start, end - start))
        for start, end in pairwise([*starts, file.seek(0, os.SEEK_END)])
    )
    for part in links if len(starts) > 1 else [file]:
        with _open(part, name) as media:
            stream = _choose_track(media, name, track)
            pauses = find_avi_pauses(part, stream.index) if media.format.name == "avi" else []
            yield from _on_the_clock(media, stream, pauses)


@contextmanager
def _open(file: BinaryIO, name: str) -> Iterator[av.container.InputContainer]:
    file.seek(0)
    # FFmpeg knows some formats only by their suffix. The rest of a name may be in any encoding.
    suffix = os.path.splitext(name)[1].encode("ascii", "ignore").decode()
    source = SimpleNamespace(name=f"audio{suffix}", read=file.read, seek=file.seek, tell=file.tell)
    # With no protocol allowed, a playlist cannot lead to other files or to the network.
    options = {"protocol_whitelist": "none"}
    with _explained(), av.open(source, "r", options=options, metadata_errors="ignore") as media:
        yield media


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise UserError(f"not audio in a known format, or damaged ({cause}); check that it plays") from None


def _choose_track(media: av.container.InputContainer, name: str, track: int | None) -> av.AudioStream:
    tracks = media.streams.audio
    if not tracks:  # FFmpeg takes a .raw file for a picture
        raise UserError(
            _NO_HEADER if name.lower().endswith(".raw") else "it has no audio track; check that it plays"
        )
    if track is None:
        defaults = (n for n, each in enumerate(tracks) if each.disposition & av.stream.Disposition.default)
        track = next(defaults, 0)
        if len(tracks) > 1:
            _notice(
                f"{name or 'audio'}: reading track {track} of {len(tracks)} (from 0); --track picks another"
            )
    if track >= len(tracks):
        raise no_such_track(track, len(tracks))
    stream = tracks[track]
    if stream.codec_context is None and media.format.name == "nistsphere":
        raise UserError(
            "only sph2pipe reads this kind of compressed SPHERE; install it, "
            "and put 'sph2pipe -f wav -p FILE |' in wav.scp"
        )
    if stream.codec_context is None:
        raise UserError("its audio track is damaged, or in a codec that FFmpeg lacks; convert it to WAV")
    if stream.codec_context.name == f"pcm_{media.format.name}":  # FFmpeg would assume 44.1 kHz
        raise UserError(_NO_HEADER)
    if stream.codec_context.name in ("flac", "wavpack", "tta", "ape"):
        stream.codec_context.options["err_detect"] = "crccheck+explode"  # these have checksums
    return stream


@lru_cache(maxsize=1024)
def _notice(message: str) -> None:
    """Once, though a file is opened again and again."""
    logger.info(message)


def _on_the_clock(
    media: av.container.InputContainer, stream: av.AudioStream, pauses: list[int]
) -> Iterator[av.AudioFrame | float]:
    """The track's frames, and the seconds of silence that the container puts between them.

    FFmpeg's times leave out the `pauses`, which are the positions of empty packets.
    """
    broadcast = media.format.flags & _BROADCAST
    # A bare stream has no clock: FFmpeg makes up its times.
    timed = broadcast or not media.format.flags & _BARE_STREAM
    origin = (media.start_time or 0) / av.time_base
    now = heard = 0.0  # the seconds given so far, and those of them that were decoded
    interrupted, paused = False, 0.0
    for packet in media.demux(stream):
        paused = max(paused, float(bisect(pauses, packet.pos or 0) * (stream.time_base or 0)))
        # Where two broadcasts were joined a packet is marked as corrupt, though nothing is missing.
        interrupted |= packet.is_corrupt
        if packet.is_corrupt and media.format.name not in ("wav", "mpegts"):  # a WAV of no length ends so
            raise cut_short("a packet is incomplete")
        for frame in _decode_packet(packet):
            if isinstance(frame, float):
                now += frame
            else:
                gap = frame.time + paused - origin - now if timed and frame.time is not None else 0.0
                if gap < -1 or (broadcast and gap > LONGEST_BROADCAST_GAP_SECONDS):
                    origin, interrupted = origin + gap, False
                elif gap > CLOCK_JITTER_SECONDS:
                    if interrupted:
                        raise cut_short(f"packets are missing at {now:.1f} s")
                    check_audio_size((now + gap) * frame.rate, frame.rate)
                    yield gap
                    now += gap
                now, heard = now + frame.samples / frame.rate, heard + frame.samples / frame.rate
            yield frame
    # These formats state their length, and their demuxers step over damage.
    if media.format.name == "avi":
        promised, present = float((stream.duration or 0) * (stream.time_base or 0)), now
    elif media.format.name in ("asf", "wv", "tta", "ape") and len(media.streams) == 1:
        promised, present = (media.duration or 0) / av.time_base - origin, heard
    else:
        return
    if present < promised - MOST_PADDING_SECONDS:
        raise cut_short(f"it has {present:.2f} s of the {promised:.2f} s that it promises")


def _decode_packet(packet: av.Packet) -> list[av.AudioFrame] | list[float]:
    try:
        return cast(list[av.AudioFrame], packet.decode())
    except av.FFmpegError:
        if packet.size > PAUSE_PACKET_BYTES:
            raise
        return [float((packet.duration or 0) * (packet.time_base or 0))]


def _blocks(
    frames: Iterator[av.AudioFrame | float], rate: int, layout: av.AudioLayout
) -> Iterator[np.ndarray]:
    """float32 [frames, channels]"""
    channels = layout.nb_channels
    resampler, form = av.AudioResampler("flt", layout, rate), None

    def converted(frame: av.AudioFrame | None) -> Iterator[np.ndarray]:
        for block in resampler.resample(frame):
            yield _floats(block.planes[0], block.samples * channels).reshape(-1, channels)

    for frame in frames:
        if isinstance(frame, float):
            silence = round(frame * rate)
            for done in range(0, silence, BLOCK_FRAMES):
                yield np.zeros((min(BLOCK_FRAMES, silence - done), channels), np.float32)
            continue
        if form != (form := (frame.rate, frame.layout.name, frame.format.name)):
            if frame.rate > rate or frame.layout.nb_channels > channels:
                raise _Wider(max(rate, frame.rate), max(layout, frame.layout, key=lambda x: x.nb_channels))
            yield from converted(None)
            # With its own layout a frame keeps its channels in their order.
            same = frame.layout.nb_channels == channels
            resampler = av.AudioResampler("flt", frame.layout if same else layout, rate)
        yield from converted(frame)
    yield from converted(None)
