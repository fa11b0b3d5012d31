"""Inputs in, transcripts out: plan, cut, encode, search and join.

The command, Python and tuning all take these steps, so a result does not depend on its caller. An input that
fails has its `UserError` in place of a result, and the others go on.
"""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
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
from asrtool.inference.coverage import split_at_missed_speech
from asrtool.inference.hallucinations import POOR_SCORE, is_invented, without_loops
from asrtool.inference.inputs import Input, Source, measure, open_sources
from asrtool.inference.language import expected_languages, with_one_language
from asrtool.inference.options import DecodeOptions
from asrtool.inference.segmenting import SURE_SPEECH, Cut, Segmenter
from asrtool.inference.transcript import Piece, Transcript, join_transcripts
from asrtool.inference.word_times import can_time_words, time_hypothesis, time_tokens
from asrtool.models.model import Model
from asrtool.search.beam import Hypothesis
from asrtool.search.decoding import search
from asrtool.search.fusion import Fusion
from asrtool.search.prompted import Hints, plainer_options
from asrtool.tensors import Padded, concatenate, pad, round_up

log = logging.getLogger(__name__)

LEAST_RETRY_SECONDS = 3.0  # a piece that loops is cut up and tried again, if it is as long as this
MOST_SPLITS = 2  # of a piece, and then of its parts
LEAST_GAIN_BYTES = 8  # of text, by which the parts of a piece show that speech had been passed over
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
        cuts = cuts_of(segmentations)
        shorter = {cut: cut.shorter for cut in cuts if cut.shorter and self._gives_frames(cut.shorter)}
        batches = self.batches([*cuts, *shorter.values()])
        heard: dict[Cut, Result] = {}
        for batch in tqdm(batches, "pieces", leave=False, delay=5, disable=len(batches) == 1 or None):
            heard.update(zip(batch, self.decode(batch), strict=True))
        heard |= {cut: max(heard[cut], heard[other], key=_merit) for cut, other in shorter.items()}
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
            cuts = list(filter(self._gives_frames, cuts))
            if not self.options.language:
                cuts = with_one_language(self.system.model, cuts)
            return Segmentation(first.frames * first.frame_seconds, cuts)

        return list(try_each(cut_one, opened, workers=1))  # the detector has torch's cores

    def batches(self, cuts: Sequence[Cut]) -> list[list[Cut]]:
        batches = self._batch_indices([cut.seconds for cut in cuts])
        return [[cuts[index] for index in batch] for batch in batches]

    @torch.inference_mode()
    def encode(self, cuts: Sequence[Cut]) -> Encoded:
        device = self.system.model.device
        # A CPU would take longer over each piece's features than a GPU takes over the whole model.
        if device.type == "cuda" and all(cut.source.samples for cut in cuts):
            features = compute_together(cuts, self.reader.audio_config(), device)
        else:
            features = [cut.features() for cut in cuts]
        groups = [pad(group).to(device) for group in self._group_alike(features)]
        outputs = [concatenate([model.encode(group) for group in groups]) for model in self._models]
        _check_finite(sum(float(output.zero_padding().sum(dtype=torch.float32)) for output in outputs))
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
        lists = self._search(encoded, self.options)
        return [self._settle(found, encoded.only(row), splits) for row, found in enumerate(lists)]

    def join(self, segmentation: Segmentation | UserError, heard: Mapping[Cut, Result]) -> Result:
        """An input's transcript from those of its cuts."""
        if isinstance(segmentation, UserError):
            return segmentation
        parts = {}
        for cut in segmentation.cuts:
            if isinstance(part := heard[cut], UserError):
                return part
            parts[cut] = part
        return self._join(parts, segmentation.seconds)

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

    def _gives_frames(self, cut: Cut) -> bool:
        return all(model.output_lengths(torch.tensor([cut.frames])) > 0 for model in self._models)

    def decode(self, cuts: Sequence[Cut]) -> list[Result]:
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
        half = len(cuts) // 2
        return self.decode(cuts[:half]) + self.decode(cuts[half:]) if half else [UserError(cause)]

    def _search(self, encoded: Encoded, options: DecodeOptions) -> list[list[Hypothesis]]:
        own, *others = encoded.outputs
        context = self.system.tokenizer.encode(options.prompt) if options.prompt else ()
        hints = Hints(context, expected_languages(encoded.cuts), [cut.seconds for cut in encoded.cuts])
        lists = search(self.system.model, own, options, self.fusion, others, hints)
        for found in lists:  # a beam drops each hypothesis whose score is not finite
            _check_finite(found[0].score if found else 0 if options.min_length_ratio else math.nan)
        return lists

    def _settle(self, found: list[Hypothesis], one: Encoded, splits: int) -> Transcript:
        """One cut's transcript. Where the search went wrong, it is tried in another way, or on parts."""
        (cut,), (kept, loops) = one.cuts, self._without_loops(found, one)
        if not found:
            return self._transcript(kept, one)
        if loops and splits == MOST_SPLITS and cut.seconds >= LEAST_RETRY_SECONDS:
            # A loop takes the place of all that is said after it, which shorter pieces can bring back.
            halving = replace(self.segmenter, whole=cut.frames // 2, piece=cut.frames // 2)
            return self._in_parts(cut, halving.cut([cut.as_source()]), kept[0], splits)
        if self._is_invented(found[0], loops, one):
            return Transcript("", (("", 0.0),), cut.seconds, False, nonspeech_seconds=cut.seconds)
        if loops or self._mean_score(found[0]) < POOR_SCORE:
            kept = self._fall_back(kept, loops, one)
        whole = self._transcript(kept, one)
        if splits and kept[0].segments and cut.speech >= SURE_SPEECH and not self.options.min_length_ratio:
            timing = partial(
                time_tokens, self.system, one.outputs[0], kept[0], cut.seconds, self.options.task
            )
            parts = split_at_missed_speech(cut, kept[0].segments, timing, self.system.encoder_frame_seconds)
            joined = self._in_parts(cut, parts, kept[0], splits)
            if len(joined.text.encode()) >= len(whole.text.encode()) + LEAST_GAIN_BYTES:
                return joined
        return whole

    def _without_loops(self, found: list[Hypothesis], one: Encoded) -> tuple[list[Hypothesis], bool]:
        """And whether the best one looped."""
        if self.options.min_length_ratio:  # such a length may fit nothing but a loop
            return found, False
        kept = [without_loops(each, self.system.tokenizer, one.cuts[0].seconds) for each in found]
        return kept, kept[:1] != found[:1]

    def _fall_back(self, kept: list[Hypothesis], loops: bool, one: Encoded) -> list[Hypothesis]:
        """A plainer search's result, if that is better. Nothing is drawn at random, so runs agree."""
        if not (options := plainer_options(self.system.model, self.options)):
            return kept
        other, other_loops = self._without_loops(self._search(one, options)[0], one)
        if other and not other_loops and (loops or self._mean_score(other[0]) > self._mean_score(kept[0])):
            return other
        return kept

    def _in_parts(self, cut: Cut, parts: list[Cut], best: Hypothesis, splits: int) -> Transcript:
        """`parts` are cuts of `cut.as_source()`. They expect the language of the whole."""
        cuts = [replace(part, language=best.language) for part in parts if self._gives_frames(part)]
        heard = self.search(self.encode(cuts), splits - 1) if cuts else []
        return self._join(dict(zip(cuts, heard, strict=True)), cut.seconds)

    def _mean_score(self, best: Hypothesis) -> float:
        is_mean = self.options.per_token and self.options.search == "beam"
        return best.score if is_mean else best.score / max(len(best.tokens), 1)

    def _is_invented(self, best: Hypothesis, loops: bool, one: Encoded) -> bool:
        speech, mean_score = one.cuts[0].speech, self._mean_score(best)
        if loops:  # its score is no evidence, since a model is sure of each round after the first
            return speech < SURE_SPEECH
        return self.options.vad and is_invented(self.system.model, one.outputs[0], speech, mean_score)

    def _join(self, heard: Mapping[Cut, Transcript], seconds: float) -> Transcript:
        parts = [cut.place(part) for cut, part in heard.items()]
        return join_transcripts(parts, seconds, self.options.nbest, self._times_words)

    def _transcript(self, hypotheses: list[Hypothesis], one: Encoded) -> Transcript:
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


def _check_finite(value: float) -> None:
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
