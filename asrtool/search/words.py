"""Frame-synchronous CTC beam search with a language model over words or without one.

A hypothesis is a text, and the token or blank that its paths have in the latest frame. Its acoustic score is
the sum over those paths, in any division of the text into tokens. The hypotheses of all B utterances are the
rows of flat arrays, on the CPU, so that an easy frame costs little.
"""

import math
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from asrtool.lm.lexicon import Lexicon, Prefixes
from asrtool.search.hotwords import START, HotwordScorer
from asrtool.search.lattice import NOTHING, Detours, Lattice, Steps
from asrtool.search.open_vocabulary import OpenVocabulary
from asrtool.search.options import DecodeConfig
from asrtool.search.rows import (
    first_alike,
    greatest_of,
    hash_rows,
    join_ranges,
    lags_of,
    map_columns,
    ranks_of,
)
from asrtool.tensors import Padded

USUAL_LM_WEIGHT = 0.7
PATHS_A_RESULT = 4  # are tried for an n-best list, since many paths have the same text

Pairs = tuple[np.ndarray, np.ndarray]  # rows, and a reading for each


class Pruning(NamedTuple):
    """What bounds the search beside its beam. Margins are in log-probability."""

    margin: float  # by which a hypothesis may trail the best
    token_margin: float  # by which a token may trail its frame's best
    tokens: int  # the most that are tried in a frame
    recombine: bool  # keep only the best of the hypotheses whose futures will score alike

    @classmethod
    def of(cls, config: DecodeConfig) -> Self:
        """A wider beam gains nothing unless these widen too. A heavier language model overturns more."""
        width, scale = max(math.log(config.beam), 4), max(config.lm_weight, USUAL_LM_WEIGHT) / USUAL_LM_WEIGHT
        return cls(2.5 * width * scale, 1.5 * width * scale, round(3.5 * width), recombine=True)


class ScoredTokens(NamedTuple):
    """A transcript, and the weighted parts of its score."""

    tokens: tuple[int, ...]
    acoustic: float
    lm: float
    bonus: float  # for words, tokens and hotwords

    @property
    def score(self) -> float:
        return self.acoustic + self.lm + self.bonus


class Hypotheses(NamedTuple):
    utterance: np.ndarray
    last: np.ndarray  # the token or blank in the latest frame
    acoustic: np.ndarray
    bonus: np.ndarray  # for tokens and hotwords
    hotword_node: np.ndarray
    step: np.ndarray  # in the lattice
    prefixes: Prefixes

    def take(self, rows: np.ndarray) -> "Hypotheses":
        return map_columns(lambda column: column[rows], self)


class WordSearchState(NamedTuple):
    batch: int
    hypotheses: Hypotheses
    steps: tuple[Steps, ...]
    detours: tuple[Detours, ...]
    step_count: int
    predictions: tuple[Tensor, ...] = ()  # a transducer's, with a row for each hypothesis


@dataclass(frozen=True)
class WordSearch:
    """Call `start`, then `feed` with frames as they come, and `finish`. No call changes the state given."""

    lexicon: Lexicon | OpenVocabulary
    config: DecodeConfig
    pruning: Pruning
    hotwords: HotwordScorer | None = None  # on the CPU

    @property
    def _blank(self) -> int:
        return self.lexicon.tokenizer.vocabulary.blank

    def start(self, batch: int) -> WordSearchState:
        empty = Hypotheses(
            utterance=np.arange(batch),
            last=np.full(batch, self._blank),
            acoustic=np.zeros(batch),
            bonus=np.zeros(batch),
            hotword_node=np.full(batch, START, np.int32),
            step=np.arange(batch),
            prefixes=self.lexicon.start(batch),
        )
        return WordSearchState(batch, empty, (Steps(*np.full((2, batch), NOTHING, np.int32)),), (), batch)

    def feed(self, state: WordSearchState, log_probs: Padded) -> WordSearchState:
        """The state after these frames [B, T, V], of which each utterance may have any number."""
        values, lengths = log_probs.values.cpu().numpy(), log_probs.lengths.numpy()
        live, waiting = state.hypotheses, []
        for frame in range(lengths.max()):
            if frame in lengths:  # some utterances have no more frames
                ended = lengths[live.utterance] == frame
                waiting.append(live.take(ended))
                live = live.take(~ended)
            owners, readings = likely = self._likely_readings(values[:, frame])
            is_sure = np.array_equal(owners, np.arange(len(values)))
            if is_sure and (self.lexicon.tokens[readings[live.utterance]] == live.last).all():
                # Most frames only go on with a blank or a token, which changes no text and no ranking.
                live = live._replace(acoustic=live.acoustic + values[live.utterance, frame, live.last])
                continue
            state, _ = self._keep_best(state, *self._extend(live, values[:, frame], likely))
            live = state.hypotheses
        return state._replace(
            hypotheses=map_columns(lambda *columns: np.concatenate(columns), live, *waiting)
        )

    def so_far(self, state: WordSearchState) -> tuple[int, ...]:
        """The best tokens of a batch of one, whose audio goes on."""
        best = state.hypotheses.step[self._scores(state.hypotheses).argmax()]
        return Lattice(state.steps, ()).tokens(best)

    def finish(self, state: WordSearchState) -> list[list[ScoredTokens]]:
        """Each utterance's `nbest` transcripts, best first, if its audio ends here."""
        ended = map_columns(np.copy, state.hypotheses)
        ended = ended._replace(prefixes=self.lexicon.finish(ended.prefixes))
        end = self.lexicon.tokenizer.vocabulary.end
        self._read_hotwords(ended, np.arange(len(ended.step)), np.full(len(ended.step), end))
        ended = ended.take(self._merge(ended, ended.utterance, ended.prefixes.text))
        lattice = Lattice(state.steps, state.detours)
        return [self._best(lattice, ended.take(ended.utterance == index)) for index in range(state.batch)]

    def _extend(self, live: Hypotheses, frame: np.ndarray, likely: Pairs) -> tuple[Hypotheses, np.ndarray]:
        """Each hypothesis with each likely token of the frame [B, V], and the token where it is written."""
        rows, readings = self._worth_trying(live, frame, likely)
        candidates = live.take(rows)
        tokens = self.lexicon.tokens[readings]
        candidates.acoustic[:] += frame[candidates.utterance, tokens]

        repeats = tokens == candidates.last
        writes = ~repeats & (tokens != self._blank)
        self._write(candidates, readings, writes, unread=repeats)
        return candidates._replace(last=tokens), np.where(writes, tokens, NOTHING)

    def _write(
        self, candidates: Hypotheses, readings: np.ndarray, writes: np.ndarray, unread: np.ndarray
    ) -> None:
        """Add its reading to the text of each row that `writes`, in place."""
        # No path may count twice.
        candidates.acoustic[self.lexicon.is_redundant(candidates.prefixes, readings, unread)] = -np.inf
        rows = np.flatnonzero(writes)
        tokens = self.lexicon.tokens[readings[rows]]
        self.lexicon.read(candidates.prefixes, rows, readings[rows])
        self._read_hotwords(candidates, rows, tokens)
        # The model has learnt which tokens are common, and the language model would count that again.
        prior = self.config.lm_weight * self.config.prior_share * self.lexicon.token_log_priors[tokens]
        candidates.bonus[rows] += self.config.penalty - prior

    def _likely_readings(self, frames: np.ndarray) -> Pairs:
        """For log-probabilities [N, V], pairs of a row and a reading of one of its best tokens."""
        log_probs = frames[:, self.lexicon.distinct_tokens]
        count = min(self.pruning.tokens, log_probs.shape[1])
        best = log_probs.max(1, keepdims=True)
        floor = np.maximum(np.partition(log_probs, -count)[:, -count, None], best - self.pruning.token_margin)
        rows, readings = np.nonzero((frames >= floor)[:, self.lexicon.tokens])
        return rows, readings

    def _worth_trying(self, live: Hypotheses, frame: np.ndarray, likely: Pairs) -> Pairs:
        """Pairs of a row and a reading that could stay in the beam."""
        pruning, utterance, (owners, readings) = self.pruning, live.utterance, likely
        lags = lags_of(owners, frame[owners, self.lexicon.tokens[readings]])
        counts = np.bincount(owners, minlength=len(frame))
        rows, choices = join_ranges((counts.cumsum() - counts)[utterance], counts[utterance])

        # A full beam has room only for what trails the best by no more than its worst does.
        behind = lags_of(utterance, self._scores(live))
        full = np.bincount(utterance)[utterance] >= self.config.beam
        room = np.where(full, greatest_of(utterance, behind), pruning.margin) - behind
        hopeful = np.flatnonzero(lags[choices] <= room[rows])
        return rows[hopeful], readings[choices[hopeful]]

    def _read_hotwords(self, hypotheses: Hypotheses, rows: np.ndarray, tokens: np.ndarray) -> None:
        if self.hotwords:
            before = torch.from_numpy(hypotheses.hotword_node[rows])
            nodes, bonuses = self.hotwords.read(before, torch.from_numpy(tokens))
            hypotheses.hotword_node[rows] = nodes.numpy()
            hypotheses.bonus[rows] += self.config.hotword_boost * bonuses.numpy()

    def _keep_best(
        self, state: WordSearchState, candidates: Hypotheses, written: np.ndarray
    ) -> tuple[WordSearchState, np.ndarray]:
        """The state that goes on with the best candidates, and their rows."""
        kept, losers, winners = self._prune(candidates)
        first, detours = state.step_count, state.detours
        if self.config.nbest > 1:
            parts = np.stack(self._parts(candidates), 1)
            changes = parts[losers] - parts[kept[winners]]
            detours += (Detours(first + winners, candidates.step[losers], written[losers], changes),)
        steps = (*state.steps, Steps(candidates.step[kept].astype(np.int32), written[kept].astype(np.int32)))
        live = candidates.take(kept)._replace(step=first + np.arange(len(kept)))
        return WordSearchState(state.batch, live, steps, detours, first + len(kept), state.predictions), kept

    def _prune(self, candidates: Hypotheses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows to keep, those that recombination drops, and which kept one beat each of those."""
        utterance, prefixes = candidates.utterance, candidates.prefixes
        moment = utterance, candidates.last, candidates.hotword_node
        rows = self._merge(candidates, *moment, prefixes.text)
        winners = places = np.arange(len(rows))
        if self.pruning.recombine:
            future = *moment, prefixes.context, prefixes.node
            winners = first_alike(hash_rows(*(column[rows] for column in future)))
        kept = winners == places
        kept[kept] = ranks_of(utterance[rows[kept]]) < self.config.beam
        losers = np.flatnonzero(kept[winners] & ~kept)
        losers = losers[np.argsort(winners[losers], kind="stable")]
        return rows[kept], rows[losers], (kept.cumsum() - 1)[winners[losers]]

    def _merge(self, hypotheses: Hypotheses, *columns: np.ndarray) -> np.ndarray:
        """The best row of those alike in these columns, which gets the others' probability too, in place.

        They come by utterance and then best first, without those beyond the margin.
        """
        lags = lags_of(hypotheses.utterance, self._scores(hypotheses))
        rows = np.flatnonzero(lags < self.pruning.margin)
        rows = rows[np.argsort(lags[rows], kind="stable")]
        first, lags = first_alike(hash_rows(*(column[rows] for column in columns))), lags[rows]
        kept = first == np.arange(len(rows))
        rows, gains = rows[kept], np.log(np.bincount(first, np.exp(lags[first] - lags), len(rows))[kept])
        hypotheses.acoustic[rows] += gains
        return rows[np.lexsort((lags[kept] - gains, hypotheses.utterance[rows]))]

    def _scores(self, hypotheses: Hypotheses) -> np.ndarray:
        acoustic, lm, bonus = self._parts(hypotheses)
        return acoustic + lm + bonus

    def _parts(self, hypotheses: Hypotheses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parts of the score, as in `ScoredTokens`."""
        lm = self.config.lm_weight * self.lexicon.estimate(hypotheses.prefixes)
        return hypotheses.acoustic, lm, hypotheses.bonus + self.config.word_bonus * hypotheses.prefixes.words

    def _best(self, lattice: Lattice, ended: Hypotheses) -> list[ScoredTokens]:
        found: dict[str, ScoredTokens] = {}
        paths = lattice.paths(ended.step, np.stack(self._parts(ended), 1))
        for tokens, parts in islice(paths, PATHS_A_RESULT * self.config.nbest):
            found.setdefault(self.lexicon.tokenizer.decode(tokens), ScoredTokens(tokens, *parts.tolist()))
            if len(found) == self.config.nbest:
                break
        return list(found.values())
