"""An utterance's samples: cut to its segment, mono, and at the rate that the model wants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, Literal

import numpy as np
import soxr

from asrtool.audio.channels import Channel, separate_channels
from asrtool.audio.recordings import Recording, decode_bytes, open_recording
from asrtool.data.datadir import Utterance
from asrtool.errors import UserError

MOST_OVERSHOOT_SECONDS = 0.5


@dataclass(frozen=True)
class ReadOptions:
    channel: Channel | Literal["each"] | None = None  # None: the sound decides
    allow_commands: bool = False
    skip_bad: bool = False
    track: int | None = None  # among a container's audio tracks, from 0; None: its default


@dataclass(frozen=True, slots=True)
class AudioInfo:
    frames: int
    rate: int
    channels: int
    seconds: float  # at the utterance's speed


DEFAULTS = ReadOptions()


def read_audio(utterance: Utterance, sample_rate: int, options: ReadOptions = DEFAULTS) -> np.ndarray:
    """float32 [samples], with full scale at 1."""
    with _open_segment(utterance, options) as (recording, start, stop):
        samples = recording.read(start, stop)
        return to_mono(samples, recording.rate * utterance.speed, sample_rate, _number(utterance, options))


def with_choice(utterance: Utterance, options: ReadOptions) -> Utterance:
    """The utterance with the options' channel and track as its own, so that a data directory keeps them."""
    channel = None if options.channel == "each" else options.channel
    if channel is None and options.track is None:
        return utterance
    for name, own, asked in (
        ("channel", utterance.channel, channel),
        ("track", utterance.track, options.track),
    ):
        if None not in (own, asked) and own != asked:
            raise UserError(f"{utterance.id}: utt2{name} gives it {name} {own}; leave out --{name} {asked}")
    return replace(
        utterance,
        channel=utterance.channel if channel is None else channel,
        track=utterance.track if options.track is None else options.track,
    )


def split_channels(utterance: Utterance, options: ReadOptions = DEFAULTS) -> list[Utterance]:
    """What to decode: the utterance itself, or a copy for each channel that is to be decoded apart."""
    if utterance.features or utterance.channel is not None or options.channel not in (None, "each"):
        return [utterance]
    with _open_segment(utterance, options) as (recording, start, stop):
        if recording.channels == 1:
            return [utterance]
        apart = _apart(recording.read(start, stop), recording.rate, options)
    return [replace(utterance, channel=channel) for channel in apart] or [utterance]


def split_array(
    samples: np.ndarray, rate: int, sample_rate: int, options: ReadOptions = DEFAULTS
) -> dict[int | None, np.ndarray]:
    """`split_channels` for floats [samples] or [samples, channels]. The key None stands for a mix."""
    if isinstance(options.channel, int):
        return {options.channel: to_mono(samples, rate, sample_rate, options.channel)}
    several = samples.ndim == 2 and samples.shape[1] > 1 and options.channel != "mean"
    apart = _apart(samples, rate, options) if several else ()
    return {channel: to_mono(samples, rate, sample_rate, channel) for channel in apart or (None,)}


def read_bytes(data: bytes | BinaryIO, options: ReadOptions = DEFAULTS) -> tuple[np.ndarray, int]:
    """The contents of an audio file, as float32 [samples, channels] and their rate."""
    recording = decode_bytes(data if isinstance(data, bytes) else data.read())
    return recording.read(0, recording.frames), recording.rate


def _apart(samples: np.ndarray, rate: int, options: ReadOptions) -> tuple[int, ...]:
    return tuple(range(samples.shape[1])) if options.channel == "each" else separate_channels(samples, rate)


def _number(utterance: Utterance, options: ReadOptions) -> int | None:
    channel = options.channel if utterance.channel is None else utterance.channel
    return channel if isinstance(channel, int) else None


def count_samples(utterance: Utterance, sample_rate: int, options: ReadOptions = DEFAULTS) -> int:
    """The length of `read_audio`'s result, from the header where that can be trusted."""
    info = inspect_audio(utterance, options)
    return _resampled_length(info.frames, info.rate * utterance.speed, sample_rate)


def inspect_audio(utterance: Utterance, options: ReadOptions = DEFAULTS, decode: bool = False) -> AudioInfo:
    """With `decode`, every sample is read, which also finds damage in the middle of a file."""
    with _open_segment(utterance, options) as (recording, start, stop):
        if decode:
            to_mono(recording.read(start, stop), recording.rate, recording.rate)
        elif stop == recording.frames:
            recording.check_end()
        seconds = (stop - start) / recording.rate / utterance.speed
        return AudioInfo(stop - start, recording.rate, recording.channels, seconds)


def to_mono(samples: np.ndarray, rate: float, sample_rate: int, channel: int | None = None) -> np.ndarray:
    """Floats [samples] or [samples, channels] at `rate` -> float32 [samples] at `sample_rate`."""
    if samples.ndim not in (1, 2) or samples.dtype.kind != "f":
        raise UserError(
            "expected floats from -1 to 1, shaped [samples] or [samples, channels]; "
            f"got {samples.dtype} {list(samples.shape)}"
        )
    columns = samples[:, None] if samples.ndim == 1 else samples
    _check_channel(channel, columns.shape[1])
    picked = columns.mean(axis=1) if channel is None and columns.shape[1] > 1 else columns[:, channel or 0]
    mono = np.ascontiguousarray(picked, np.float32)
    if not np.isfinite(mono).all():
        raise UserError("the audio has NaN or infinite samples; make it again")
    if rate == sample_rate:
        return mono
    length = _resampled_length(len(mono), rate, sample_rate)
    resampled = soxr.resample(mono, rate, sample_rate)[:length]
    return resampled if len(resampled) == length else np.pad(resampled, (0, length - len(resampled)))


@contextmanager
def _open_segment(utterance: Utterance, options: ReadOptions) -> Iterator[tuple[Recording, int, int]]:
    """The utterance's recording, with the frames at which it starts and stops. Faults gain its id."""
    try:
        if utterance.audio is None:
            raise UserError("it has no audio; add it to wav.scp")
        shared = utterance.recording is not None
        with open_recording(utterance.audio, options.allow_commands, keep=shared) as recording:
            _check_channel(_number(utterance, options), recording.channels)
            yield recording, *_bounds(utterance, recording)
    except UserError as error:
        raise UserError(f"{utterance.id}: {error}") from None


def _bounds(utterance: Utterance, recording: Recording) -> tuple[int, int]:
    seconds = recording.frames / recording.rate
    end = seconds if utterance.end is None else utterance.end
    if round(end - seconds, 6) > MOST_OVERSHOOT_SECONDS or utterance.start >= seconds > 0:
        raise UserError(
            f"the segment from {utterance.start:g} to {end:g} s lies past the recording's end at "
            f"{seconds:g} s; correct its line in segments"
        )
    stop = min(round(end * recording.rate), recording.frames)
    return min(round(utterance.start * recording.rate), stop), stop


def _check_channel(channel: int | None, channels: int) -> None:
    if channel is not None and not 0 <= channel < channels:
        raise UserError(f"there is no channel {channel} among {channels}; --channel counts from 0")


def _resampled_length(frames: int, rate: float, sample_rate: int) -> int:
    return int(frames * sample_rate / rate + 0.5)
