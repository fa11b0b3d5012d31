"""Frame-synchronous CTC beam search with a language model over words.

A hypothesis is a text, and the token or blank that its paths have in the latest frame. Its acoustic score is
the sum over those paths, in any division of the text into tokens. The hypotheses of all B utterances are the
rows of flat arrays, on the CPU, so that an easy frame costs little.
"""

import math
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch

from asrtool.lm.lexicon import HASH_FACTOR, Lexicon, Prefixes
from asrtool.search.hotwords import START, HotwordScorer
from asrtool.search.lattice import NOTHING, Detours, Lattice, Steps
from asrtool.search.options import DecodeConfig
from asrtool.tensors import Padded

UTTERANCE_BITS = 16  # of a 64-bit sort key
PATHS_A_RESULT = 4  # are tried for an n-best list, since many paths have the same text


class Pruning(NamedTuple):
    """Margins are in log-probability."""

    margin: float  # by which a hypothesis may trail the best
    token_margin: float  # by which a token may trail its frame's best
    slack: float
    recombine: bool = True  # keep only the best of the hypotheses whose futures will score alike

    @classmethod
    def for_beam(cls, beam: int) -> "Pruning":
        return cls(12, 7, 2)


NO_PRUNING = Pruning(math.inf, math.inf, math.inf, recombine=False)


class ScoredTokens(NamedTuple):
    """A transcript, and the weighted parts of its score."""

    tokens: tuple[int, ...]
    acoustic: float
    lm: float
    bonus: float  # for words, tokens and hotwords

    @property
    def score(self) -> float:
        return self.acoustic + self.lm + self.bonus


class _Hypotheses(NamedTuple):
    utterance: np.ndarray
    last: np.ndarray  # the token or blank in the latest frame
    acoustic: np.ndarray
    bonus: np.ndarray  # for tokens and hotwords
    hotword_node: np.ndarray
    step: np.ndarray  # in the lattice
    prefixes: Prefixes

    def take(self, rows: np.ndarray) -> "_Hypotheses":
        return _map_columns(lambda column: column[rows], self)


class WordSearchState(NamedTuple):
    batch: int
    hypotheses: _Hypotheses
    steps: tuple[Steps, ...]
    detours: tuple[Detours, ...]


@dataclass(frozen=True)
class WordSearch:
    """Call `start`, then `feed` with frames as they come, and `finish`. No call changes the state given."""

    lexicon: Lexicon
    config: DecodeConfig
    pruning: Pruning
    hotwords: HotwordScorer | None = None  # on the CPU

    @property
    def _blank(self) -> int:
        return self.lexicon.lm.tokenizer.vocabulary.blank

    def start(self, batch: int) -> WordSearchState:
        empty = _Hypotheses(
            utterance=np.arange(batch),
            last=np.full(batch, self._blank),
            acoustic=np.zeros(batch),
            bonus=np.zeros(batch),
            hotword_node=np.full(batch, START, np.int32),
            step=np.arange(batch),
            prefixes=self.lexicon.start(batch),
        )
        return WordSearchState(batch, empty, (Steps(*np.full((2, batch), NOTHING, np.int32)),), ())

    def feed(self, state: WordSearchState, log_probs: Padded) -> WordSearchState:
        """The state after these frames [B, T, V], of which each utterance may have any number."""
        values, lengths = log_probs.values.cpu().numpy(), log_probs.lengths.numpy()
        live, waiting, steps, detours = state.hypotheses, [], list(state.steps), list(state.detours)
        step_count = sum(len(frame.token) for frame in steps)
        for frame in range(lengths.max()):
            if frame in lengths:
                ended = lengths[live.utterance] == frame
                waiting.append(live.take(ended))
                live = live.take(~ended)
            candidates, written = self._extend(live, values[:, frame])
            kept, losers, winners = self._prune(candidates)
            if self.config.nbest > 1:
                changes = self._parts(candidates.take(losers)) - self._parts(candidates.take(kept[winners]))
                detours.append(
                    Detours(step_count + winners, candidates.step[losers], written[losers], changes)
                )
            steps.append(Steps(candidates.step[kept].astype(np.int32), written[kept].astype(np.int32)))
            live = candidates.take(kept)._replace(step=step_count + np.arange(len(kept)))
            step_count += len(kept)
        every = _map_columns(lambda *columns: np.concatenate(columns), live, *waiting)
        return WordSearchState(state.batch, every, tuple(steps), tuple(detours))

    def finish(self, state: WordSearchState) -> list[list[ScoredTokens]]:
        """Each utterance's `nbest` transcripts, best first, if its audio ends here."""
        ended = state.hypotheses.take(np.arange(len(state.hypotheses.step)))
        ended = ended._replace(prefixes=self.lexicon.finish(ended.prefixes))
        end = self.lexicon.lm.tokenizer.vocabulary.end
        self._read_hotwords(ended, np.arange(len(ended.step)), np.full(len(ended.step), end))
        order = np.argsort(-sum(self._part_columns(ended)), kind="stable")
        best = _sum_alike(ended.acoustic, order, _key(ended.utterance, ended.prefixes.text)[order])
        ended, lattice = ended.take(best), Lattice(state.steps, state.detours)
        return [self._best(lattice, ended.take(ended.utterance == index)) for index in range(state.batch)]

    def _extend(self, live: _Hypotheses, frame: np.ndarray) -> tuple[_Hypotheses, np.ndarray]:
        """Each hypothesis with each likely token of the frame [B, V]; and the token, if it is written."""
        log_probs = frame[:, self.lexicon.tokens]  # [B, R]
        lags = log_probs.max(1, keepdims=True) - log_probs
        owners, readings = np.nonzero(lags <= self.pruning.token_margin)
        counts = np.bincount(owners, minlength=len(frame))
        rows, choices = _ranges((counts.cumsum() - counts)[live.utterance], counts[live.utterance])
        behind = _lags(live.utterance, sum(self._part_columns(live)))
        reach = np.zeros(len(frame))
        np.maximum.at(reach, live.utterance, behind + self.pruning.slack)
        full = np.bincount(live.utterance, minlength=len(frame)) >= self.config.beam
        room = (
            np.where(full, reach.clip(max=self.pruning.margin), self.pruning.margin)[live.utterance] - behind
        )
        hopeful = np.flatnonzero(lags[owners, readings][choices] <= room[rows])
        candidates, readings = live.take(rows[hopeful]), readings[choices[hopeful]]
        tokens = self.lexicon.tokens[readings]
        candidates.acoustic[:] += log_probs[candidates.utterance, readings]

        repeats = tokens == candidates.last
        # A repeated token is not read again, so only one of its readings may count.
        candidates.acoustic[repeats & ~self.lexicon.is_first_reading[readings]] = -np.inf
        writes = ~repeats & (tokens != self._blank)
        rows = np.flatnonzero(writes)
        self.lexicon.read(candidates.prefixes, rows, readings[rows])
        self._read_hotwords(candidates, rows, tokens[rows])
        candidates.bonus[rows] += self.config.penalty
        return candidates._replace(last=tokens), np.where(writes, tokens, NOTHING)

    def _read_hotwords(self, hypotheses: _Hypotheses, rows: np.ndarray, tokens: np.ndarray) -> None:
        if self.hotwords:
            nodes, bonuses = self.hotwords.read(
                *map(torch.from_numpy, (hypotheses.hotword_node[rows], tokens))
            )
            hypotheses.hotword_node[rows] = nodes.numpy()
            hypotheses.bonus[rows] += self.config.hotword_boost * bonuses.numpy()

    def _prune(self, candidates: _Hypotheses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows to keep, those that recombination drops, and which kept one beat each of those."""
        utterance, prefixes = candidates.utterance, candidates.prefixes
        _, lm, bonus = self._part_columns(candidates)
        lags = _lags(utterance, candidates.acoustic + lm + bonus)
        rows = np.flatnonzero(lags < self.pruning.margin)
        rows = rows[np.argsort(lags[rows], kind="stable")]
        shared = utterance[rows], candidates.last[rows], candidates.hotword_node[rows]
        rows = _sum_alike(candidates.acoustic, rows, _key(*shared, prefixes.text[rows]))
        rows = rows[np.lexsort((-(candidates.acoustic + lm + bonus)[rows], utterance[rows]))]

        best = places = np.arange(len(rows))
        if self.pruning.recombine:
            future = utterance, candidates.last, candidates.hotword_node, prefixes.context, prefixes.node
            best = _first_alike(_key(*(column[rows] for column in future)))
        leads = best == places
        leaders = np.flatnonzero(leads)
        owners = utterance[rows[leaders]]
        leads[leaders[np.arange(len(leaders)) - np.searchsorted(owners, owners) >= self.config.beam]] = False
        losers = np.flatnonzero(leads[best] & ~leads)
        losers = losers[np.argsort(best[losers], kind="stable")]
        return rows[leads], rows[losers], (leads.cumsum() - 1)[best[losers]]

    def _part_columns(self, hypotheses: _Hypotheses) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The parts of the score, as in `ScoredTokens`."""
        lm = self.config.lm_weight * self.lexicon.estimate(hypotheses.prefixes)
        return hypotheses.acoustic, lm, hypotheses.bonus + self.config.word_bonus * hypotheses.prefixes.words

    def _parts(self, hypotheses: _Hypotheses) -> np.ndarray:
        return np.stack(self._part_columns(hypotheses), 1)

    def _best(self, lattice: Lattice, ended: _Hypotheses) -> list[ScoredTokens]:
        found: dict[str, ScoredTokens] = {}
        paths = lattice.paths(ended.step, self._parts(ended))
        for tokens, parts in islice(paths, PATHS_A_RESULT * self.config.nbest):
            found.setdefault(self.lexicon.lm.tokenizer.decode(tokens), ScoredTokens(tokens, *parts.tolist()))
            if len(found) == self.config.nbest:
                break
        return list(found.values())


def _map_columns(function: Any, *tables: Any) -> Any:
    """Apply `function` to the matching arrays of nested named tuples."""
    if isinstance(tables[0], np.ndarray):
        return function(*tables)
    return tables[0]._make(_map_columns(function, *columns) for columns in zip(*tables, strict=True))


def _ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers in some ranges, end to end: which range each is in, and the number."""
    ranges = np.repeat(np.arange(len(counts)), counts)
    return ranges, np.arange(len(ranges)) + (firsts + counts - counts.cumsum())[ranges]


def _lags(utterance: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """How far each score is below its utterance's best."""
    best = np.full(utterance.max(initial=0) + 1, -np.inf)
    np.maximum.at(best, utterance, scores)
    return best[utterance] - scores


def _key(utterance: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    """A hash of each row. The utterance has bits of its own, so that no result depends on the batch."""
    key = np.zeros(len(utterance), np.uint64)
    for column in columns:
        key = (key ^ (key >> np.uint64(32)) ^ column.astype(np.uint64)) * np.uint64(HASH_FACTOR)
    return key >> np.uint64(UTTERANCE_BITS) | utterance.astype(np.uint64) << np.uint64(64 - UTTERANCE_BITS)


def _first_alike(keys: np.ndarray) -> np.ndarray:
    """For each key, the first place that has it."""
    order = np.argsort(keys)
    ordered = keys[order]
    starts = np.ones(len(keys), bool)
    starts[1:] = ordered[1:] != ordered[:-1]
    first = np.empty_like(order)
    first[order] = np.minimum.reduceat(order, np.flatnonzero(starts))[starts.cumsum() - 1]
    return first


def _sum_alike(log_probs: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The first of the rows with each key, which gets the probabilities of the others too, in place."""
    first, own = _first_alike(keys), log_probs[rows]
    kept = first == np.arange(len(rows))
    log_probs[rows[kept]] += np.log(np.bincount(first, np.exp(own - own[first]), len(rows))[kept])
    return rows[kept]
