"""Files, segments, stored features, bytes and arrays as one kind of source, read a span at a time."""

import io
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor

from asrtool.audio.folders import is_audio
from asrtool.audio.limits import SAMPLE_RATES
from asrtool.corpora.corpus import ids_of_files, walk
from asrtool.data.audio import count_samples, read_audio, read_bytes, split_array, split_channels
from asrtool.data.datadir import Utterance, is_data_dir, read_data_dir, utterances_of_files
from asrtool.errors import UserError, name_some
from asrtool.features.pauses import Span
from asrtool.features.source import FeatureSource, match_features
from asrtool.features.spectral import AudioFeaturesConfig, FeaturesConfig, compute_features

# A file of up to this length is read once. A longer one is read for its pauses, and then again in pieces.
IN_MEMORY_SECONDS = 1800.0

Audio = str | os.PathLike[str] | bytes | BinaryIO | np.ndarray | Tensor


@dataclass(frozen=True)
class Waveform:
    """Audio in memory, at the model's sample rate."""

    id: str
    channels: dict[int | None, np.ndarray]  # those to decode, each [N]; None stands for a mix
    duration: float


Input = Utterance | Waveform


@dataclass(frozen=True, eq=False)
class Source:
    """One channel of an input, or their mix."""

    frames: int
    frame_seconds: float
    features: Callable[[Span], Tensor]  # [about the span's length, F]
    samples: Callable[[Span], Tensor] | None = None  # [N]; stored features have none
    sample_rate: int = 0
    channel: int | None = None
    start: float = 0  # in the recording
    speed: float = 1


def read_inputs(paths: Sequence[Path], config: FeaturesConfig, channel: int | str | None) -> list[Utterance]:
    """The utterances of data directories, folders of audio, and audio files."""
    utterances = utterances_of_files([path for path in paths if not path.is_dir()])
    for directory in filter(Path.is_dir, paths):
        if is_data_dir(directory):
            found = match_features(directory, read_data_dir(directory), config, channel)
        else:
            found = _read_folder(directory)
        if twice := sorted({u.id for u in utterances} & {u.id for u in found}):
            raise UserError(f"{directory}: another input also has {name_some(twice)}; decode them separately")
        utterances += found
    return utterances


def _read_folder(folder: Path) -> list[Utterance]:
    ids = ids_of_files(list(filter(is_audio, walk(folder.absolute()))))
    if not ids:
        raise UserError(f"{folder}: it has no wav.scp, feats.scp or audio files; name a folder that has")
    files: dict[str, Path] = {}
    for path, key in ids.items():
        if files.setdefault(key, path) != path:
            raise UserError(f"{files[key]} and {path} would both have the id {key}; rename one")
    return [Utterance(key, key, audio=str(path)) for key, path in files.items()]


def is_one_input(audio: object) -> bool:
    kinds = str | os.PathLike | bytes | bytearray | np.ndarray | Tensor
    return isinstance(audio, kinds) or hasattr(audio, "read")


def as_input(audio: Audio, name: str, sample_rate: int | None, reader: FeatureSource) -> Input:
    """`sample_rate` is an array's, by default the model's. `name` stands in messages for a missing path."""
    if isinstance(audio, str | os.PathLike):
        return utterances_of_files([Path(audio)])[0]
    model_rate = reader.audio_config().sample_rate
    if isinstance(audio, io.TextIOBase):
        raise UserError("the file is open as text; open it with mode 'rb'")
    if isinstance(audio, bytes | bytearray) or hasattr(audio, "read"):
        samples, rate = read_bytes(audio.read() if hasattr(audio, "read") else bytes(audio), reader.options)
    elif sample_rate is None or sample_rate in SAMPLE_RATES:
        samples, rate = as_floats(audio), sample_rate or model_rate
    else:
        raise UserError(f"sample_rate = {sample_rate} is not believable; give it in Hz, such as 16000")
    return Waveform(name, split_array(samples, rate, model_rate, reader.options), len(samples) / rate)


def as_floats(audio: np.ndarray | Tensor) -> np.ndarray:
    if isinstance(audio, Tensor):
        audio = (audio.float() if audio.is_floating_point() else audio).numpy(force=True)
    array = np.asarray(audio)
    if (
        array.dtype.kind not in "if"
        or array.ndim not in (1, 2)
        or (array.ndim == 2 and array.shape[1] > len(array))
    ):
        raise UserError(
            f"audio must be floats or signed integers, shaped [samples] or [samples, channels]; "
            f"got {array.dtype} {list(array.shape)}"
        )
    if array.dtype.kind == "f":
        return array
    peak = np.abs(array, dtype=np.float64).max(initial=0)
    if array.itemsize > 2 and 0 < peak < np.iinfo(array.dtype).max >> 15:
        raise UserError(
            f"these {array.dtype} samples reach only {peak:.0f}, so their scale is unclear; "
            "give int16, or floats in -1..1"
        )
    return np.divide(array, -float(np.iinfo(array.dtype).min), dtype=np.float32)


def measure(item: Input, reader: FeatureSource) -> Input:
    """The input with its true duration, from its header. That also shows most faults."""
    if isinstance(item, Waveform):
        return item
    return replace(item, duration=reader.count_frames(item) * reader.frame_seconds)


def open_sources(item: Input, reader: FeatureSource) -> list[Source]:
    """One source, or one for each channel that is decoded apart."""
    if isinstance(item, Waveform):
        config = reader.audio_config()
        return [replace(_of_samples(mono, config), channel=key) for key, mono in item.channels.items()]
    sources = []
    for utterance in split_channels(item, reader.options):
        source = _of_features(utterance, reader) if utterance.features else _of_recording(utterance, reader)
        channel = reader.options.channel if utterance.channel is None else utterance.channel
        number = channel if isinstance(channel, int) else None
        sources.append(replace(source, channel=number, start=item.start, speed=item.speed))
    return sources


def _of_features(utterance: Utterance, reader: FeatureSource) -> Source:
    matrix = reader.read(utterance)
    return Source(len(matrix), reader.frame_seconds, lambda span: matrix[span.start : span.stop])


def _of_recording(utterance: Utterance, reader: FeatureSource) -> Source:
    """The true length decides how it is read, so that a duration's hint cannot change a result."""
    config = reader.audio_config()
    rate, short = config.sample_rate, IN_MEMORY_SECONDS * config.sample_rate
    if utterance.duration is not None and utterance.duration <= IN_MEMORY_SECONDS:
        samples = read_audio(utterance, rate, reader.options)
        if len(samples) <= short:
            return _of_samples(samples, config)
    # As a segment, audio that cannot be read by seeking is decoded only once.
    segment = replace(utterance, recording=utterance.recording or utterance.id)
    count = count_samples(segment, rate, reader.options)
    if count <= short:
        return _of_samples(read_audio(segment, rate, reader.options), config)

    def read(first: int, last: int) -> np.ndarray:
        start, end = (utterance.start + utterance.speed * sample / rate for sample in (first, last))
        part = replace(segment, start=start, end=end if last < count else utterance.end)
        return read_audio(part, rate, reader.options)

    return _of_audio(count, read, config)


def _of_samples(samples: np.ndarray, config: AudioFeaturesConfig) -> Source:
    return _of_audio(len(samples), lambda first, last: samples[first:last], config)


def _of_audio(count: int, read: Callable[[int, int], np.ndarray], config: AudioFeaturesConfig) -> Source:
    """`read` gives the samples from a first up to a last, of `count`."""
    frames = config.count_frames(count)

    def samples(span: Span) -> Tensor:
        last = count if span.stop == frames else min(span.stop * config.hop, count)
        return torch.tensor(read(min(span.start * config.hop, count - 1), last))

    def features(span: Span) -> Tensor:
        return compute_features(samples(span), config)

    return Source(frames, config.hop / config.sample_rate, features, samples, config.sample_rate)
