"""The Python interface, which `asrtool decode` calls too."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor

from asrtool.config import parse_config
from asrtool.data.audio import ReadOptions, to_mono
from asrtool.data.batches import sorted_batches
from asrtool.data.datadir import Utterance, read_data_dir, utterances_of_files
from asrtool.data.parallel import map_utterances
from asrtool.decoding import DecodeConfig, search, search_weights
from asrtool.errors import UserError, name_some
from asrtool.features.source import FeatureSource, match_features
from asrtool.features.spectral import compute_features
from asrtool.hardware import choose_device, choose_dtype
from asrtool.modeldir import System, load_system
from asrtool.search.beam import Hypothesis
from asrtool.tensors import Padded, pad

Audio = str | os.PathLike[str] | np.ndarray | Tensor

MAX_SECONDS = 400  # attention's memory grows with the square of the length
# Below this many weights the products are too small for bf16 to repay compiling its kernels on a CPU.
SMALL_MODEL = 5_000_000


@dataclass(frozen=True)
class Transcript:
    text: str
    nbest: tuple[tuple[str, float], ...]  # texts with their scores, best first
    seconds: float  # of audio
    truncated: bool  # the length limit ended the search, so words may be missing

    def __str__(self) -> str:
        return self.text


class Recognizer:
    """A trained model, ready to transcribe.

    >>> Recognizer.load("exp/conformer/model").transcribe("a.wav", beam=4).text
    """

    def __init__(self, system: System) -> None:
        self.system = system

    @classmethod
    def load(cls, model: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Self:
        """`device` is auto, cpu, cuda or cuda:N; `precision` is auto, fp32 or bf16."""
        place, system = choose_device(device), load_system(Path(model))
        small = sum(weight.numel() for weight in system.model.parameters()) < SMALL_MODEL
        dtype = choose_dtype("fp32" if precision == "auto" and small else precision, place)
        for part in system.model.children():
            part.to(place, torch.float32 if part is system.model.normalizer else dtype)
        return cls(system)

    def configure(self, **options: Any) -> DecodeConfig:
        """The model's own search settings, changed by those options that are not None."""
        given = {name: value for name, value in options.items() if value is not None}
        stored = self.system.config.decode.settings()
        if given.get("search") == "greedy":
            stored = {key: stored[key] for key in ("max_length_ratio", "batch_seconds")}
        config = parse_config(DecodeConfig, stored | given, "search options")
        search_weights(self.system.model, config)
        return config

    @overload
    def transcribe(self, audio: Audio, sample_rate: int | None = None, **options: Any) -> Transcript: ...

    @overload
    def transcribe(
        self, audio: Iterable[Audio], sample_rate: int | None = None, **options: Any
    ) -> list[Transcript]: ...

    def transcribe(
        self, audio: Audio | Iterable[Audio], sample_rate: int | None = None, **options: Any
    ) -> Transcript | list[Transcript]:
        """Transcribe a file or an array; or a list of them, in batches and in order.

        An array is [samples] or [samples, channels], of floats in -1..1 or of signed integers at full
        scale, at `sample_rate` (by default the model's). `options` are the fields of `DecodeConfig`.
        """
        if isinstance(audio, str | os.PathLike | np.ndarray | Tensor):
            return self.transcribe([audio], sample_rate, **options)[0]
        config, source = self.configure(**options), FeatureSource(self.system.config.features, ReadOptions())
        readers = [_reader(item, sample_rate, source) for item in audio]
        frames = {index: count for index, (count, _) in enumerate(readers)}
        _refuse_long({f"input {index}": count for index, count in frames.items()}, source)
        results: dict[int, Transcript] = {}
        for batch in sorted_batches(
            [count * source.frame_seconds for count in frames.values()], config.batch_seconds
        ):
            transcripts = self.transcribe_features([readers[index][1]() for index in batch], config)
            results.update(zip(batch, transcripts, strict=True))
        return [results[index] for index in frames]

    def read_inputs(self, inputs: Sequence[Path]) -> list[Utterance]:
        """The utterances of data directories and audio files."""
        utterances = utterances_of_files([path for path in inputs if not path.is_dir()])
        for directory in filter(Path.is_dir, inputs):
            found = match_features(directory, read_data_dir(directory), self.system.config.features)
            if twice := sorted({u.id for u in utterances} & {u.id for u in found}):
                raise UserError(
                    f"{directory}: another input also has {name_some(twice)}; decode them separately"
                )
            utterances += found
        return utterances

    def plan(
        self, utterances: Sequence[Utterance], config: DecodeConfig, options: ReadOptions
    ) -> list[list[Utterance]]:
        """Batches, longest first. Making them opens every input, so faults show before the work starts."""
        source = FeatureSource(self.system.config.features, options)
        counted = list(map_utterances(source.count_frames, utterances, options.skip_bad))
        _refuse_long({utterance.id: frames for utterance, frames in counted}, source)
        batches = sorted_batches(
            [frames * source.frame_seconds for _, frames in counted], config.batch_seconds
        )
        return [[counted[index][0] for index in batch] for batch in batches]

    def decode(
        self, batches: Iterable[Sequence[Utterance]], config: DecodeConfig, options: ReadOptions
    ) -> Iterator[dict[str, Transcript]]:
        """Each batch's transcripts, by utterance id."""
        source = FeatureSource(self.system.config.features, options)
        for batch in batches:
            read = {u.id: features for u, features in map_utterances(source.read, batch, options.skip_bad)}
            yield dict(zip(read, self.transcribe_features(list(read.values()), config), strict=True))

    def transcribe_features(self, features: Sequence[Tensor], config: DecodeConfig) -> list[Transcript]:
        """Transcribe matrices [T, F] as one batch. One that is too short to give a frame has no words."""
        lengths = self.system.model.output_lengths(
            torch.tensor([len(matrix) for matrix in features], dtype=torch.long)
        )
        audible = lengths.nonzero()[:, 0].tolist()
        found = [[Hypothesis((), 0.0)] for _ in features]
        if audible:
            with torch.inference_mode():
                lists = search(self.system.model, self.encode([features[index] for index in audible]), config)
            for index, hypotheses in zip(audible, lists, strict=True):
                found[index] = hypotheses
        return [self._transcript(*pair) for pair in zip(found, map(len, features), strict=True)]

    def encode(self, features: Sequence[Tensor]) -> Padded:
        return self.system.model.encode(pad(features).to(self.system.model.device))

    def _transcript(self, hypotheses: list[Hypothesis], frames: int) -> Transcript:
        nbest = tuple((self.system.tokenizer.decode(h.tokens), h.score) for h in hypotheses)
        seconds = frames * self.system.config.features.frame_shift_ms / 1000
        if not hypotheses:
            return Transcript("", nbest, seconds, truncated=True)
        return Transcript(nbest[0][0], nbest, seconds, hypotheses[0].truncated)


def _refuse_long(frames: dict[str, int], source: FeatureSource) -> None:
    if long := [name for name, count in frames.items() if count * source.frame_seconds > MAX_SECONDS]:
        raise UserError(
            f"{name_some(long)}: longer than {MAX_SECONDS} s, the most that is decoded in one piece; "
            "cut it with a `segments` file"
        )


def _reader(audio: Audio, sample_rate: int | None, source: FeatureSource) -> tuple[int, Callable[[], Tensor]]:
    """An input's number of frames, and a function that gives its features."""
    if isinstance(audio, str | os.PathLike):
        (utterance,) = utterances_of_files([Path(audio)])
        return source.count_frames(utterance), lambda: source.read(utterance)
    config = source.audio_config()
    array = audio.numpy(force=True) if isinstance(audio, Tensor) else np.asarray(audio)
    if (
        array.dtype.kind not in "if"
        or array.ndim not in (1, 2)
        or (array.ndim == 2 and array.shape[1] > len(array))
    ):
        raise UserError(
            f"audio must be floats or signed integers, shaped [samples] or [samples, channels]; "
            f"got {array.dtype} {list(array.shape)}"
        )
    if array.dtype.kind == "i":
        array = array / -float(np.iinfo(array.dtype).min)
    samples = to_mono(array, sample_rate or config.sample_rate, config.sample_rate)
    return config.count_frames(len(samples)), lambda: compute_features(torch.tensor(samples), config)
