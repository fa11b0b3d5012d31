"""The word search over a transducer's frames.

A frame takes several rounds. In each, the hypotheses that are at the frame write a label or take a blank, and
the others wait. A hypothesis's `last` is a hash of its tokens, times CLOCK, plus the frames that it waits.
"""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
import torch
from torch import Tensor

from asrtool.lm.lexicon import HASH_FACTOR
from asrtool.search.lattice import NOTHING
from asrtool.search.rows import map_columns
from asrtool.search.transducer import Transducer
from asrtool.search.words import Hypotheses, WordSearch, WordSearchState
from asrtool.tensors import Padded

CLOCK = 2**12  # above any duration


@dataclass(frozen=True)
class TransducerWordSearch(WordSearch):
    head: Transducer = field(kw_only=True)
    device: torch.device = field(kw_only=True)  # the head's
    most_labels: int = 10  # in one frame

    def start(self, batch: int) -> WordSearchState:
        state = super().start(batch)
        state.hypotheses.last[:] = 0
        first = torch.full((batch, 1), self.head.vocabulary.start, device=self.device)
        return state._replace(predictions=self.head.predict(first, None))

    def feed(self, state: WordSearchState, encoded: Padded) -> WordSearchState:
        """The state after these encoder frames [B, T, D], of which each utterance may have any number."""
        frames, lengths = self.head.project(encoded), encoded.lengths.numpy()
        for frame in range(lengths.max()):
            for labels in count():
                live = state.hypotheses
                here = np.flatnonzero((frame < lengths[live.utterance]) & (live.last % CLOCK == 0))
                if not len(here):
                    break
                state = self._round(state, here, frames[:, frame], may_write=labels < self.most_labels)
            live = state.hypotheses
            state = state._replace(
                hypotheses=live._replace(last=live.last - (frame < lengths[live.utterance]))
            )
        return state

    def _round(
        self, state: WordSearchState, here: np.ndarray, frame: Tensor, may_write: bool
    ) -> WordSearchState:
        """`here` are the rows that are at this frame [B, J]."""
        live, (predictions, _) = state.hypotheses, state.predictions
        rows, readings, log_probs, waits = self._moves(
            frame[live.utterance[here]], predictions[here, 0], may_write
        )
        moved, tokens = live.take(here[rows]), self.lexicon.tokens[readings]
        moved.acoustic[:] += log_probs
        writes = tokens != self._blank
        self._write(moved, readings, writes, unread=np.zeros_like(writes))
        moved.last[:] = np.where(writes, _with_token(moved.last, tokens), moved.last) + waits

        others = np.setdiff1d(np.arange(len(live.last)), here, assume_unique=True)
        candidates: Hypotheses = map_columns(
            lambda *columns: np.concatenate(columns), moved, live.take(others)
        )
        written = np.concatenate([np.where(writes, tokens, NOTHING), np.full(len(others), NOTHING)])
        state, kept = self._keep_best(state, candidates, written)
        parents = np.concatenate([here[rows], others])[kept]
        return state._replace(predictions=self._predict(state.predictions, parents, written[kept]))

    def _moves(self, frames: Tensor, predictions: Tensor, may_write: bool) -> list[np.ndarray]:
        """For pairs [N, J] each, the likely moves: a row, a reading, a log-probability and frames to wait."""
        log_probs = self.head.joint(frames, predictions).cpu().numpy()
        if not may_write:
            log_probs = np.where(np.arange(log_probs.shape[1]) == self._blank, log_probs, -np.inf)
        rows, readings = self._likely_readings(log_probs)
        tokens = self.lexicon.tokens[readings]
        moves = [rows, readings, log_probs[rows, tokens], np.zeros_like(rows)]
        if self.head.durations:
            logits = self.head.duration_logits(frames, predictions).log_softmax(1, dtype=torch.float32)
            likeliest = logits.topk(min(self.pruning.tokens, logits.size(1)))
            chances, choices = (part.cpu().numpy()[rows].ravel() for part in likeliest)
            moves = [column.repeat(likeliest.indices.size(1)) for column in moves]
            moves[2:] = moves[2] + chances, np.array(self.head.durations)[choices]
        moves[3] = np.maximum(moves[3], self.lexicon.tokens[moves[1]] == self._blank)
        return moves

    def _predict(
        self, before: tuple[Tensor, ...], parents: np.ndarray, written: np.ndarray
    ) -> tuple[Tensor, ...]:
        """Each kept row's prediction [N, 1, J] and predictor state. Only new labels need the predictor."""
        predictions, states = (part[parents] for part in before)
        if len(rows := np.flatnonzero(written != NOTHING)):
            tokens = torch.from_numpy(written[rows, None]).to(states.device)
            predictions[rows], states[rows] = self.head.predict(tokens, states[rows])
        return predictions, states


def _with_token(hashes: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """A multiple of CLOCK stays one, modulo 2**64."""
    return ((hashes + (tokens + 1) * CLOCK).view(np.uint64) * np.uint64(HASH_FACTOR)).view(np.int64)
