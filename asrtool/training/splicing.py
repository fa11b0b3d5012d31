"""New training utterances, spliced from phrases of one speaker's real ones.

On a small corpus a model learns whole sentences by heart. Spliced ones have words in ever new company, so it
must listen. Long utterances can also be cut into short excerpts, for which attention is cheaper and of which
a batch holds more voices. The model that is being trained says where the words are.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.features.augment import SpliceConfig
from asrtool.inference.word_times import time_hypothesis
from asrtool.search.beam import Hypothesis
from asrtool.tensors import Padded
from asrtool.text.scripts import join_words, split_words

SURE = 0.2  # the least confidence of the words on both sides of a cut
SMOOTHING = 7  # frames
MIDDLE_PULL = 2  # a cut at a word's own mark must be this much quieter, in log energy, than one halfway
DONORS = 4  # utterances that are read for one new one
MISSES = 3  # phrases that do not fit, after which a new utterance is full
WHOLE_SHARE = 0.1  # of long utterances are not cut into excerpts, so that the model knows their length too
CUT_JITTER = 0.35  # how far a cut may stray from its even place, as a share of an excerpt

Stretches = list[tuple[str, int]]  # the parts of an utterance: each one's text, and the frame after its last
Join = Callable[[Iterable[str]], str]


class Excerpt(NamedTuple):
    """A training utterance, or some of its words in a row."""

    example: int  # the utterance's index
    start: int  # its first frame in the utterance
    frames: int
    tokens: np.ndarray


def is_time_to_cut(config: SpliceConfig, epochs_done: int) -> bool:
    """After 2, 4, 8, ... epochs, since the model's idea of where the words are changes ever more slowly.

    Excerpts make each later epoch cheaper, so with them the first cut comes after 1.
    """
    return epochs_done.bit_count() == 1 and (epochs_done > 1 or config.excerpt_seconds is not None)


def choose_join(texts: Sequence[str]) -> Join:
    """Chinese and Japanese are joined without spaces, unless these transcripts have them between words."""
    segmented = sum(join_words(text.split()) != " ".join(text.split()) for text in texts)
    return " ".join if 2 * segmented > len(texts) else join_words


def cut_at_words(
    system: System, encoded: Padded, features: Tensor, tokens: Sequence[int], join: Join = join_words
) -> Stretches:
    """Cut features [T, F] at a quiet moment between each two words that the model is sure of."""
    frame_seconds = system.config.features.frame_shift_ms / 1000
    words = time_hypothesis(system, encoded, Hypothesis(tuple(tokens), 0), len(features) * frame_seconds)
    energy = np.pad(features.logsumexp(1).numpy(), SMOOTHING // 2, "edge")
    loudness = np.convolve(energy, np.full(SMOOTHING, 1 / SMOOTHING), "valid")
    text, place = system.tokenizer.decode(tokens), 0
    cuts = [(0, 0)]  # a word's place in the text, and its first frame
    for before, after in pairwise(words):
        place = text.index(after.text, text.index(before.text, place) + len(before.text))
        if join([text[:place].strip(), text[place:]]) != text:
            continue  # joining would add a space here, or lose one
        first = max(round(before.end / frame_seconds), cuts[-1][1] + 1)
        stop = min(round(after.start / frame_seconds) + system.model.stride, len(features))
        if first < stop and min(before.confidence or 0, after.confidence or 0) >= SURE:
            costs = loudness[first:stop] + MIDDLE_PULL * np.linspace(-1, 1, stop - first) ** 2
            cuts.append((place, first + int(costs.argmin())))
    return [
        (text[start:end].strip(), frame)
        for (start, _), (end, frame) in pairwise([*cuts, (len(text), len(features))])
    ]


class Splicer:
    def __init__(
        self,
        config: SpliceConfig,
        system: System,
        speakers: Sequence[str],
        stretches: Sequence[Stretches],
        join: Join = join_words,
    ) -> None:
        self.config, self.system, self.stretches, self.join = config, system, stretches, join
        counts = Counter(word for parts in stretches for text, _ in parts for word in split_words(text))
        # A stretch is drawn by its rarest word, so that rare words are heard more often.
        self.weights = [
            np.array([min(map(counts.__getitem__, split_words(text)), default=1) for text, _ in parts])
            ** -config.rarity
            for parts in stretches
        ]
        # Speakers of one utterance each, as without utt2spk, lend to one another.
        sizes, groups = Counter(speakers), defaultdict(list)
        self.group_of = [speaker if sizes[speaker] > 1 else "" for speaker in speakers]
        for index, group in enumerate(self.group_of):
            groups[group].append(index)
        self.groups = {
            group: (members, np.cumsum([self.weights[index].sum() for index in members]))
            for group, members in groups.items()
        }

    def excerpts(self, whole: Excerpt, random: np.random.Generator) -> list[Excerpt]:
        """An utterance cut between words, at places that differ with each draw. All of it is kept."""
        if not self.config.excerpt_seconds or random.random() < WHOLE_SHARE:
            return [whole]
        seconds = whole.frames * self.system.config.features.frame_shift_ms / 1000
        count = max(int(seconds / self.config.excerpt_seconds + random.random()), 1)
        parts = self.stretches[whole.example]
        edges = np.array([0, *(stop for _, stop in parts)])
        shares = (np.arange(1, count) + random.uniform(-CUT_JITTER, CUT_JITTER, count - 1)) / count
        cuts = np.abs(edges - whole.frames * shares[:, None]).argmin(1)
        found = []
        for first, stop in pairwise(sorted({0, *cuts, len(parts)})):
            frames = int(edges[stop] - edges[first])
            tokens = self._targets([text for text, _ in parts[first:stop]], frames)
            if tokens is None:
                return [whole]
            found.append(Excerpt(whole.example, int(edges[first]), frames, tokens))
        return found

    def splice(
        self, excerpt: Excerpt, read: Callable[[int], Tensor], random: np.random.Generator
    ) -> tuple[Tensor, np.ndarray] | None:
        """Features and tokens to take an excerpt's place, and no longer than it. None leaves the excerpt."""
        if random.random() >= self.config.probability:
            return None
        members, totals = self.groups[self.group_of[excerpt.example]]
        donors = [members[_draw(totals, random)] for _ in range(DONORS)]
        room, misses, read = excerpt.frames, 0, cache(read)
        matrices, texts = [], []
        while misses < MISSES:
            donor = donors[random.integers(DONORS)]
            text, start, stop = self._phrase(donor, random)
            if stop - start > room:
                misses += 1
                continue
            matrices.append(read(donor)[start:stop])
            texts.append(text)
            room -= stop - start
        tokens = self._targets(texts, excerpt.frames - room)
        return None if tokens is None else (torch.cat(matrices), tokens)

    def _targets(self, texts: Sequence[str], frames: int) -> np.ndarray | None:
        """The tokens of these texts in a row, or None if the model cannot learn them from so many frames."""
        text, tokenizer = self.join(filter(None, texts)), self.system.tokenizer
        if tokenizer.decode(tokenizer.encode(text)) != text:
            return None  # as with a space, which tokens for Chinese may lack
        model, tokens = self.system.model, self.system.targets(text)
        fits = model.output_lengths(torch.tensor(frames)) >= model.frames_needed(tokens)
        return np.array(tokens, np.int32) if fits and model.has_positions_for(frames, len(tokens)) else None

    def _phrase(self, donor: int, random: np.random.Generator) -> tuple[str, int, int]:
        """The text of a few stretches in a row, and their frames."""
        parts, length = self.stretches[donor], int(random.integers(self.config.words)) + 1
        first = _draw(self.weights[donor].cumsum(), random) - int(random.integers(length))
        chosen = parts[max(first, 0) : first + length]
        return self.join(text for text, _ in chosen), parts[first - 1][1] if first > 0 else 0, chosen[-1][1]


def _draw(running_totals: np.ndarray, random: np.random.Generator) -> int:
    return int(running_totals.searchsorted(random.random() * running_totals[-1]))
