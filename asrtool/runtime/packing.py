"""Encoding without padding, so that it costs nothing and no bit of an output depends on its batch.

Rounding to int8 magnifies a difference in the last bit, layer by layer, until it can change a word.

A Conformer's utterances are joined end to end, [1, N, D]. Most layers take a frame at a time, and so serve
them all at once. Attention and convolutions are given the lengths in place of a mask, and take each in turn.
"""

from collections.abc import Iterator, Sequence
from typing import cast

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from asrtool.attention.multihead import RelativeSelfAttention
from asrtool.models.conformer import Layout, MacaronEncoder
from asrtool.models.layers import TimeConv
from asrtool.models.model import Model
from asrtool.runtime.accelerate import replace_modules
from asrtool.runtime.fast_modules import ENCODER_VALUES, ImageTimeConv
from asrtool.tensors import Padded


def remove_padding(model: Model) -> None:
    """Ready a model for `encode_unpadded`, for good."""
    model.skips_padding, encoder = True, model.encoder
    is_relative = any(type(module) is RelativeSelfAttention for module in encoder.modules())
    if type(encoder) is MacaronEncoder and is_relative and not encoder.streams:
        replace_modules(encoder, {RelativeSelfAttention: PackedAttention, TimeConv: PackedTimeConv})
        replace_modules(model, {MacaronEncoder: PackedEncoder})


def encode_unpadded(model: Model, features: Sequence[Tensor]) -> Padded:
    """`Model.encode`, for utterances [T, F]."""
    frames = (model.subsample(_batch([matrix])) for matrix in features)
    if isinstance(model.encoder, PackedEncoder):
        return model.encoder(_batch([each.values[0] for each in frames]))
    return _batch([model.encoder(each).values[0] for each in frames])


def _batch(rows: list[Tensor]) -> Padded:
    return Padded(pad_sequence(rows, batch_first=True), torch.tensor(list(map(len, rows))))


class PackedEncoder(MacaronEncoder):
    def forward(self, frames: Padded) -> Padded:
        rows = [values[:length] for values, length in zip(*frames, strict=True)]
        return _batch(list(self._encode_each(rows)))

    def _encode_each(self, rows: Sequence[Tensor]) -> Iterator[Tensor]:
        """Each [T, input] -> [T, D]. As many are joined as stay in the processor's cache."""
        pack: list[Tensor] = []
        for place, row in enumerate(rows, 1):
            pack.append(row)
            sizes = list(map(len, pack))
            if sum(sizes) * self.dim >= ENCODER_VALUES or place == len(rows):
                distances = self.distances(row.new_empty(1, max(sizes), self.dim), max(sizes))
                as_mask = cast(Tensor, sizes)
                layout = Layout(torch.tensor([sum(sizes)]), as_mask, as_mask, distances, None)
                yield from self.through_blocks(self.embed(torch.cat(pack)[None]), layout)[0].split(sizes)
                pack = []


class PackedAttention(RelativeSelfAttention):
    def forward(self, x: Tensor, sizes: list[int], distances: Tensor, past: None) -> Tensor:  # type: ignore[override]
        table, longest, contexts = self.distance(distances), len(distances) // 2, []
        for queries, both in zip(
            self.query(x).split(sizes, 1), self.key_value(x).split(sizes, 1), strict=True
        ):
            size = queries.size(1)
            own_table, nothing_hidden = table[longest - size : longest + size], x.new_zeros(1, 1, 1, size)
            context = self.context(queries, self.by_head(both), nothing_hidden, own_table)
            contexts.append(context.transpose(1, 2))
        return self.output(torch.cat(contexts, 1).flatten(2))


class PackedTimeConv(ImageTimeConv):
    def forward(self, x: Tensor, sizes: list[int], past: None) -> Tensor:  # type: ignore[override]
        convolve = super().forward
        return torch.cat(
            [convolve(own, torch.ones(own.shape[:2], dtype=torch.bool)) for own in x.split(sizes, 1)], 1
        )
