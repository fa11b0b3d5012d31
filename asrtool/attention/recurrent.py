"""The fourteen attentions of recurrent decoders: each is a score, a history, heads and a reweighting.

A is the attention's width. The K hypotheses of an utterance share its keys; in training K is 1.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, get_args

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from asrtool.attention.history import Coverage, History, Location, RecurrentLocation, State, Term
from asrtool.config import Config, PluginConfig, parse_section
from asrtool.tensors import Padded

FORWARD_FLOOR = 1e-6


class UniformConfig(Config):
    kind: Literal["noatt"] = "noatt"

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        return RecurrentAttention(Score())


class _Scored(Config):
    dim: PositiveInt = 320
    gamma: PositiveFloat | None = None  # sharpens the softmax; each kind has its own default


class _Filtered(_Scored):
    channels: PositiveInt = 10
    half_width: NonNegativeInt = 100


class ContentConfig(_Scored):
    kind: Literal["dot", "add", "coverage"] = "add"

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        sizes = frame_dim, query_dim, self.dim
        score = DotScore(*sizes, key_bias=True) if self.kind == "dot" else AdditiveScore(*sizes)
        history = Coverage(self.dim) if self.kind == "coverage" else None
        return RecurrentAttention(score, history, gamma=self.gamma or 2)


class LocationConfig(_Filtered):
    kind: Literal["location", "location_recurrent", "coverage_location"] = "location"

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        score = AdditiveScore(frame_dim, query_dim, self.dim)
        history = (
            RecurrentLocation(self.dim, self.channels, self.half_width)
            if self.kind == "location_recurrent"
            else Location(self.dim, self.channels, [self.half_width], cumulative=self.kind != "location")
        )
        return RecurrentAttention(score, history, gamma=self.gamma or 2)


class Location2dConfig(_Filtered):
    kind: Literal["location2d"] = "location2d"
    window: PositiveInt = 5

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        score = AdditiveScore(frame_dim, query_dim, self.dim)
        history = Location(self.dim, self.channels, [self.half_width], self.window)
        return RecurrentAttention(score, history, gamma=self.gamma or 2)


class ForwardConfig(_Filtered):
    kind: Literal["forward", "forward_ta"] = "forward"
    max_shift: PositiveInt = 32  # frames a token; at 40 ms a frame, enough for a word and a pause

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        score = AdditiveScore(frame_dim, query_dim, self.dim)
        history = Location(self.dim, self.channels, [self.half_width])
        reweighting = (
            Forward(self.max_shift)
            if self.kind == "forward"
            else ForwardWithAgent(self.max_shift, frame_dim + embedding_dim + query_dim)
        )
        return RecurrentAttention(score, history, reweighting, gamma=self.gamma or 1)


class MultiHeadConfig(_Scored):
    kind: Literal["multi_head_dot", "multi_head_add"] = "multi_head_add"
    heads: PositiveInt = 4

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        cls = DotScore if self.kind == "multi_head_dot" else AdditiveScore
        score = cls(frame_dim, query_dim, self.dim, self.heads)
        return ProjectedAttention(score, None, self.gamma or self.dim**-0.5)


class MultiHeadLocationConfig(_Filtered):
    kind: Literal["multi_head_loc", "multi_head_multi_res_loc"] = "multi_head_loc"
    heads: PositiveInt = 4

    def build(self, frame_dim: int, query_dim: int, embedding_dim: int) -> "Attention":
        half_widths, gamma = [self.half_width] * self.heads, 2.0
        if self.kind == "multi_head_multi_res_loc":
            half_widths = [self.half_width * head // self.heads for head in range(1, self.heads + 1)]
            gamma = self.dim**-0.5
        score = AdditiveScore(frame_dim, query_dim, self.dim, self.heads)
        return ProjectedAttention(score, Location(self.dim, self.channels, half_widths), self.gamma or gamma)


AttentionConfig = (
    LocationConfig
    | UniformConfig
    | ContentConfig
    | Location2dConfig
    | ForwardConfig
    | MultiHeadConfig
    | MultiHeadLocationConfig
)
ATTENTION_KINDS: dict[str, type[Config]] = {
    kind: cls for cls in get_args(AttentionConfig) for kind in get_args(cls.model_fields["kind"].annotation)
}


def build_attention(
    kind: str, frame_dim: int, query_dim: int, embedding_dim: int, **settings: Any
) -> "Attention":
    """One of `ATTENTION_KINDS`, with the settings that a config would give it."""
    config: Any = parse_section(
        AttentionConfig | PluginConfig, {"kind": kind, **settings}, "build_attention", trust_code=True
    )
    return config.build(frame_dim, query_dim, embedding_dim)


class Keys(NamedTuple):
    keys: Tensor  # [B, 1, H, T, A]
    values: Tensor  # [B, H, T, width]
    mask: Tensor  # [B, 1, 1, T]


class AttentionState(NamedTuple):
    history: State
    reweighting: State


class Score(nn.Module):
    """The same score for every frame."""

    heads = 1

    def prepare(self, frames: Tensor) -> Tensor:
        """[B, T, D] -> [B, 1, H, T, A]"""
        return frames[:, None, None, :, :1]

    def forward(self, keys: Tensor, query: Tensor, history: Term) -> Tensor:
        """query [B, K, Z] -> [B, K, H, T]"""
        return query.new_zeros(*query.shape[:2], *keys.shape[2:4])


class ProjectedScore(Score):
    """Projects frames and queries to A values for each head."""

    def __init__(
        self, frame_dim: int, query_dim: int, dim: int, heads: int = 1, key_bias: bool = False
    ) -> None:
        super().__init__()
        self.heads, self.shape = heads, (heads, dim)
        self.key = nn.Linear(frame_dim, heads * dim, bias=key_bias)
        self.query = nn.Linear(query_dim, heads * dim)

    def prepare(self, frames: Tensor) -> Tensor:
        return self.key(frames).unflatten(2, self.shape).transpose(1, 2).contiguous()[:, None]


class DotScore(ProjectedScore):
    def prepare(self, frames: Tensor) -> Tensor:
        return super().prepare(frames).tanh()

    def forward(self, keys: Tensor, query: Tensor, history: Term) -> Tensor:
        queries = self.query(query).tanh().unflatten(2, self.shape).transpose(1, 2)  # [B, H, K, A]
        return (queries @ keys[:, 0].transpose(2, 3)).transpose(1, 2)


class AdditiveScore(ProjectedScore):
    """g . tanh(key + query + f). One bias serves both projections; one after g cancels in the softmax.

    So tanh(x) can be 2 sigmoid(2x), which is greater by 1, and several times as fast on a CPU.
    """

    def __init__(self, frame_dim: int, query_dim: int, dim: int, heads: int = 1) -> None:
        super().__init__(frame_dim, query_dim, dim, heads)
        self.gain = nn.Parameter(torch.empty(heads, dim))
        nn.init.uniform_(self.gain, -(dim**-0.5), dim**-0.5)

    def prepare(self, frames: Tensor) -> Tensor:
        return 2 * super().prepare(frames)

    def forward(self, keys: Tensor, query: Tensor, history: Term) -> Tensor:
        queries = self.query(query).unflatten(2, self.shape)  # [B, K, H, A]
        if history.offset is not None:
            queries = queries + history.offset.to(queries.dtype)
        hidden = _by_head(torch.add(keys, queries[:, :, :, None], alpha=2))
        if history.features is not None and history.projection is not None:
            features = _by_head(2 * history.features.to(keys.dtype))
            add_product = hidden.baddbmm if torch.is_grad_enabled() else hidden.baddbmm_
            hidden = add_product(features, history.projection.to(keys.dtype))
        scores = hidden.sigmoid_() @ (2 * self.gain[..., None].to(keys.dtype))
        return scores.view(len(self.gain), *query.shape[:2], -1).movedim(0, 2)


def _by_head(values: Tensor) -> Tensor:
    """[B, K, H, T, width] -> [H, B * K * T, width], so that each head takes one large product."""
    return values.movedim(2, 0).flatten(1, 3)


class Reweighting(nn.Module):
    """Leaves the weights as the softmax gave them."""

    def first_weights(self, mask: Tensor) -> Tensor:
        return mask / mask.sum(-1, keepdim=True)

    def start(self, weights: Tensor) -> State:
        return ()

    def forward(self, weights: Tensor, state: State, mask: Tensor) -> Tensor:
        return weights

    def write(self, weights: Tensor, context: Tensor, last_embedding: Tensor, query: Tensor) -> State:
        return ()


class Forward(Reweighting):
    """Favours frames at, or up to `max_shift` after, those of the last step."""

    def __init__(self, max_shift: int) -> None:
        super().__init__()
        self.max_shift = max_shift

    def first_weights(self, mask: Tensor) -> Tensor:
        return F.pad(mask[..., :1].float(), (0, mask.size(-1) - 1))

    def start(self, weights: Tensor) -> State:
        return (weights,)

    def forward(self, weights: Tensor, state: State, mask: Tensor) -> Tensor:
        earlier = F.pad(state[0], (self.max_shift, -1)).flatten(0, 1)
        moved = F.avg_pool1d(earlier, self.max_shift, 1).view_as(weights)
        weights = (self._blend(moved, state) * weights).clamp(min=FORWARD_FLOOR) * mask
        return weights / weights.sum(-1, keepdim=True)

    def _blend(self, moved: Tensor, state: State) -> Tensor:
        return state[0] + self.max_shift * moved

    def write(self, weights: Tensor, context: Tensor, last_embedding: Tensor, query: Tensor) -> State:
        return (weights,)


class ForwardWithAgent(Forward):
    """A transition agent gives the chance of staying, which is the second part of the state."""

    def __init__(self, max_shift: int, input_dim: int) -> None:
        super().__init__(max_shift)
        self.agent = nn.Linear(input_dim, 1)

    def start(self, weights: Tensor) -> State:
        return weights, torch.full_like(weights[..., :1], 0.5)

    def _blend(self, moved: Tensor, state: State) -> Tensor:
        last, staying = state
        return staying * last + (1 - staying) * moved

    def write(self, weights: Tensor, context: Tensor, last_embedding: Tensor, query: Tensor) -> State:
        staying = self.agent(torch.cat([context, last_embedding, query], -1)).float().sigmoid()
        return weights, staying[..., None]


class Attention(nn.Module, ABC):
    """What a recurrent decoder needs. It holds parameters only.

    Keys and states are tensors in nested tuples: [B, ...] in the keys, and [B, K, ...] in a state.
    """

    @abstractmethod
    def prepare(self, encoded: Padded) -> Any:
        """The keys: all that is worked out once for an utterance."""

    @abstractmethod
    def start(self, keys: Any, beam: int) -> Any:
        """The state before the first token."""

    @abstractmethod
    def step(
        self, keys: Any, query: Tensor, last_embedding: Tensor, state: Any
    ) -> tuple[Tensor, Tensor, Any]:
        """query [B, K, Z], last_embedding [B, K, E] -> context [B, K, D], weights [B, K, H, T], state."""


class RecurrentAttention(Attention):
    """softmax(gamma * score), where the score may read a history of the weights, and then a reweighting."""

    def __init__(
        self,
        score: Score,
        history: History | None = None,
        reweighting: Reweighting | None = None,
        gamma: float = 1,
    ) -> None:
        super().__init__()
        self.heads, self.gamma = score.heads, gamma
        self.score, self.history, self.reweighting = score, history or History(), reweighting or Reweighting()
        self.value: nn.Module = nn.Identity()
        self.output: nn.Module = nn.Identity()

    def prepare(self, encoded: Padded) -> Keys:
        frames = encoded.zero_padding()
        keys = self.score.prepare(frames)
        values = self.value(frames).unflatten(2, (self.heads, -1)).transpose(1, 2).contiguous()
        return Keys(keys, values, encoded.mask()[:, None, None])

    def start(self, keys: Keys, beam: int) -> AttentionState:
        weights = self.reweighting.first_weights(keys.mask).expand(-1, beam, self.heads, -1)
        return AttentionState(self.history.start(weights), self.reweighting.start(weights))

    def step(
        self, keys: Keys, query: Tensor, last_embedding: Tensor, state: AttentionState
    ) -> tuple[Tensor, Tensor, AttentionState]:
        term, history = self.history.read(state.history, keys.mask)
        scores = self.gamma * self.score(keys.keys, query, term).float()
        weights = scores.masked_fill(~keys.mask, -math.inf).softmax(-1)
        weights = self.reweighting(weights, state.reweighting, keys.mask)
        by_head = weights.transpose(1, 2).to(keys.values.dtype) @ keys.values  # [B, H, K, width]
        context = self.output(by_head.transpose(1, 2).flatten(2))
        reweighting = self.reweighting.write(weights, context, last_embedding, query)
        return context, weights, AttentionState(self.history.write(history, weights), reweighting)


class ProjectedAttention(RecurrentAttention):
    """Each head has its own projection of the frames, and a linear layer joins the heads' contexts."""

    def __init__(self, score: ProjectedScore, history: History | None, gamma: float) -> None:
        super().__init__(score, history, gamma=gamma)
        frame_dim, width = score.key.in_features, score.key.out_features
        self.value = nn.Linear(frame_dim, width, bias=False)
        self.output = nn.Linear(width, frame_dim, bias=False)
