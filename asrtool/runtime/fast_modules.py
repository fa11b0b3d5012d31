"""Faster forms of the plain modules. Each gives the same results, and has no state of its own."""

from math import prod
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from asrtool.attention.cache import Cache
from asrtool.attention.history import Term
from asrtool.attention.multihead import DotProductAttention, KeyValues, attention_weights
from asrtool.attention.recurrent import AdditiveScore
from asrtool.data.batches import sorted_batches
from asrtool.models.conformer import MacaronEncoder
from asrtool.models.encoder import Encoder
from asrtool.models.granite import GraniteEncoder
from asrtool.models.layers import MaskedBatchNorm, TimeConv
from asrtool.models.rnn_encoder import RnnLayer
from asrtool.models.subsamplers import Stage, Subsampler
from asrtool.models.transformer import TransformerEncoder
from asrtool.models.wav2vec2 import TimeNorm, Wav2Vec2Encoder, WaveformSubsampler
from asrtool.tensors import Padded

# So many values stay in a CPU's cache.
ENCODER_VALUES = 2**19  # frames times width
SUBSAMPLER_VALUES = 6_000_000
ATTENTION_VALUES = 2**20

FRAME_STEP = 4  # a group is padded to a multiple of this: each shape has its own compiled kernels
LARGE_PRODUCT = 8_000_000  # multiplications; fewer do not repay compiling a kernel
WIDE_CONV = 64  # input channels
WIDE_INPUT = 6  # times an LSTM's own width


class ImageTimeConv(TimeConv):
    """As an image one pixel thick with its channels last, x needs no copy and gets the fastest kernels."""

    def forward(self, x: Tensor, mask: Tensor, past: Cache | None = None) -> Tensor:  # type: ignore[override]
        # A CPU's are up to 6 times as fast on a row, but for a depthwise backward pass they want a column.
        # With wider groups, oneDNN's bf16 kernel for a column gives wrong values.
        column = not x.is_cpu or (self.groups == self.in_channels and x.requires_grad)
        thin = 3 if column else 2

        def along_time(size: int, across: int) -> tuple[int, int]:
            return (size, across) if column else (across, size)

        image = self.padded(x, mask, past).unsqueeze(thin - 1).permute(0, 3, 1, 2)
        sizes = along_time(self.stride[0], 1), along_time(self.margin, 0), along_time(self.dilation[0], 1)
        y = F.conv2d(image, self.weight.unsqueeze(thin), self.bias, *sizes, self.groups)
        return y.squeeze(thin).transpose(1, 2)


class PlanarGradientConv(nn.Conv2d):
    """With AVX2 and channels last, a wide convolution's weight gradient takes five times as long."""

    def forward(self, x: Tensor) -> Tensor:
        is_wide = self.groups == 1 and self.in_channels >= WIDE_CONV and self.kernel_size != (1, 1)
        if is_wide and self.training and self.weight.requires_grad and not torch.is_autocast_enabled("cpu"):
            return _PlanarGradient.apply(
                x, self.weight, self.bias, (self.stride, self.padding, self.dilation)
            )
        return super().forward(x)


class _PlanarGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, sizes: Any) -> Tensor:
        context.save_for_backward(x, weight)
        context.sizes = sizes
        return F.conv2d(x, weight, bias, *sizes)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), sizes, needed = context.saved_tensors, context.sizes, context.needs_input_grad
        of_x = conv2d_input(x.shape, weight, gradient, *sizes) if needed[0] else None
        of_weight = conv2d_weight(x.contiguous(), weight.shape, gradient.contiguous(), *sizes)
        return of_x, of_weight, gradient.sum((0, 2, 3)) if needed[2] else None, None


class PackedBatchNorm(MaskedBatchNorm):
    """Gathers the real frames for torch's fused kernel."""

    def by_batch_statistics(self, x: Padded) -> Tensor:
        mask = torch.arange(x.values.size(1)) < x.lengths[:, None]
        real = mask.flatten().nonzero()[:, 0].to(x.values.device, non_blocking=True)
        if len(real) < 2:
            return super().by_batch_statistics(x)
        frames = x.values.flatten(0, 1)
        chosen = frames.index_select(0, real)
        normed = nn.BatchNorm1d.forward(self, chosen.view(-1, self.num_features)).view_as(chosen)
        return normed.new_zeros(frames.shape).index_copy_(0, real, normed).view(x.values.shape)


class InPlaceStage(Stage):
    """Clears the padding without a copy, and without a pass over the gradient."""

    def zero_padding(self, image: Tensor, lengths: Tensor) -> Tensor:
        # Autograd need not know: the activation that follows passes no gradient at zero.
        frames, shortest = Padded(image.detach().permute(0, 2, 3, 1), lengths), int(lengths.min())
        frames.values[:, shortest:].masked_fill_(~frames.mask()[:, shortest:, None, None], 0)
        return image


class UnmaskedTransformerEncoder(TransformerEncoder):
    """Attention is faster without a mask, and a batch that has no padding needs none."""

    def attention_bias(self, frames: Padded) -> Tensor | None:
        is_padded = self.training or frames.lengths.min() < frames.values.size(1)  # a step keeps one form
        return super().attention_bias(frames) if is_padded or self.streams else None


class _Grouped(Encoder):
    """Decodes a few utterances of like length at a time. They stay in the cache, and have less padding."""

    def forward(self, frames: Padded) -> Padded:
        (values, lengths), most = frames, ENCODER_VALUES * self.stride / self.dim
        if self.training or values.size(0) * values.size(1) <= most:
            return super().forward(frames)
        encoded: dict[int, Tensor] = {}
        for rows in sorted_batches(lengths.tolist(), most):
            width = -(-int(lengths[rows[0]]) // FRAME_STEP) * FRAME_STEP
            group = super().forward(Padded(values[rows, :width], lengths[rows])).values
            spare = values.size(1) // self.stride - group.size(1)
            encoded.update(zip(rows, F.pad(group, (0, 0, 0, spare)), strict=True))
        return Padded(torch.stack([encoded[row] for row in range(len(values))]), self.output_lengths(lengths))


class GroupedMacaronEncoder(_Grouped, MacaronEncoder):
    pass


class GroupedTransformerEncoder(_Grouped, UnmaskedTransformerEncoder):
    pass


class GroupedGraniteEncoder(_Grouped, GraniteEncoder):
    pass


class GroupedWav2Vec2Encoder(_Grouped, Wav2Vec2Encoder):
    pass


class RowWaveformSubsampler(WaveformSubsampler):
    """Its first layers are huge, so it takes one utterance at a time, without padding."""

    def forward(self, features: Padded) -> Padded:
        lengths, rows = self.output_lengths(features.lengths), []
        if not lengths.all():
            return super().forward(features)
        width = int(self.output_lengths(torch.tensor(features.values.size(1))))
        for values, length in zip(features.values, features.lengths, strict=True):
            row = super().forward(Padded(values[None, :length], length[None])).values
            rows.append(F.pad(row, (0, 0, 0, width - row.size(1))))
        return Padded(torch.cat(rows), lengths)


class FusedTimeNorm(TimeNorm):
    """Without padding, torch's own kernel serves."""

    def forward(self, x: Padded) -> Tensor:  # type: ignore[override]
        if x.lengths.min() < x.values.size(1):
            return super().forward(x)
        return F.group_norm(x.values.mT, self.num_features, self.weight, self.bias, self.eps).mT


class ChunkedSubsampler(Subsampler):
    """The first stage's output is the model's largest tensor. A few rows of it stay in the cache."""

    def forward(self, features: Padded) -> Padded:
        first = next(iter(self.stages), None)
        if not isinstance(first, Stage) or (first.norm is not None and self.training):
            return super().forward(features)
        row_values = features.values[0].numel() * first.conv.out_channels // prod(first.conv.stride)
        rows = max(1, SUBSAMPLER_VALUES // row_values)
        chunks = map(super().forward, map(Padded, features.values.split(rows), features.lengths.split(rows)))
        return Padded(*map(torch.cat, zip(*chunks, strict=True)))


class ChunkedAdditiveScore(AdditiveScore):
    """Scores a few utterances at a time, whose hidden values stay in the cache."""

    def forward(self, keys: Tensor, query: Tensor, history: Term) -> Tensor:
        count = max(1, ATTENTION_VALUES // (keys[0].numel() * query.size(1)))
        if keys.requires_grad or count >= len(keys):
            return super().forward(keys, query, history)
        scores = []
        for rows in (slice(first, first + count) for first in range(0, len(keys), count)):
            scores.append(super().forward(keys[rows], query[rows], history.of_rows(rows)))
        return torch.cat(scores)


class UnfusedAttention(DotProductAttention):
    """On a CPU, plain products beat the fused kernel in bf16, and in a backward pass."""

    def forward(self, queries: Tensor, memory: KeyValues, bias: Tensor | None) -> Tensor:
        if not (queries.requires_grad or queries.dtype == torch.bfloat16):
            return super().forward(queries, memory, bias)
        batch, heads, count, _ = queries.shape
        step = max(ATTENTION_VALUES // (batch * count * memory.keys.size(2)), 1)
        if step >= heads or queries.requires_grad:
            return attention_weights(queries, memory.keys, bias) @ memory.values
        contexts = []
        for some in (slice(first, first + step) for first in range(0, heads, step)):
            own_bias = bias if bias is None or bias.size(1) == 1 else bias[:, some]
            weights = attention_weights(queries[:, some], memory.keys[:, some], own_bias)
            contexts.append(weights @ memory.values[:, some])
        return torch.cat(contexts, 1)

    def over_cache(self, queries: Tensor, cache: KeyValues, bias: Tensor | None) -> Tensor:
        # Plain products would be compiled for each size of the cache.
        return super().forward(queries, cache, bias)


class AttentionWithoutCudnn(DotProductAttention):
    """cuDNN compiles its attention for each shape, and a search has a new one at every step."""

    def forward(self, queries: Tensor, memory: KeyValues, bias: Tensor | None) -> Tensor:
        if not torch.backends.cuda.cudnn_sdp_enabled():
            return super().forward(queries, memory, bias)
        torch.backends.cuda.enable_cudnn_sdp(False)
        try:
            return super().forward(queries, memory, bias)
        finally:
            torch.backends.cuda.enable_cudnn_sdp(True)


class SplitDrawDropout(nn.Dropout):
    """On a CPU the random numbers are most of the cost, so each 64-bit draw decides four values."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1):
            return super().forward(x)
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.p * 2**16) - 2**15
        return x * kept.view(torch.uint8).to(x.dtype).mul_(1 / (1 - self.p))


class ProjectedRnnLayer(RnnLayer):
    """Applies a wide LSTM's input weights to all frames first, and puts an identity in their place.

    In bf16 oneDNN adds to their gradient frame by frame, which is slow when they outgrow the cache.
    """

    def run(self, network: nn.RNNBase, x: Tensor) -> Tensor:
        is_wide = isinstance(network, nn.LSTM) and network.input_size > WIDE_INPUT * network.hidden_size
        if not (is_wide and x.requires_grad and torch.is_autocast_enabled("cpu")):
            return super().run(network, x)
        input_weight, *others = network.parameters()
        gates = F.linear(x, input_weight)
        zeros = gates.new_zeros(1, len(x), network.hidden_size)
        weights = [torch.eye(gates.size(2), dtype=input_weight.dtype), *others]
        return torch.lstm(
            gates, [zeros, zeros], weights, True, 1, 0.0, train=True, bidirectional=False, batch_first=True
        )[0]


class OneDnnLinear(nn.Linear):
    """In fp32 torch multiplies with MKL, which runs at half of oneDNN's speed on AMD's processors."""

    def forward(self, x: Tensor) -> Tensor:
        # This kernel has no backward pass.
        needs_grad = torch.is_grad_enabled() and any(t.requires_grad for t in (x, *self.parameters()))
        if needs_grad or x.dtype != torch.float32 or x.numel() * self.out_features < LARGE_PRODUCT:
            return super().forward(x)
        return torch.ops.mkldnn._linear_pointwise(x, self.weight, self.bias, "none", [], "")
