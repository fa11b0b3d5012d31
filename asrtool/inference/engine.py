"""Inputs in, transcripts out: plan, cut, encode, search and join.

The command, Python and tuning all take these steps, so a result does not depend on its caller. An input that
fails has its `UserError` in place of a result, and the others go on.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from asrtool.audio.faults import NoTemporarySpace
from asrtool.checkpoints.model_dir import System
from asrtool.data.batches import sorted_batches
from asrtool.data.parallel import try_each
from asrtool.errors import UserError, is_out_of_memory
from asrtool.features.pauses import Span
from asrtool.features.source import FeatureSource
from asrtool.features.spectral import AudioFeaturesConfig, compute_batch
from asrtool.inference.chunks import ChunkDecoder
from asrtool.inference.inputs import Input, Source, measure, open_sources
from asrtool.inference.language import expected_languages, with_one_language
from asrtool.inference.options import DecodeOptions
from asrtool.inference.retries import MOST_SPLITS, settle
from asrtool.inference.segmenting import Cut, Segmenter
from asrtool.inference.transcript import Piece, Transcript, join_transcripts
from asrtool.inference.word_times import can_time_words, time_hypothesis
from asrtool.models.model import Model
from asrtool.runtime.packing import encode_unpadded
from asrtool.search.beam import Hypothesis
from asrtool.search.decoding import search
from asrtool.search.fusion import Fusion
from asrtool.search.prompted import Hints
from asrtool.tensors import Padded, concatenate, pad, round_up

log = logging.getLogger(__name__)

ALIKE_SECONDS = 2.0  # so much padding costs a CPU about as much as one more pass through an encoder

Result = Transcript | UserError


class Plan(NamedTuple):
    batches: list[dict[int, Input]]  # longest first; the keys are the inputs' places in their list
    faults: dict[int, UserError]


class Segmentation(NamedTuple):
    seconds: float  # of the whole input
    cuts: list[Cut]  # in time order


class Encoded(NamedTuple):
    """One batch."""

    cuts: Sequence[Cut]
    outputs: list[Padded]  # [B, T, D] of the model's encoder, and then of the rest of its ensemble

    def only(self, row: int) -> "Encoded":
        """A batch of one."""
        return Encoded(
            [self.cuts[row]], [Padded(x[row, None], lengths[row, None]) for x, lengths in self.outputs]
        )


@dataclass(frozen=True)
class Engine:
    """A model with one run's options. `Recognizer.engine` makes it."""

    system: System
    options: DecodeOptions
    fusion: Fusion
    reader: FeatureSource

    def transcribe(self, inputs: Sequence[Input]) -> Iterator[tuple[int, Result]]:
        """Each input's place and result, as it is ready. Those that cannot be opened come first."""
        plan = self.plan(inputs)
        yield from plan.faults.items()
        for batch in plan.batches:
            yield from zip(batch, self.transcribe_batch(list(batch.values())), strict=True)

    def plan(self, inputs: Sequence[Input]) -> Plan:
        """Batches of similar lengths. The inputs in them have their true durations."""
        measured = list(enumerate(try_each(partial(measure, reader=self.reader), inputs)))
        sound = [(place, item) for place, item in measured if not isinstance(item, UserError)]
        batches = self._batch_indices([item.duration or 0 for _, item in sound])
        faults = {n: name_fault(inputs[n].id, item) for n, item in measured if isinstance(item, UserError)}
        return Plan([dict(sound[index] for index in batch) for batch in batches], faults)

    def transcribe_batch(self, inputs: Sequence[Input]) -> list[Result]:
        segmentations = self.cut(inputs)
        batches = self.batches(cuts_of(segmentations))
        heard: dict[Cut, Result] = {}
        for batch in tqdm(batches, "pieces", leave=False, delay=5, disable=len(batches) == 1 or None):
            heard.update(zip(batch, self.decode(batch), strict=True))
        results = zip(inputs, (self.join(segmentation, heard) for segmentation in segmentations), strict=True)
        return [
            name_fault(item.id, found) if isinstance(found, UserError) else found for item, found in results
        ]

    def cut(self, inputs: Sequence[Input]) -> list[Segmentation | UserError]:
        """Read each input and find its pieces."""
        opened, segmenter = list(try_each(partial(open_sources, reader=self.reader), inputs)), self.segmenter
        whole = segmenter.surely_whole(
            [found[0] for found in opened if isinstance(found, list) and len(found) == 1]
        )

        def cut_one(sources: list[Source] | UserError) -> Segmentation:
            if isinstance(sources, UserError):
                raise sources
            first = sources[0]
            cuts = [Cut(first, Span(0, first.frames))] if first in whole else segmenter.cut(sources)
            cuts = list(filter(self.gives_frames, cuts))
            if not self.options.language:
                cuts = with_one_language(self.system.model, cuts)
            return Segmentation(first.frames * first.frame_seconds, cuts)

        return list(try_each(cut_one, opened, workers=1))  # the detector has torch's cores

    def batches(self, cuts: Sequence[Cut]) -> list[list[Cut]]:
        batches = self._batch_indices([cut.seconds for cut in cuts])
        return [[cuts[index] for index in batch] for batch in batches]

    def decode(self, cuts: Sequence[Cut]) -> list[Result]:
        """Encode and search one batch. A cut that has a shorter form gets the likelier of the two texts."""
        heard = dict(zip(cuts, self._decode_or_halve(cuts), strict=True))
        shorter = {cut: cut.shorter for cut in cuts if cut.shorter and self.gives_frames(cut.shorter)}
        if shorter:
            for cut, other in zip(shorter, self._decode_or_halve(list(shorter.values())), strict=True):
                heard[cut] = max(heard[cut], other, key=_merit)
        return [heard[cut] for cut in cuts]

    @torch.inference_mode()
    def encode(self, cuts: Sequence[Cut]) -> Encoded:
        device = self.system.model.device
        # A CPU would take longer over each piece's features than a GPU takes over the whole model.
        if device.type == "cuda" and all(cut.source.samples for cut in cuts):
            features = compute_together(cuts, self.reader.audio_config(), device)
        else:
            features = [cut.features() for cut in cuts]
        if self.options.chunk_seconds:
            outputs = [self.chunk_decoder.encoder.encode(features)]
        elif any(model.skips_padding for model in self._models):
            outputs = [encode_unpadded(model, features) for model in self._models]
        else:
            groups = [pad(group).to(device) for group in self._group_alike(features)]
            outputs = [concatenate([model.encode(group) for group in groups]) for model in self._models]
        check_finite(sum(float(output.zero_padding().sum(dtype=torch.float32)) for output in outputs))
        return Encoded(cuts, outputs)

    def encode_each(self, cuts: Sequence[Cut]) -> Iterator[tuple[Cut, Padded]]:
        """Each cut with its encoder output, in the order given. One batch is held at a time."""
        longest = self.padded_seconds(max((cut.seconds for cut in cuts), default=1))
        size = max(int(self.options.batch_seconds / longest), 1)
        for first in range(0, len(cuts), size):
            encoded = self.encode(cuts[first : first + size])
            yield from ((cut, encoded.only(index).outputs[0]) for index, cut in enumerate(encoded.cuts))

    @torch.inference_mode()
    def search(self, encoded: Encoded, splits: int = MOST_SPLITS) -> list[Transcript]:
        """Each cut's transcript, with times from the start of the cut. None has a loop or invented text."""
        lists = self.hypotheses(encoded, self.options)
        return [settle(self, found, encoded.only(row), splits) for row, found in enumerate(lists)]

    def join(self, segmentation: Segmentation | UserError, heard: Mapping[Cut, Result]) -> Result:
        """An input's transcript from those of its cuts."""
        if isinstance(segmentation, UserError):
            return segmentation
        parts = {}
        for cut in segmentation.cuts:
            if isinstance(part := heard[cut], UserError):
                return part
            parts[cut] = part
        return self.join_parts(parts, segmentation.seconds)

    @cached_property
    def chunk_decoder(self) -> ChunkDecoder:
        """Of a streaming model, for live audio and for `chunk_seconds`."""
        return ChunkDecoder(self.system, self.options, self.fusion)

    @property
    def segmenter(self) -> Segmenter:
        options, max_frames = self.options, self.system.model.max_frames
        return Segmenter.of(self.reader.config, options.vad, options.piece_seconds, max_frames)

    def padded_seconds(self, seconds: float) -> float:
        """How much audio the encoder reads for so much: Whisper pads everything to its window."""
        return max(seconds, (self.system.model.window or 0) * self.reader.frame_seconds)

    @property
    def _models(self) -> tuple[Model, ...]:
        return self.system.model, *self.fusion.ensemble

    @property
    def _times_words(self) -> bool:
        return self.options.word_times and can_time_words(self.system.model)

    def _batch_indices(self, seconds: Sequence[float]) -> list[list[int]]:
        return sorted_batches(seconds, self.options.batch_seconds, list(map(self.padded_seconds, seconds)))

    def _group_alike(self, features: list[Tensor]) -> list[list[Tensor]]:
        """Runs of neighbours with like lengths. A CPU takes as long over padding as over speech."""
        if self.system.model.device.type != "cpu" or self.system.model.window:
            return [features]
        groups: list[list[Tensor]] = []
        most = ALIKE_SECONDS / self.reader.frame_seconds
        for matrix in features:
            if not groups or abs(len(groups[-1][0]) - len(matrix)) > most:
                groups.append([])
            groups[-1].append(matrix)
        return groups

    def gives_frames(self, cut: Cut) -> bool:
        return all(model.output_lengths(torch.tensor([cut.frames])) > 0 for model in self._models)

    def _decode_or_halve(self, cuts: Sequence[Cut]) -> list[Result]:
        """A batch that fails is done in halves, until it fits in memory or the faulty cut is alone."""
        try:
            return list(self.search(self.encode(cuts)))
        except NoTemporarySpace:  # it is no fault of these inputs
            raise
        except UserError as error:
            cause = str(error)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            cause = (
                f"out of memory on {self.system.model.device} with one utterance of {cuts[0].seconds:.1f} s; "
                "lower --beam or --piece-seconds"
            )
            if len(cuts) > 1:
                log.warning(
                    f"out of memory: halving a batch of {len(cuts)}; a lower --batch-seconds is faster"
                )
        # Outside the handlers, whose tracebacks hold on to the failed batch's tensors.
        if not (half := len(cuts) // 2):
            return [UserError(cause)]
        return self._decode_or_halve(cuts[:half]) + self._decode_or_halve(cuts[half:])

    def hypotheses(self, encoded: Encoded, options: DecodeOptions) -> list[list[Hypothesis]]:
        """Each cut's n-best list, as the search gives it."""
        own, *others = encoded.outputs
        context = self.system.tokenizer.encode(options.prompt) if options.prompt else ()
        hints = Hints(context, expected_languages(encoded.cuts), [cut.seconds for cut in encoded.cuts])
        if options.chunk_seconds:
            lists = self.chunk_decoder.search.search([(self.system.model, own)])
        else:
            lists = search(self.system.model, own, options, self.fusion, others, hints)
        for found in lists:  # a beam drops each hypothesis whose score is not finite
            check_finite(found[0].score if found else 0 if options.min_length_ratio else math.nan)
        return lists

    def join_parts(self, heard: Mapping[Cut, Transcript], seconds: float) -> Transcript:
        parts = [cut.place(part) for cut, part in heard.items()]
        return join_transcripts(parts, seconds, self.options.nbest, self._times_words)

    def transcript(self, hypotheses: list[Hypothesis], one: Encoded) -> Transcript:
        nbest = tuple((self.system.tokenizer.decode(h.tokens), h.score) for h in hypotheses)
        text, seconds = nbest[0][0] if nbest else "", one.cuts[0].seconds
        truncated = hypotheses[0].truncated if hypotheses else True
        if not text:
            return Transcript(text, nbest, seconds, truncated)
        words = None
        if self._times_words:
            words = time_hypothesis(self.system, one.outputs[0], hypotheses[0], seconds, self.options.task)
        pieces = (Piece(text, 0, seconds),)
        return Transcript(text, nbest, seconds, truncated, pieces, words, language=hypotheses[0].language)


def check_finite(value: float) -> None:
    if not math.isfinite(value):
        raise UserError(
            "the model's output is not finite, so its weights are damaged; copy or train it again"
        )


def _merit(result: Result) -> float:
    """Among the results for one piece. A fault must show, and any text is better than none."""
    if isinstance(result, UserError):
        return math.inf
    return result.nbest[0][1] if result.text else -math.inf


def cuts_of(segmentations: Sequence[Segmentation | UserError]) -> list[Cut]:
    return [cut for found in segmentations if not isinstance(found, UserError) for cut in found.cuts]


def name_fault(key: str, error: UserError) -> UserError:
    return error if str(error).startswith(f"{key}:") else UserError(f"{key}: {error}")


def compute_together(cuts: Sequence[Cut], config: AudioFeaturesConfig, device: torch.device) -> list[Tensor]:
    """Each cut's features [T, F], made from its samples in one batch on the device."""
    clips = [cut.source.samples(cut.span) for cut in cuts if cut.source.samples]
    lengths = [len(clip) for clip in clips]
    # The length is rounded because cuFFT plans for each shape.
    staged = torch.empty(len(clips), round_up(max(lengths), 1), pin_memory=device.type == "cuda")
    for row, clip in zip(staged.numpy(), clips, strict=True):
        row[: len(clip)], row[len(clip) :] = clip.numpy(), 0
    values, counts = compute_batch(Padded(staged, torch.tensor(lengths)).to(device), config)
    return [matrix[:count] for matrix, count in zip(values, counts.tolist(), strict=True)]
