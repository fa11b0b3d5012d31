"""What lets a stack of attention and convolutions stream: chunk masks to train under, and caches to run with.

C counts the frames of a chunk. A frame sees its own chunk, and `left` frames before that chunk.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from asrtool.attention.cache import Cache, Cached
from asrtool.attention.multihead import mask_bias
from asrtool.config import Config, Fraction
from asrtool.models.encoder import Encoder
from asrtool.models.layers import Blocks, TimeConv
from asrtool.tensors import Padded


class StreamingConfig(Config):
    """Sizes are in the encoder's frames, which are 40 ms long after the usual front ends."""

    chunks: tuple[PositiveInt, ...] = Field(default=(4, 8, 12, 16, 24, 32), min_length=1)  # drawn at random
    left: PositiveInt = 64  # frames before its chunk that a frame attends to
    full_context: Fraction = 0.25  # the share of training without chunks; at 0, files get the largest chunk


class ChunkState(NamedTuple):
    seen: Tensor  # [B], the frames so far
    tails: list[Tensor]  # [B, frames, width], the latest input of each attention and convolution


class ChunkedEncoder(Encoder, ABC):
    """An encoder that streams if it has a `StreamingConfig`. A subclass writes `encode`.

    Its `Cached` layers must run in the order in which they are registered.
    """

    blocks: Blocks

    def __init__(self, dim: int, streaming: StreamingConfig | None) -> None:
        super().__init__(dim)
        self.streaming, self.streams = streaming, streaming is not None
        self.chunks = streaming.chunks if streaming else None

    @property
    def middle_block(self) -> nn.Module:
        return self.blocks[len(self.blocks) // 2]

    @abstractmethod
    def encode(self, frames: Padded, bias: Tensor | None, past: Cache | None, seen: Tensor | None) -> Tensor:
        """[B, T, dim]. `bias` says what each frame may attend to. A step has the `past` of `seen` frames."""

    def forward(self, frames: Padded) -> Padded:
        return Padded(self.encode(frames, self.attention_bias(frames), None, None), frames.lengths)

    def attention_bias(self, frames: Padded) -> Tensor | None:
        """[B, 1, 1, T] hides the padding. [B, 1, T, T] hides what lies beyond a frame's chunk too."""
        real, streaming = frames.mask(), self.streaming
        if streaming is None or (streaming.full_context and not self.training):
            return mask_bias(real[:, None])
        place = torch.arange(real.size(1), device=real.device)
        size = self._chunk_sizes(streaming, real)
        first = (place // size * size)[..., None]  # [B, T, 1], of each frame's chunk
        near = (place >= first - streaming.left) & (place < first + size[..., None])
        # Padding sees every real frame, or it might see none.
        return mask_bias(real[:, None] & (near | ~real[..., None]))

    def _chunk_sizes(self, streaming: StreamingConfig, real: Tensor) -> Tensor:
        """[B, 1]. They are drawn on the device, so that a CUDA graph draws new ones each time."""
        size = torch.full_like(real[:, :1], max(streaming.chunks), dtype=torch.long)
        if not self.training:
            return size
        choice, chance = torch.rand(2, *size.shape, device=size.device)
        for index, frames in enumerate(streaming.chunks):
            size = size.masked_fill(choice >= index / len(streaming.chunks), frames)
        return size.masked_fill(chance < streaming.full_context, real.size(1))

    def start(self) -> ChunkState:
        assert self.streaming
        like, left = next(self.parameters()), self.streaming.left
        layers = (module for module in self.modules() if isinstance(module, Cached))
        tails = [like.new_zeros(1, *layer.tail_shape(left)) for layer in layers]
        return ChunkState(torch.zeros(1, dtype=torch.long), tails)

    def step(self, chunk: Padded, state: ChunkState) -> tuple[Padded, ChunkState]:
        assert self.streaming
        place = torch.arange(-self.streaming.left, chunk.values.size(1))
        visible = (place >= -state.seen[:, None]) & (place < chunk.lengths[:, None])
        bias = mask_bias(visible[:, None]).to(chunk.values.device)
        cache = Cache(state.tails)
        encoded = Padded(self.encode(chunk, bias, cache, state.seen), chunk.lengths)
        return encoded, ChunkState(state.seen + chunk.lengths, cache.after)


@torch.no_grad()
def drop_future_taps(encoder: Encoder) -> None:
    """For causal convolutions with centred ones' weights: each tap that stays keeps to its own frame."""
    for module in encoder.modules():
        if isinstance(module, TimeConv) and module.causal:
            ahead = module.kernel_size[0] // 2
            module.weight.copy_(F.pad(module.weight, (ahead, -ahead)))
