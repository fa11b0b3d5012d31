"""The Python interface, which the commands call too."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, Self, cast, overload

from asrtool.checkpoints.model_dir import System
from asrtool.checkpoints.quantized import load_for_decoding
from asrtool.checkpoints.sources import files_of, locate
from asrtool.config import Settings, differences
from asrtool.data.audio import DEFAULTS, ReadOptions
from asrtool.errors import UserError
from asrtool.features.source import FeatureSource
from asrtool.inference.alignment import align_one
from asrtool.inference.chunks import obstacle_to_chunks
from asrtool.inference.engine import Engine, Result, name_fault
from asrtool.inference.inputs import Audio, Input, as_input, is_one_input
from asrtool.inference.options import merge_options, name_fusion, read_tuned
from asrtool.inference.stream import ENDPOINT_SECONDS, Stream
from asrtool.inference.transcript import Transcript
from asrtool.models.model import Model
from asrtool.runtime.device import choose_device, least_batch_seconds
from asrtool.search.decoding import search_weights
from asrtool.search.fusion import FusionLoader, with_search_defaults


class Recognizer:
    """A trained model, ready to transcribe. `Recognizer.load` makes one."""

    def __init__(
        self, system: System, directory: Path | None = None, precision: str = "fp32", trust_code: bool = False
    ) -> None:
        self.system, self.directory = system, directory
        self.precision, self.trust_code = precision, trust_code
        self.least_batch_seconds = least_batch_seconds(system.model.device)  # unless a caller gives a size
        self._fusion = FusionLoader(system.tokenizer, system.config.tokens.kind, system.model.device)
        self._ensemble: Callable[..., tuple[Model, ...]] = lru_cache(1)(self._load_ensemble)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str],
        device: str = "auto",
        precision: str = "auto",
        trust_code: bool = False,
    ) -> Self:
        """Open a model directory, an ESPnet2 experiment or a Hugging Face name.

        `device` is auto, cpu, cuda or cuda:N; `precision` is auto, fp32, bf16 or int8.
        With `trust_code`, the model may import the Python modules that its config names.
        """
        place, path = choose_device(device), locate(model)
        return cls(load_for_decoding(path, precision, place, trust_code), path, precision, trust_code)

    @overload
    def transcribe(self, audio: Audio, sample_rate: int | None = None, **options: Any) -> Transcript: ...

    @overload
    def transcribe(
        self,
        audio: Iterable[Audio],
        sample_rate: int | None = None,
        *,
        return_errors: Literal[True],
        **options: Any,
    ) -> list[Result]: ...

    @overload
    def transcribe(
        self, audio: Iterable[Audio], sample_rate: int | None = None, **options: Any
    ) -> list[Transcript]: ...

    def transcribe(
        self,
        audio: Audio | Iterable[Audio],
        sample_rate: int | None = None,
        *,
        channel: int | Literal["each", "mean"] | None = None,
        track: int | None = None,
        return_errors: bool = False,
        **options: Any,
    ) -> Result | Sequence[Result]:
        """Transcribe a path, a file's bytes, an open file or an array; or a list of them, in batches.

        An array is [samples] or [samples, channels], of floats in -1..1 or of signed integers at full
        scale, at `sample_rate` (by default the model's). With `return_errors`, an input that fails has its
        `UserError` in place of a transcript.

        `options` are the keys of a config's `decode`; `word_times=True`, which fills in `Transcript.words`;
        `hotwords`, as phrases or a file's path; `lm`, one path or two, or False to do without the model's
        own; `ensemble`, the paths of more models; and `chunk_seconds`, for a streaming model.
        """
        engine, single = self.engine(ReadOptions(channel, track=track), **options), is_one_input(audio)
        inputs: dict[int, Input] = {}
        results: dict[int, Result] = {}

        def note(place: int, result: Result) -> None:
            if isinstance(result, UserError) and not return_errors:
                raise result
            results[place] = result

        for place, item in enumerate(cast(Iterable[Audio], [audio] if single else audio)):
            try:
                inputs[place] = as_input(item, f"input {place}", sample_rate, engine.reader)
            except UserError as error:
                note(place, name_fault(f"input {place}", error))
        places = list(inputs)
        for index, result in engine.transcribe(list(inputs.values())):
            note(places[index], result)
        return results[0] if single else [results[place] for place in sorted(results)]

    def stream(
        self,
        sample_rate: int | None = None,
        *,
        pause_seconds: float | None = ENDPOINT_SECONDS,
        partials: bool = True,
        **options: Any,
    ) -> Stream:
        """Follow live audio at `sample_rate` (by default the model's), with `transcribe`'s `options`."""
        engine = self.engine(**options)
        rate = engine.reader.audio_config().sample_rate if sample_rate is None else sample_rate
        return Stream(engine, rate, pause_seconds, partials)

    def align(
        self,
        audio: Audio,
        text: str,
        sample_rate: int | None = None,
        *,
        channel: int | Literal["mean"] | None = None,
        track: int | None = None,
        **options: Any,
    ) -> Transcript:
        """Time the words of `text` in audio of any length. Those that are not said go in `unspoken`."""
        options["search"] = "greedy"
        engine = self.engine(ReadOptions(channel, track=track), **options)
        return align_one(engine, as_input(audio, "the audio", sample_rate, engine.reader), text)

    def engine(
        self,
        reading: ReadOptions = DEFAULTS,
        overrides: Settings | None = None,
        tuned: bool = True,
        **options: Any,
    ) -> Engine:
        """The model's own settings, changed by `overrides`, and then by those `options` that are not None.

        The `options` are those of `transcribe`. Without `tuned`, the tuned weights are passed over.
        """
        if not isinstance(reading.channel, int) and reading.channel not in (None, "each", "mean"):
            raise UserError(f"channel = {reading.channel!r}: give an int, counting from 0, 'each' or 'mean'")
        model, config = self.system.model, self.system.config
        given = (overrides or {}) | {name: value for name, value in options.items() if value is not None}
        named = name_fusion(given, self.directory)
        dates = tuple(file.stat().st_mtime_ns for path in named["ensemble"] for file in files_of(path))
        ensemble = self._ensemble(named["ensemble"], dates) if named["ensemble"] else ()
        fusion = self._fusion.load(named["lm"], named["hotwords"], ensemble)
        # CTC's weight decides which search runs, and so which defaults suit it.
        own = config.decode.model_copy(
            update={"ctc_weight": given.get("ctc_weight", config.decode.ctc_weight)}
        )
        stored = dict(with_search_defaults(model, own, fusion))
        stored["batch_seconds"] = max(stored["batch_seconds"], self.least_batch_seconds)
        weights = read_tuned(self.directory, named["lm"]) if tuned else {}
        chosen = merge_options(stored | weights, given, named)
        search_weights(model, chosen, ensemble)  # refuses options that the models cannot follow
        if chosen.chunk_seconds and (obstacle := obstacle_to_chunks(self.system, chosen)):
            raise UserError(f"chunk_seconds is given, but this model cannot decode in chunks: {obstacle}")
        return Engine(self.system, chosen, fusion, FeatureSource(config.features, reading))

    def _load_ensemble(self, paths: Sequence[Path], dates: object) -> tuple[Model, ...]:
        """`dates` only tells the cache when a file has been written again."""
        ours, models = self.system, []
        for path in paths:
            theirs = load_for_decoding(path, self.precision, ours.model.device, self.trust_code)
            tokens = [(each.tokenizer.pieces, each.tokenizer.vocabulary) for each in (ours, theirs)]
            if tokens[0] != tokens[1]:
                raise UserError(
                    f"{path}: its tokens are not those of the first model, so they cannot be an ensemble; "
                    "train both with the same `tokens` settings on the same text"
                )
            features = ours.config.features.settings(), theirs.config.features.settings()
            for key, (first, other) in differences(*features).items():
                raise UserError(
                    f"{path}: it has features.{key} = {other}, and the first model has {first}; "
                    "the models of an ensemble need the same features"
                )
            models.append(theirs.model)
        return tuple(models)
