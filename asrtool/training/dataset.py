"""The utterances that a model can learn from, as batches of tensors."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from asrtool.checkpoints.model_dir import System
from asrtool.data.audio import check_one_signal
from asrtool.data.datadir import Utterance
from asrtool.data.digests import audio_digests, feature_digests
from asrtool.data.parallel import map_utterances
from asrtool.data.tables import write_table
from asrtool.errors import UserError, name_some
from asrtool.features.augment import NoiseMixer, SpecAugmentConfig, spec_augment
from asrtool.features.source import FeatureSource
from asrtool.outputs import OutputFolder
from asrtool.tensors import Padded, pad, round_up
from asrtool.training.packing import Clip
from asrtool.training.splicing import Excerpt, Splicer

log = logging.getLogger(__name__)

# Lengths are padded to multiples of these, so that few shapes occur.
FRAME_STEP, TOKEN_STEP = 16, 2
STATISTICS_SAMPLE = 2000  # utterances


class Example(NamedTuple):
    utterance: Utterance
    frames: int
    tokens: np.ndarray


class SpeechBatch(NamedTuple):
    features: Padded  # [B, T, F]
    targets: Padded  # [B, U]
    specaugment: SpecAugmentConfig | None = None

    def count_tokens(self) -> int:
        """The tokens, with an end for each transcript."""
        return int((self.targets.lengths + 1).sum())

    def losses(self, model: nn.Module, device: torch.device) -> dict[str, Tensor]:
        augment = partial(spec_augment, config=self.specaugment) if self.specaugment else None
        return model(self.features.to(device), self.targets.to(device), augment)


@dataclass(frozen=True)
class Dataset:
    examples: list[Example]
    dropped: dict[str, str]  # id -> reason
    source: FeatureSource
    noise: NoiseMixer | None = None
    specaugment: SpecAugmentConfig | None = None
    pin_memory: bool = False
    splicer: Splicer | None = None
    excerpt_seed: Sequence[int] = ()
    pack: Callable[[Sequence[Clip]], list[Clip]] | None = None

    @cached_property
    def excerpts(self) -> list[Excerpt]:
        """What a batch's indices point to: the examples, unless the splicer cuts them shorter."""
        wholes = [Excerpt(index, 0, x.frames, x.tokens) for index, x in enumerate(self.examples)]
        if not self.splicer:
            return wholes
        random = np.random.default_rng(self.excerpt_seed)
        return [excerpt for whole in wholes for excerpt in self.splicer.excerpts(whole, random)]

    def name(self, index: int) -> str:
        return self.examples[self.excerpts[index].example].utterance.id

    def seconds(self) -> list[float]:
        return [excerpt.frames * self.source.frame_seconds for excerpt in self.excerpts]

    def padded_seconds(self) -> list[float]:
        return [round_up(excerpt.frames, FRAME_STEP) * self.source.frame_seconds for excerpt in self.excerpts]

    def largest(self, batches: Sequence[list[int]]) -> list[list[int]]:
        """The batches that need most memory: for frames, for self-attention, and for frames by tokens."""
        shapes = []
        for indices in batches:
            frames = max(self.excerpts[index].frames for index in indices)
            tokens = max(len(self.excerpts[index].tokens) + 1 for index in indices)
            shapes.append([len(indices) * frames * factor for factor in (1, frames, tokens)])
        return [batches[index] for index in np.unique(np.argmax(shapes, axis=0))]

    def load(self, indices: Sequence[int], seed: Sequence[int] = ()) -> SpeechBatch:
        """A pure function of its arguments, so any thread may call it."""
        excerpts = [self.excerpts[index] for index in indices]
        random = np.random.default_rng([*seed, *indices])
        mix = partial(self.noise.mix, random=random) if self.noise else None

        def read(index: int) -> Tensor:
            return self.source.read(self.examples[index].utterance, mix)

        rows: list[Clip] = [
            (self.splicer and self.splicer.splice(excerpt, read, random))
            or (read(excerpt.example)[excerpt.start : excerpt.start + excerpt.frames], excerpt.tokens)
            for excerpt in excerpts
        ]
        if self.pack:
            rows = self.pack(rows)
        # To the real utterances' length, so that splicing brings no new shapes.
        longest = max(excerpt.frames for excerpt in excerpts)
        features = pad([matrix for matrix, _ in rows], FRAME_STEP, longest)
        if self.pin_memory:
            features = features._replace(values=features.values.pin_memory())
        targets = pad([torch.tensor(tokens, dtype=torch.long) for _, tokens in rows], TOKEN_STEP)
        return SpeechBatch(features, targets, self.specaugment)

    def sample_features(self) -> Iterator[Tensor]:
        """Enough utterances for normalisation statistics, drawn from the whole set."""
        chosen = np.random.default_rng(0).permutation(len(self.examples))[:STATISTICS_SAMPLE]
        return (self.source.read(self.examples[index].utterance) for index in chosen)

    @cached_property
    def digests(self) -> dict[str, list[str | None]]:
        """Of each example's audio, and of the stored features of those at their own speed."""
        utterances = [example.utterance for example in self.examples]
        originals = [utterance for utterance in utterances if utterance.speed == 1]
        return {"audio": audio_digests(utterances), "feature": feature_digests(originals)}

    def fingerprints(self, name: str) -> dict[str, str | None]:
        """One of the ids, lengths and text; and one each of the audio and the features, if all are there."""
        lines = (f"{x.utterance.id} {x.frames} {x.utterance.text}" for x in self.examples)
        of_sound = {
            f"{name} {kind}": digest_lines(column) if column and all(column) else None
            for kind, column in self.digests.items()
        }
        return {name: digest_lines(lines), **of_sound}


def digest_lines(lines: Iterable[str | None]) -> str:
    return hashlib.sha256("".join(f"{line}\n" for line in lines).encode()).hexdigest()


def select_examples(
    utterances: Sequence[Utterance],
    source: FeatureSource,
    system: System,
    max_seconds: float,
    restyle: Callable[[str], str] = str,
) -> tuple[list[Example], dict[str, str]]:
    """The usable utterances, and the reason why each of the others is not."""

    def count_frames(utterance: Utterance) -> int:
        check_one_signal(utterance, source.options)
        return source.count_frames(utterance)

    counted = list(map_utterances(count_frames, utterances, source.options.skip_bad))
    lengths = system.model.output_lengths(torch.tensor([frames for _, frames in counted], dtype=torch.long))
    examples, dropped = [], dict.fromkeys((utterance.id for utterance in utterances), "unreadable")
    for (utterance, frames), length in zip(counted, lengths.tolist(), strict=True):
        tokens = system.targets(restyle(utterance.text or ""))
        if frames * source.frame_seconds > max_seconds:
            dropped[utterance.id] = f"longer than train.max_seconds ({max_seconds:g})"
        elif not system.model.has_positions_for(frames, len(tokens)):
            dropped[utterance.id] = "more frames or tokens than the model has positions for"
        elif length == 0:
            dropped[utterance.id] = "too short to give one encoder frame"
        elif length < system.model.frames_needed(tokens):
            dropped[utterance.id] = (
                "more tokens than CTC can fit in its frames (subsample less, or use subwords)"
            )
        else:
            del dropped[utterance.id]
            examples.append(Example(utterance, frames, np.array(tokens, dtype=np.int32)))
    return examples, dropped


def report_dropped(dataset: Dataset, name: str, out: OutputFolder) -> None:
    path = out.path / f"dropped_{name}.txt"
    with out.staging(remove=out.owned([path.name])) as scratch:
        if dataset.dropped:
            write_table(scratch / path.name, dataset.dropped)
    by_reason = defaultdict(list)
    for key, reason in dataset.dropped.items():
        by_reason[reason].append(key)
    for reason, keys in by_reason.items():
        log.warning("%s: dropped %d, %s: %s; see %s", name, len(keys), reason, name_some(keys), path)
    if not dataset.examples:
        raise UserError(f"no {name} utterance is usable; {path} gives the reasons")
