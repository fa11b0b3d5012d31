"""An utterance's samples: cut to its segment, mono, and at the rate that the model wants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO, Literal

import numpy as np
import soxr

from asrtool.audio.channels import Channel, plan_channels, read_mix, read_without_crosstalk
from asrtool.audio.recordings import decode_bytes, open_recording
from asrtool.audio.samples import BLOCK_FRAMES, Recording, recording_of_array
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


@dataclass(frozen=True)
class Signal:
    """A span of one channel of a recording, or of their mix."""

    recording: Recording
    start: int
    stop: int
    channel: Channel | None = None
    speed: float = 1.0
    without_crosstalk: bool = False

    def __post_init__(self) -> None:
        channels = self.recording.channels
        if isinstance(self.channel, int) and not 0 <= self.channel < channels:
            raise UserError(f"there is no channel {self.channel} among {channels}; --channel counts from 0")

    def count(self, sample_rate: int) -> int:
        return int((self.stop - self.start) * sample_rate / (self.recording.rate * self.speed) + 0.5)

    def read(self, sample_rate: int) -> np.ndarray:
        try:
            samples, filled = np.empty(self.count(sample_rate), np.float32), 0
        except MemoryError:
            raise UserError("the audio does not fit in memory; cut it up with a segments file") from None
        for block in self.blocks(sample_rate):
            if len(block) == len(samples):
                return block
            samples[filled : filled + len(block)], filled = block, filled + len(block)
        return samples

    def blocks(self, sample_rate: int) -> Iterator[np.ndarray]:
        """What `read` gives, a part at a time."""
        rate, wanted = self.recording.rate * self.speed, self.count(sample_rate)
        resampler = None if rate == sample_rate else soxr.ResampleStream(rate, sample_rate, 1)
        for start in range(self.start, self.stop, BLOCK_FRAMES):
            stop = min(start + BLOCK_FRAMES, self.stop)
            block = np.ascontiguousarray(self._mono(start, stop))
            if not np.isfinite(block).all():
                raise UserError("the audio has NaN or infinite samples; make it again")
            if resampler:
                block = resampler.resample_chunk(block, last=stop == self.stop)[:wanted]
            wanted -= len(block)
            yield block
        if wanted:
            yield np.zeros(wanted, np.float32)

    def _mono(self, start: int, stop: int) -> np.ndarray:
        if self.recording.channels == 1:
            return self.recording.read(start, stop)[:, 0]
        if not isinstance(self.channel, int):
            return read_mix(self.recording, start, stop)
        if self.without_crosstalk:
            return read_without_crosstalk(self.recording, self.channel, start, stop)
        return self.recording.read(start, stop)[:, self.channel]

    def apart(self, options: ReadOptions) -> tuple[int, ...]:
        """The channels to decode one by one; none if one signal will do."""
        if self.channel is not None or self.recording.channels == 1:
            return ()
        if options.channel == "each":
            return tuple(range(self.recording.channels))
        return plan_channels(self.recording).apart

    def check_one(self) -> None:
        if self.apart(DEFAULTS):
            raise UserError(
                "its channels carry different speech; choose one with --channel N or in utt2channel, "
                "or mix them with --channel mean"
            )


def read_audio(utterance: Utterance, sample_rate: int, options: ReadOptions = DEFAULTS) -> np.ndarray:
    """float32 [samples], with full scale at 1. Channels are mixed, unless one is chosen."""
    with open_signal(utterance, options) as signal:
        return signal.read(sample_rate)


def count_samples(utterance: Utterance, sample_rate: int, options: ReadOptions = DEFAULTS) -> int:
    """The length of `read_audio`'s result, from the header where that can be trusted."""
    with open_signal(utterance, options) as signal:
        if signal.stop == signal.recording.frames:
            signal.recording.check_end()
        return signal.count(sample_rate)


def inspect_audio(utterance: Utterance, options: ReadOptions = DEFAULTS, decode: bool = False) -> AudioInfo:
    """With `decode`, every sample is read, which also finds damage in the middle of a file."""
    with open_signal(utterance, options) as signal:
        recording, frames = signal.recording, signal.stop - signal.start
        if decode:
            for _ in replace(signal, speed=1).blocks(recording.rate):
                pass
        elif signal.stop == recording.frames:
            recording.check_end()
        return AudioInfo(frames, recording.rate, recording.channels, frames / recording.rate / signal.speed)


def read_bytes(data: bytes | BinaryIO, options: ReadOptions = DEFAULTS) -> tuple[np.ndarray, int]:
    """The contents of an audio file, as float32 [samples, channels] and their rate."""
    recording = decode_bytes(data if isinstance(data, bytes) else data.read(), options.track)
    return recording.read(0, recording.frames), recording.rate


def with_choice(utterance: Utterance, options: ReadOptions) -> Utterance:
    """The utterance with the options' channel and track as its own, so that a data directory keeps them."""
    for name, asked in ("channel", _one_channel(options)), ("track", options.track):
        if asked is None or (own := getattr(utterance, name)) == asked:
            continue
        if own is not None:
            raise UserError(f"{utterance.id}: utt2{name} gives it {name} {own}; leave out --{name} {asked}")
        utterance = replace(utterance, **{name: asked})  # type: ignore[arg-type]
    return utterance


def split_channels(utterance: Utterance, options: ReadOptions = DEFAULTS) -> list[Utterance]:
    """What to decode: the utterance itself, or a copy for each channel that is to be decoded apart."""
    if utterance.features or with_choice(utterance, options).channel is not None:
        return [utterance]
    with open_signal(utterance, options) as signal:
        apart = signal.apart(options)
    return [replace(utterance, channel=channel, without_crosstalk=True) for channel in apart] or [utterance]


def check_one_signal(utterance: Utterance, options: ReadOptions = DEFAULTS) -> None:
    """Refuse to store or to learn from channels of different speech, unless the user has said how."""
    if not utterance.features:
        with open_signal(utterance, options) as signal:
            signal.check_one()


def split_array(
    samples: np.ndarray, rate: int, sample_rate: int, options: ReadOptions = DEFAULTS
) -> dict[int | None, np.ndarray]:
    """`split_channels` for floats [samples] or [samples, channels]. The key None stands for a mix."""
    return split_recording(recording_of_array(samples, rate), sample_rate, options)


def split_recording(
    recording: Recording, sample_rate: int, options: ReadOptions = DEFAULTS
) -> dict[int | None, np.ndarray]:
    """As `split_array`, but only a block is held at the recording's own rate."""
    keyed = replace(recording, key=object())  # so that its channels are compared only once
    signal = Signal(keyed, 0, recording.frames, _one_channel(options))
    if apart := signal.apart(options):
        return {c: replace(signal, channel=c, without_crosstalk=True).read(sample_rate) for c in apart}
    return {signal.channel if isinstance(signal.channel, int) else None: signal.read(sample_rate)}


def _one_channel(options: ReadOptions) -> Channel | None:
    return None if options.channel == "each" else options.channel


@contextmanager
def open_signal(utterance: Utterance, options: ReadOptions) -> Iterator[Signal]:
    """Faults gain the utterance's id."""
    u = with_choice(utterance, options)
    try:
        if u.audio is None:
            raise UserError("it has no audio; add it to wav.scp")
        with open_recording(u.audio, u.track, options.allow_commands, keep=u.recording is not None) as found:
            yield Signal(found, *_bounds(u, found), u.channel, u.speed, u.without_crosstalk)
    except UserError as error:
        raise type(error)(f"{u.id}: {error}") from None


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
