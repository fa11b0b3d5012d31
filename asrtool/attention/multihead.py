"""Scaled dot-product attention with several heads. Q counts queries, T keys, and d is one head's width."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrtool.attention.cache import Cache, Cached


class KeyValues(NamedTuple):
    """What queries attend to."""

    keys: Tensor  # [B, H, T, d]
    values: Tensor  # [B, H, T, d]


def sinusoids(positions: Tensor, dim: int) -> Tensor:
    """[...] -> [..., dim]: sin(t / 10000^(2i / dim)) at 2i, and the cosine at 2i + 1."""
    rates = torch.exp(torch.arange(0, dim, 2, device=positions.device) * (-math.log(10000) / dim))
    angles = positions[..., None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)[..., :dim]


def mask_bias(visible: Tensor) -> Tensor:
    """What to add to scores so that only `visible` keys count: [B, Q, T] -> [B, 1, Q, T]; B or Q may be 1."""
    return torch.where(visible[:, None], 0.0, -math.inf)


def causal_bias(size: int, device: torch.device) -> Tensor:
    return mask_bias(torch.ones(1, size, size, dtype=torch.bool, device=device).tril())


def attention_weights(queries: Tensor, keys: Tensor, bias: Tensor | None) -> Tensor:
    """[B, H, Q, T]"""
    scores = (queries * queries.size(-1) ** -0.5) @ keys.transpose(2, 3)
    return (scores if bias is None else scores.add_(bias.to(scores.dtype))).softmax(-1)


class DotProductAttention(nn.Module):
    """queries [B, H, Q, d] -> [B, H, Q, d]. It is a module so that a device can have its own kernel."""

    def forward(self, queries: Tensor, memory: KeyValues, bias: Tensor | None) -> Tensor:
        return F.scaled_dot_product_attention(
            queries, *memory, None if bias is None else bias.to(queries.dtype)
        )

    def over_cache(self, queries: Tensor, cache: KeyValues, bias: Tensor | None) -> Tensor:
        """The same, for keys that grow at every call."""
        return self(queries, cache, bias)


class MultiHeadAttention(nn.Module, Cached):
    """Keys and values are projected apart from the queries, so that they can be kept and shared."""

    def __init__(self, dim: int, heads: int, memory_dim: int | None = None) -> None:
        super().__init__()
        self.dim, self.heads = dim, heads
        self.query = nn.Linear(dim, dim)
        self.key_value = nn.Linear(memory_dim or dim, 2 * dim)
        self.attend = DotProductAttention()
        self.output = nn.Linear(dim, dim)

    def tail_shape(self, left: int) -> tuple[int, int]:
        return left, 2 * self.dim

    def project(self, source: Tensor, past: Cache | None = None) -> KeyValues:
        """source [B, T, D], after the frames that a stream has kept."""
        both = self.key_value(source)
        return self.by_head(both if past is None else past.prepend(both))

    def by_head(self, both: Tensor) -> KeyValues:
        """Keys beside values, [B, T, 2 D]."""
        return KeyValues(*both.unflatten(2, (2, self.heads, -1)).permute(2, 0, 3, 1, 4).contiguous())

    def forward(
        self, x: Tensor, memory: KeyValues, bias: Tensor | None, maps: list[Tensor] | None = None
    ) -> Tensor:
        """x [B, Q, D] -> [B, Q, D]. The weights are appended to `maps`, if given."""
        queries = self._split(self.query(x))
        if maps is not None:
            maps.append(attention_weights(queries, memory.keys, bias))
        return self._join(self.attend(queries, memory, bias))

    def _split(self, x: Tensor) -> Tensor:
        """[B, Q, D] -> [B, H, Q, d]"""
        return x.unflatten(2, (self.heads, -1)).transpose(1, 2)

    def _join(self, context: Tensor) -> Tensor:
        """[B, H, Q, d] -> [B, Q, D]"""
        return self.output(context.transpose(1, 2).flatten(2))


class SelfAttention(MultiHeadAttention):
    def forward(  # type: ignore[override]
        self, x: Tensor, bias: Tensor | None, cache: KeyValues | None = None, past: Cache | None = None
    ) -> Tensor:
        """With a `cache`, the keys and values of x [B, Q, D] are written to its last Q places."""
        memory = self.project(x, past)
        if cache is None:
            return super().forward(x, memory, bias)
        cache.keys[:, :, -x.size(1) :] = memory.keys
        cache.values[:, :, -x.size(1) :] = memory.values
        return self._join(self.attend.over_cache(self._split(self.query(x)), cache, bias))


class ChunkedSelfAttention(MultiHeadAttention):
    """Frames attend within chunks of C. Each distance has a learnt key, as in Shaw et al. (2018)."""

    def __init__(self, dim: int, heads: int, chunk: int) -> None:
        super().__init__(dim, heads)
        self.chunk = chunk
        self.distance = nn.Embedding(2 * chunk - 1, dim // heads)  # query minus key, from 1 - C to C - 1

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:  # type: ignore[override]
        """x [B, T, D], of which mask [B, T] marks the real frames."""
        (batch, frames), size = mask.shape, self.chunk
        count = (frames + size - 1) // size  # of chunks in a row
        chunks, within = torch.arange(batch * count, device=x.device), torch.arange(size, device=x.device)
        # Indices make the chunks, [B * count, C], since `torch.export` fixes the length of what is reshaped.
        rows = chunks[:, None] // count
        places = (chunks[:, None] - rows * count) * size + within  # ONNX's exporter has no `% count`
        sources = rows, places.clamp(max=frames - 1)
        real = mask[sources] & (places < frames)

        queries = self._split(self.query(x)[sources])
        memory = KeyValues(*map(self._split, self.key_value(x)[sources].chunk(2, -1)))
        by_distance = queries @ (self.distance.weight.T * queries.size(3) ** -0.5)
        distances = within[:, None] - within + size - 1
        by_key = by_distance.gather(3, distances.expand(*queries.shape[:2], -1, -1))
        # Padding sees everything, or a chunk of nothing else would have no weights.
        context = self.attend(queries, memory, by_key + mask_bias(real[:, None] | ~real[..., None]))

        row, frame = torch.arange(batch, device=x.device)[:, None], torch.arange(frames, device=x.device)
        return self.output(context[row * count + frame // size, :, frame % size].flatten(2))


class RelativeSelfAttention(MultiHeadAttention):
    """Scores depend on the distance between frames, as in Transformer-XL."""

    def __init__(self, dim: int, heads: int) -> None:
        super().__init__(dim, heads)
        self.distance = nn.Linear(dim, dim, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(dim))
        self.distance_bias = nn.Parameter(torch.zeros(dim))

    @staticmethod
    def distances(x: Tensor, keys: int) -> Tensor:
        """[T + Q, D] for x [B, Q, D], the last of T keys: query minus key position, from T - 1 down to -Q."""
        return sinusoids(torch.arange(keys - 1, -x.size(1) - 1, -1, device=x.device), x.size(2)).to(x.dtype)

    def _by_key(self, by_distance: Tensor, bias: Tensor) -> Tensor:
        """[H, B, Q, T + Q] -> [H, B, Q, T]"""
        frames, keys = by_distance.size(2), bias.size(3)
        # Reading rows one place short shifts row i left by i, which turns distances into key positions.
        flat = by_distance.flatten(2)[..., frames - 1 : -1]
        return flat.unflatten(2, (frames, keys + frames - 1))[..., :keys]

    def forward(self, x: Tensor, bias: Tensor, distances: Tensor, past: Cache | None = None) -> Tensor:  # type: ignore[override]
        return self._join(self.context(self.query(x), self.project(x, past), bias, self.distance(distances)))

    def context(self, queries: Tensor, memory: KeyValues, bias: Tensor, table: Tensor) -> Tensor:
        """queries [B, Q, D] and the projected distances [T + Q, D] -> [B, H, Q, d]"""
        scale = (self.dim // self.heads) ** -0.5
        # The table is the same for every utterance, so each head takes one product: [H, B * Q, T + Q].
        asking = (queries + self.distance_bias.to(queries.dtype)).flatten(0, 1)
        by_distance = self._split(asking[None])[0] @ self._split(table[None])[0].transpose(1, 2)
        by_key = self._by_key(by_distance.unflatten(1, queries.shape[:2]), bias)
        bias = torch.add(bias.transpose(0, 1).to(by_key.dtype), by_key, alpha=scale).transpose(0, 1)
        queries = self._split(queries + self.content_bias.to(queries.dtype))
        return self.attend(queries, memory, bias)


class LegacyRelativeSelfAttention(RelativeSelfAttention):
    """ESPnet's "legacy" positions, as an utterance has them when it is alone in its batch.

    Its table counts down from 4999, and its shift wraps each row round into the next.
    """

    @staticmethod
    def distances(x: Tensor, keys: int) -> Tensor:
        return sinusoids(4999 - torch.arange(keys, device=x.device), x.size(2)).to(x.dtype)

    def _by_key(self, by_distance: Tensor, bias: Tensor) -> Tensor:
        frames = by_distance.size(2)
        key = torch.arange(frames, device=bias.device)
        query, length = key[:, None], (bias == 0).sum(3)[None]  # [T, 1] and [1, B, 1, 1]
        place = query * frames + key - query + torch.where(key <= query, length - 1, frames - 2)
        place = place.clamp(0, frames**2 - 1).flatten(2).expand(self.heads, -1, -1)
        by_key = by_distance.flatten(2).gather(2, place).unflatten(2, (frames, frames))
        return by_key.masked_fill(key == query + 1, 0)
