"""A streaming model from features to encoder frames, a chunk at a time and for many utterances at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from asrtool.features.normalize import Normalizer
from asrtool.models.encoder import Encoder
from asrtool.tensors import Padded, join_states, map_tensors, pad


class LiveState(NamedTuple):
    """Of one utterance."""

    sums: Tensor  # the normaliser's
    features: Tensor  # [T, F], normalised: the next chunk's, after those that the front end looks back at
    done: int  # of the front end's frames for these features
    encoder: Any


@dataclass(frozen=True)
class LiveEncoder:
    """Call `start`, and then `add` and `step` in turn. No call changes the state that it is given.

    The front end needs no cache. It reads a few frames of the last chunk again, as many as its `context`.
    """

    normalizer: Normalizer
    front_end: Encoder
    encoder: Encoder
    chunk: int  # output frames

    def start(self) -> LiveState:
        features = self.normalizer.mean.new_zeros(0, len(self.normalizer.mean))
        return LiveState(self.normalizer.start(), features, 0, self.encoder.start())

    def missing(self, state: LiveState) -> int:
        """How many more feature frames the next chunk needs, unless it is the last."""
        return self._window(state) - len(state.features)

    def has_frames(self, state: LiveState) -> bool:
        """Whether another step would give any, if the utterance ended here."""
        return int(self.front_end.output_lengths(torch.tensor([len(state.features)]))) > state.done

    def add(self, state: LiveState, features: Tensor) -> LiveState:
        """features [T, F]"""
        if not len(features):
            return state
        normalised, sums = self.normalizer.step(features.to(state.features.device), state.sums)
        return state._replace(sums=sums, features=torch.cat([state.features, normalised]))

    def step(self, states: Sequence[LiveState]) -> tuple[Padded, list[LiveState]]:
        """The next chunk [B, chunk, D] of utterances that miss nothing, or have ended with frames left."""
        dtype = next(self.encoder.parameters()).dtype
        windows = pad([state.features[: self._window(state)].to(dtype) for state in states])
        rows = zip(*self.front_end(windows), states, strict=True)
        frames = [values[state.done : length][: self._inputs] for values, length, state in rows]
        values, lengths = pad(frames)
        chunk = Padded(values[:, : self._inputs], lengths)  # a cache must not take in `pad`'s rounding
        encoded, after = self.encoder.step(chunk, join_states([state.encoder for state in states]))
        return encoded, [self._moved_on(state, after, row) for row, state in enumerate(states)]

    def encode(self, utterances: Sequence[Tensor]) -> Padded:
        """Whole utterances [T, F] -> [B, T', D]. Each must be long enough to give a frame."""
        states = {row: self.add(self.start(), features) for row, features in enumerate(utterances)}
        chunks: list[list[Tensor]] = [[] for _ in utterances]
        while states:
            encoded, after = self.step(list(states.values()))
            for row, values, length in zip(states, *encoded, strict=True):
                chunks[row].append(values[:length])
            states = {row: state for row, state in zip(states, after, strict=True) if self.has_frames(state)}
        return pad(list(map(torch.cat, chunks)))

    @property
    def _inputs(self) -> int:
        """The front end's frames in a chunk."""
        return self.chunk * self.encoder.stride

    def _window(self, state: LiveState) -> int:
        front = self.front_end
        assert front.context is not None
        ahead = front.context if front.lookahead is None else front.lookahead
        return (state.done + self._inputs - 1) * front.stride + ahead + 1

    def _moved_on(self, state: LiveState, batch: Any, row: int) -> LiveState:
        stride, done = self.front_end.stride, state.done + self._inputs
        kept = min(done, -(-(self.front_end.context or 0) // stride))
        # A copy, so that a stream that falls silent does not hold on to the whole batch.
        own = map_tensors(lambda x: x[row : row + 1].clone() if len(x) > 1 else x, batch)
        return LiveState(state.sums, state.features[(done - kept) * stride :], kept, own)
