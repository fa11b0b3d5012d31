"""The Speech Transformer's encoder and decoder, made of one block."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from asrtool.attention.cache import Cache
from asrtool.attention.multihead import (
    KeyValues,
    MultiHeadAttention,
    SelfAttention,
    causal_bias,
    mask_bias,
    sinusoids,
)
from asrtool.errors import UserError
from asrtool.models.chunks import ChunkedEncoder, StreamingConfig
from asrtool.models.decoder import Decoder, DecoderConfig
from asrtool.models.encoder import Encoder
from asrtool.models.layers import AttentionStackConfig, Blocks, DropoutRate, Residual, feed_forward
from asrtool.tensors import Padded, reorder
from asrtool.text.tokens import Vocabulary

CACHE_STEPS = 16  # the self-attention cache starts with room for this many steps, and doubles when full
EXACT_LOGITS = 8  # the likeliest tokens, whose logits a tied decoder in few bits works out again in fp32


class _StackConfig(AttentionStackConfig):
    kind: Literal["transformer"] = "transformer"
    dim: PositiveInt = 512
    heads: PositiveInt = 8
    feed_forward: PositiveInt = 2048
    dropout: DropoutRate = 0.2
    norm: Literal["pre", "post"] = "pre"  # `post` is Add & Norm
    activation: Literal["relu", "gelu"] = "relu"
    positions: PositiveInt | None = None  # the size of a learnt table; by default sinusoids, without limit


class TransformerEncoderConfig(_StackConfig):
    input: Literal["normed", "linear", "none"] = "normed"  # a linear layer with or without layer norm
    streaming: StreamingConfig | None = None  # train for live audio, in chunks

    def build(self, input_dim: int) -> Encoder:
        return TransformerEncoder(self, input_dim)


class TransformerDecoderConfig(_StackConfig, DecoderConfig):
    layers: PositiveInt = 6
    tied: bool = False  # the embedding is also the output layer
    scale_embedding: bool = True  # by the square root of `dim`

    def build(self, encoder_dim: int, vocabulary: Vocabulary) -> Decoder:
        return TransformerDecoder(self, encoder_dim, vocabulary)


class Block(nn.Module):
    """Self-attention, attention over the encoder if this is a decoder's block, and a feed-forward network."""

    def __init__(self, config: _StackConfig, encoder_dim: int | None = None) -> None:
        super().__init__()

        def residual(inner: nn.Module) -> Residual:
            return Residual(inner, config.dim, config.dropout, pre_norm=config.norm == "pre")

        self.self_attention = residual(SelfAttention(config.dim, config.heads))
        if encoder_dim:
            self.cross_attention = residual(MultiHeadAttention(config.dim, config.heads, encoder_dim))
        activation = nn.ReLU() if config.activation == "relu" else nn.GELU()
        self.feed_forward = residual(feed_forward(config.dim, config.feed_forward, activation))

    def forward(
        self,
        x: Tensor,
        bias: Tensor | None,
        source: tuple[KeyValues, Tensor] | None = None,
        cache: KeyValues | None = None,
        maps: list[Tensor] | None = None,
        past: Cache | None = None,
    ) -> Tensor:
        x = self.self_attention(x, bias, cache, past)
        if source is not None:
            x = self.cross_attention(x, *source, maps)
        return self.feed_forward(x)


def _final_norm(config: _StackConfig) -> nn.Module:
    return nn.LayerNorm(config.dim) if config.norm == "pre" else nn.Identity()


class Positions(nn.Module):
    def __init__(self, config: _StackConfig) -> None:
        super().__init__()
        self.table = nn.Embedding(config.positions, config.dim) if config.positions else None

    def forward(self, x: Tensor, step: int | None = None) -> Tensor:
        """x [B, N, D] plus the vectors of positions 0 to N - 1, or all plus that of position `step`."""
        first, end = (0, x.size(1)) if step is None else (step, step + 1)
        return self.add(x, torch.arange(first, end, device=x.device))

    def add(self, x: Tensor, positions: Tensor) -> Tensor:
        """positions [N] or [B, N]"""
        if self.table is None:
            return x + sinusoids(positions, x.size(-1)).to(x.dtype)
        # Only padding lies past the table: `Model` keeps longer input out.
        return x + self.table(positions.clamp(max=self.table.num_embeddings - 1)).to(x.dtype)


class TransformerEncoder(ChunkedEncoder):
    def __init__(self, config: TransformerEncoderConfig, input_dim: int) -> None:
        super().__init__(config.dim, config.streaming)
        self.max_frames = config.positions
        layers = [nn.Linear(input_dim, config.dim), nn.LayerNorm(config.dim)]
        self.input = nn.Sequential(*layers[: ("none", "linear", "normed").index(config.input)])
        if config.input == "none" and input_dim != config.dim:
            raise UserError(f"model.encoder.input is none, so its dim must be the subsampler's, {input_dim}")
        self.positions = Positions(config)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = Blocks(Block(config) for _ in range(config.layers))
        self.norm = _final_norm(config)

    def encode(self, frames: Padded, bias: Tensor | None, past: Cache | None, seen: Tensor | None) -> Tensor:
        x = self.input(frames.zero_padding())
        places = torch.arange(x.size(1), device=x.device)
        x = self.positions.add(x, places if seen is None else seen.to(x.device)[:, None] + places)
        return self.norm(self.blocks(self.dropout(x), bias, None, None, None, past))


class DecodingState(NamedTuple):
    """Each step appends its K hypotheses to the cache, and a hypothesis attends to its own ancestors.

    Reordering the beam therefore moves a mask, never keys and values.
    """

    sources: list[KeyValues]  # for each layer; projected once and shared by the beam
    source_bias: Tensor  # [B, 1, 1, T]
    caches: list[KeyValues]  # for each layer, [B, H, room, d]
    ancestors: Tensor  # [B, K, the cache's places in use]
    position: int  # of the next token
    log_probs: Tensor  # [B, K, V]


class TransformerDecoder(Decoder):
    def __init__(self, config: TransformerDecoderConfig, encoder_dim: int, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        self.max_positions, self.attention_layers = config.positions, config.layers
        self.scale = config.dim**0.5 if config.scale_embedding else 1
        self.embedding = nn.Embedding(vocabulary.size, config.dim)
        # Scaled by sqrt(dim) it then has the size of the positions, which it would otherwise drown.
        nn.init.normal_(self.embedding.weight, std=config.dim**-0.5)
        self.dropout = nn.Dropout(config.dropout)
        self.blocks = Blocks(Block(config, encoder_dim) for _ in range(config.layers))
        self.norm = _final_norm(config)
        self.positions = Positions(config)
        self.classifier = None if config.tied else nn.Linear(config.dim, vocabulary.size)

    def token_tables(self) -> list[nn.Module]:
        return [self.embedding, self.classifier] if self.classifier else [self.embedding]

    def _embed(self, tokens: Tensor, step: int | None = None) -> Tensor:
        return self.dropout(self.positions(self.embedding(tokens) * self.scale, step))

    def logits(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        if self.classifier:
            return self.classifier(x)
        logits = F.linear(x, self.embedding.weight)
        return logits if self.embedding.weight.dtype == torch.float32 else self.correct_best(logits, x)

    def correct_best(self, logits: Tensor, x: Tensor) -> Tensor:
        """Tied logits can be so large that bf16 or int8 is off by an eighth, which would decide near ties."""
        best = logits.topk(min(EXACT_LOGITS, logits.size(-1))).indices
        exact = (self.embedding(best).float() * x[..., None, :]).sum(-1)
        return logits.float().scatter_(-1, best, exact)

    def _sources(self, encoded: Padded) -> tuple[list[KeyValues], Tensor]:
        frames = encoded.zero_padding()
        sources = [block.cross_attention.inner.project(frames) for block in self.blocks]  # type: ignore
        return sources, mask_bias(encoded.mask()[:, None])

    def forward(self, encoded: Padded, inputs: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        sources, source_bias = self._sources(encoded)
        x, bias = self._embed(inputs), causal_bias(inputs.size(1), inputs.device)
        for block, source in zip(self.blocks, sources, strict=True):
            x = self.blocks.run(block, x, bias, (source, source_bias), None, maps)
        return self.logits(x)

    def layer_outputs(self, encoded: Padded, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """Each layer's output [B, U, D] and attention [B, H, U, T], one at a time since they are large."""
        sources, source_bias = self._sources(encoded)
        x, bias = self._embed(inputs), causal_bias(inputs.size(1), inputs.device)
        for block, source in zip(self.blocks, sources, strict=True):
            maps: list[Tensor] = []
            x = block(x, bias, (source, source_bias), None, maps)
            yield x, maps[0]

    def start(self, encoded: Padded, beam: int) -> DecodingState:
        sources, source_bias = self._sources(encoded)
        token = self.start_tokens(encoded, beam)
        ancestors = token.new_zeros(*token.shape, 0, dtype=torch.bool)
        caches = _empty_caches(sources, CACHE_STEPS * beam)
        return self._step(sources, source_bias, caches, ancestors, 0, token)

    def restart(self, state: DecodingState, prefix: Tensor, beam: int) -> DecodingState:
        """A new search of the same audio, whose hypotheses share a prefix [B, U] that is read in one pass."""
        batch, length = prefix.shape
        caches = _empty_caches(state.sources, length + CACHE_STEPS * beam)
        x, bias = self._embed(prefix), causal_bias(length, prefix.device)
        x = self._through_blocks(x, bias, state.sources, state.source_bias, caches)
        log_probs = self.logits(x[:, -1:]).log_softmax(-1, dtype=torch.float32).repeat(1, beam, 1)
        ancestors = prefix.new_ones(batch, beam, length, dtype=torch.bool)
        return state._replace(caches=caches, ancestors=ancestors, position=length, log_probs=log_probs)

    def advance(self, state: DecodingState, parent: Tensor, token: Tensor) -> DecodingState:
        ancestors = reorder(state.ancestors, parent)
        return self._step(state.sources, state.source_bias, state.caches, ancestors, state.position, token)

    def _step(
        self,
        sources: list[KeyValues],
        source_bias: Tensor,
        caches: list[KeyValues],
        ancestors: Tensor,
        position: int,
        token: Tensor,
    ) -> DecodingState:
        batch, beam, used = ancestors.shape
        if used + beam > caches[0].keys.size(2):
            caches = [KeyValues(*(F.pad(part, (0, 0, 0, used)) for part in cache)) for cache in caches]
        itself = torch.eye(beam, dtype=torch.bool, device=token.device).expand(batch, -1, -1)
        ancestors = torch.cat([ancestors, itself], 2)
        x = self._through_blocks(
            self._embed(token, position), mask_bias(ancestors), sources, source_bias, caches
        )
        log_probs = self.logits(x).log_softmax(-1, dtype=torch.float32)
        return DecodingState(sources, source_bias, caches, ancestors, position + 1, log_probs)

    def _through_blocks(
        self, x: Tensor, bias: Tensor, sources: list[KeyValues], source_bias: Tensor, caches: list[KeyValues]
    ) -> Tensor:
        """x [B, Q, D] takes the last Q of the cache's places that `bias` covers."""
        for block, source, cache in zip(self.blocks, sources, caches, strict=True):
            filled = KeyValues(*(part[:, :, : bias.size(-1)] for part in cache))
            x = block(x, bias, (source, source_bias), filled)
        return x


def _empty_caches(sources: list[KeyValues], room: int) -> list[KeyValues]:
    batch, heads, _, width = sources[0].keys.shape
    return [KeyValues(*source.keys.new_zeros(2, batch, heads, room, width)) for source in sources]
