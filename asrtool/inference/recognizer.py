"""The Python interface, which `asrtool decode` and `asrtool align` call too."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from asrtool.checkpoints.model_dir import System
from asrtool.checkpoints.sources import load_model, locate
from asrtool.data.audio import ReadOptions
from asrtool.data.batches import sorted_batches
from asrtool.data.datadir import Utterance, read_data_dir, utterances_of_files
from asrtool.data.parallel import cores, map_utterances, ordered_map
from asrtool.errors import UserError, name_some
from asrtool.features.pauses import Span
from asrtool.features.source import FeatureSource, match_features
from asrtool.inference.alignment import deal_words, force_words
from asrtool.inference.request import Request, Requests
from asrtool.inference.segmenting import (
    Limits,
    Source,
    compute_together,
    find_pieces,
    samples_of_array,
    source_of_samples,
    source_of_utterance,
)
from asrtool.inference.transcript import Piece, Transcript, join_transcripts, join_words
from asrtool.inference.word_times import can_time_words, time_hypothesis
from asrtool.runtime.device import choose_device, is_out_of_memory
from asrtool.runtime.precision import set_precision
from asrtool.search.beam import Hypothesis
from asrtool.search.decoding import DecodeConfig, search
from asrtool.tensors import Padded, pad

log = logging.getLogger(__name__)

Audio = str | os.PathLike[str] | np.ndarray | Tensor
Opened = tuple[Source, list[Span] | None]  # with its pieces, if they are found yet


class Recognizer:
    """A trained model, ready to transcribe.

    >>> Recognizer.load("exp/conformer/model").transcribe("a.wav", beam=4).text
    """

    def __init__(self, system: System, directory: Path | None = None, precision: str = "fp32") -> None:
        self.system, self._requests = system, Requests(system, directory, precision)
        self.frame_seconds = system.config.features.frame_shift_ms / 1000
        self._on_gpu = system.model.device.type == "cuda"

    @classmethod
    def load(cls, model: str | os.PathLike[str], device: str = "auto", precision: str = "auto") -> Self:
        """`device` is auto, cpu, cuda or cuda:N; `precision` is auto, fp32, bf16 or int8."""
        place, path = choose_device(device), locate(model)
        system = load_model(path)
        set_precision(system.model, precision, place)
        return cls(system, path, precision)

    def configure(self, **options: Any) -> Request:
        """The model's own search settings, changed by those options that are not None."""
        return self._requests.make(**options)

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
        scale, at `sample_rate` (by default the model's). `options` are the fields of `DecodeConfig`;
        `word_times=True`, which fills in `Transcript.words`; `hotwords`, as phrases or a file's path; `lm`,
        a path, or False to do without the model's own; and `ensemble`, the paths of more models.
        """
        if isinstance(audio, str | os.PathLike | np.ndarray | Tensor):
            return self.transcribe([audio], sample_rate, **options)[0]
        config = self.configure(**options)
        inputs = [self._prepare(item, sample_rate) for item in audio]
        results: dict[int, Transcript] = {}
        for batch in self.batches([frames for frames, _ in inputs], config):
            # On a CPU the cores are torch's.
            readers = cores() if self._on_gpu and len(batch) > 1 else 0
            opened = ordered_map(lambda index: self._cut_early(inputs[index][1](), config), batch, readers)
            cut = self._cut_rest(list(opened), config)
            results.update(zip(batch, self._transcribe(cut, config), strict=True))
        return [results[index] for index in range(len(inputs))]

    def align(self, audio: Audio, text: str, sample_rate: int | None = None, **options: Any) -> Transcript:
        """Time the words of `text` in a file or an array of any length."""
        return self.align_source(
            self._prepare(audio, sample_rate)[1](), text, self.configure(lm=False, **options)
        )

    def align_source(self, source: Source, text: str, config: Request) -> Transcript:
        """Where there are several pieces, a first pass of recognition shows which words are in which."""
        self.check_aligns()
        spans = find_pieces(source, self.limits(config))
        heard = [""] * len(spans)
        if len(spans) > 1:
            quick = self.configure(search="greedy", batch_seconds=config.batch_seconds)
            heard = [part.text for part in self._transcribe_pieces([(source, s) for s in spans], quick)]
        parts = []
        for span, given in zip(spans, deal_words(text, heard), strict=True):
            if given:
                features, start = source.features(span), source.time_of(span)
                with torch.inference_mode():
                    encoded = self.encode([features]) if self.gives_frames([features], config)[0] else None
                    words = force_words(
                        self.system, encoded, given, len(features) * self.frame_seconds, start
                    )
                piece = Piece(join_words(given), words[0].start, words[-1].end)
                parts.append(source.place(Transcript(piece.text, (), 0, False, (piece,), words), span))
        joined = join_transcripts(parts, source.frames * self.frame_seconds, nbest=0, timed=True)
        return replace(joined, text=" ".join(text.split()), nbest=())

    def check_aligns(self) -> None:
        if not can_time_words(self.system.model):
            raise UserError("this model has no CTC or transducer head, so it cannot align; use one that has")

    def read_inputs(self, inputs: Sequence[Path], channel: int | None = None) -> list[Utterance]:
        """The utterances of data directories and audio files."""
        utterances = utterances_of_files([path for path in inputs if not path.is_dir()])
        for directory in filter(Path.is_dir, inputs):
            found = match_features(directory, read_data_dir(directory), self.system.config.features, channel)
            if twice := sorted({u.id for u in utterances} & {u.id for u in found}):
                raise UserError(
                    f"{directory}: another input also has {name_some(twice)}; decode them separately"
                )
            utterances += found
        return utterances

    def plan(
        self, utterances: Sequence[Utterance], config: DecodeConfig, options: ReadOptions
    ) -> list[list[Utterance]]:
        """Batches, longest first, with true durations. Every input is opened, so faults show at the start."""
        reader = FeatureSource(self.system.config.features, options)
        counted = list(map_utterances(reader.count_frames, utterances, options.skip_bad))
        timed = [replace(utterance, duration=frames * self.frame_seconds) for utterance, frames in counted]
        batches = self.batches([frames for _, frames in counted], config)
        return [[timed[index] for index in batch] for batch in batches]

    def decode(
        self, batches: Iterable[Sequence[Utterance]], config: Request, options: ReadOptions
    ) -> Iterator[dict[str, Transcript]]:
        """Each batch's transcripts, by utterance id."""
        for batch in batches:
            read = self.cut(batch, config, options)
            yield dict(zip(read, self._transcribe(list(read.values()), config), strict=True))

    def cut(
        self, utterances: Sequence[Utterance], config: DecodeConfig, options: ReadOptions
    ) -> dict[str, tuple[Source, list[Span]]]:
        """Open each utterance, and find its pieces."""
        reader = FeatureSource(self.system.config.features, options)

        def open_one(utterance: Utterance) -> Opened:
            return self._cut_early(source_of_utterance(utterance, reader), config)

        opened = {u.id: found for u, found in map_utterances(open_one, utterances, options.skip_bad)}
        return dict(zip(opened, self._cut_rest(list(opened.values()), config), strict=True))

    def padded_seconds(self, seconds: float) -> float:
        """How much audio the encoder reads for so much: Whisper pads everything to its window."""
        window = getattr(self.system.model.subsampler, "window", None) or 0
        return max(seconds, window * self.frame_seconds)

    def limits(self, config: DecodeConfig) -> Limits:
        return Limits.of(config.piece_seconds, self.system.model.max_frames, self.frame_seconds)

    def transcribe_features(self, features: Sequence[Tensor], config: Request) -> list[Transcript]:
        """Transcribe matrices [T, F] whole, as one batch. One too short to give a frame has no words."""
        audible = self.gives_frames(features, config)
        chosen = [matrix for matrix, gives in zip(features, audible, strict=True) if gives]
        found = iter(self._search(chosen, config) if chosen else [])
        return [
            next(found) if gives else self._transcript([Hypothesis((), 0.0)], matrix)
            for matrix, gives in zip(features, audible, strict=True)
        ]

    def encode(self, features: Sequence[Tensor]) -> Padded:
        return self.system.model.encode(pad(features).to(self.system.model.device))

    def encode_by_all(self, features: Sequence[Tensor], config: Request) -> list[Padded]:
        """The model's encoder output, and then those of the rest of its ensemble."""
        others = [model.encode(pad(features).to(model.device)) for model in config.fusion.ensemble]
        return [self.encode(features), *others]

    def gives_frames(self, features: Sequence[Tensor], config: Request) -> list[bool]:
        lengths = torch.tensor([len(matrix) for matrix in features], dtype=torch.long)
        frames = [model.output_lengths(lengths) for model in (self.system.model, *config.fusion.ensemble)]
        return (torch.stack(frames) > 0).all(0).tolist()

    def _prepare(self, audio: Audio, sample_rate: int | None) -> tuple[int, Callable[[], Source]]:
        """An input's number of frames, and a function that opens it."""
        reader = FeatureSource(self.system.config.features, ReadOptions())
        if not isinstance(audio, str | os.PathLike):
            samples = samples_of_array(audio, sample_rate, reader.audio_config().sample_rate)
            opener = partial(source_of_samples, samples, reader.audio_config())
            return opener().frames, opener
        (utterance,) = utterances_of_files([Path(audio)])
        frames = reader.count_frames(utterance)
        return frames, partial(
            source_of_utterance, replace(utterance, duration=frames * self.frame_seconds), reader
        )

    def batches(self, frames: Sequence[int], config: DecodeConfig) -> list[list[int]]:
        seconds = [count * self.frame_seconds for count in frames]
        return sorted_batches(seconds, config.batch_seconds, list(map(self.padded_seconds, seconds)))

    def _cut_early(self, source: Source, config: DecodeConfig) -> Opened:
        """The part that threads can do. Audio in memory waits for the thread that has torch's cores."""
        waits = source.samples is not None
        return source, None if waits else find_pieces(source, self.limits(config))

    def _cut_rest(self, opened: Sequence[Opened], config: DecodeConfig) -> list[tuple[Source, list[Span]]]:
        sources, limits = [source for source, _ in opened], self.limits(config)
        if self._on_gpu:
            sources = compute_together(sources, self.system.config.features, limits, self.system.model.device)
        return [
            (source, find_pieces(source, limits) if spans is None else spans)
            for source, (_, spans) in zip(sources, opened, strict=True)
        ]

    def _transcribe(self, inputs: Sequence[tuple[Source, list[Span]]], config: Request) -> list[Transcript]:
        """Transcribe the pieces of each source, and join them."""
        parts = iter(self._transcribe_pieces([(s, span) for s, spans in inputs for span in spans], config))
        timed, results = config.word_times and can_time_words(self.system.model), []
        for source, spans in inputs:
            moved = [source.place(next(parts), span) for span in spans]
            results.append(join_transcripts(moved, source.frames * self.frame_seconds, config.nbest, timed))
        return results

    def _transcribe_pieces(self, pieces: Sequence[tuple[Source, Span]], config: Request) -> list[Transcript]:
        """Features exist for one batch at a time."""
        results: dict[int, Transcript] = {}
        batches = self.batches([span.stop - span.start for _, span in pieces], config)
        for batch in tqdm(
            batches, "pieces", leave=False, delay=5, disable=None if len(batches) > 1 else True
        ):
            features = [source.features(span) for source, span in (pieces[index] for index in batch)]
            results.update(zip(batch, self.transcribe_features(features, config), strict=True))
        return [results[index] for index in range(len(pieces))]

    def _search(self, features: Sequence[Tensor], config: Request) -> list[Transcript]:
        """A batch that does not fit in memory is done in halves."""
        try:
            with torch.inference_mode():
                return self._search_at_once(features, config)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        # Outside the handler, whose traceback holds on to the failed batch's tensors.
        if len(features) == 1:
            raise UserError(
                f"out of memory on {self.system.model.device} with one utterance of "
                f"{len(features[0]) * self.frame_seconds:.1f} s; lower --beam or --piece-seconds"
            )
        log.warning("out of memory: halving a batch of %d; a lower --batch-seconds is faster", len(features))
        half = len(features) // 2
        return self._search(features[:half], config) + self._search(features[half:], config)

    def _search_at_once(self, features: Sequence[Tensor], config: Request) -> list[Transcript]:
        (encoded, *others), transcripts = self.encode_by_all(features, config), []
        for row, hypotheses in enumerate(search(self.system.model, encoded, config, config.fusion, others)):
            transcript = self._transcript(hypotheses, features[row])
            if config.word_times and can_time_words(self.system.model) and transcript.text:
                own = Padded(encoded.values[row, None], encoded.lengths[row, None])
                words = time_hypothesis(self.system, own, hypotheses[0], transcript.seconds)
                transcript = replace(transcript, words=words)
            transcripts.append(transcript)
        return transcripts

    def _transcript(self, hypotheses: list[Hypothesis], features: Tensor) -> Transcript:
        nbest = tuple((self.system.tokenizer.decode(h.tokens), h.score) for h in hypotheses)
        text, seconds = nbest[0][0] if nbest else "", len(features) * self.frame_seconds
        truncated = hypotheses[0].truncated if hypotheses else True
        return Transcript(text, nbest, seconds, truncated, (Piece(text, 0, seconds),) if text else ())
