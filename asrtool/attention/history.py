"""What a recurrent decoder's attention remembers of where it has looked.

A history turns its state into the term f of the additive score, and takes in each step's weights.
States are tuples of tensors [B, K, ...]; weights are [B, K, H, T]; A is the attention's width.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

State = tuple[Tensor, ...]


class Term(NamedTuple):
    """f = offset + features @ projection. It stays in factors, since it is as large as [B, K, H, T, A]."""

    offset: Tensor | None = None  # [B, K, H, A], or [A] for all
    features: Tensor | None = None  # [B, K, H, T, C]
    projection: Tensor | None = None  # [H, C, A]

    def of_rows(self, rows: slice) -> "Term":
        """The term of some of the utterances."""
        offset = self.offset if self.offset is None or self.offset.dim() == 1 else self.offset[rows]
        return Term(offset, None if self.features is None else self.features[rows], self.projection)


class History(nn.Module):
    """Remembers nothing."""

    def start(self, weights: Tensor) -> State:
        return ()

    def read(self, state: State, mask: Tensor) -> tuple[Term, State]:
        """f, and the state after reading it. mask is [B, 1, 1, T]."""
        return Term(), state

    def write(self, state: State, weights: Tensor) -> State:
        return state


class Filters(nn.Module):
    """A bank of filters over time for each head: [B, K, H * rows, T] -> [B, K, H, T, channels]."""

    reach: Tensor  # [H * channels, 1, taps]: zero on the taps beyond a head's own width

    def __init__(self, channels: int, half_widths: list[int], rows: int = 1) -> None:
        super().__init__()
        heads, widest = len(half_widths), max(half_widths)
        self.conv = nn.Conv1d(heads * rows, heads * channels, 2 * widest + 1, groups=heads, bias=False)
        reach = torch.arange(-widest, widest + 1).abs() <= torch.tensor(half_widths)[:, None]
        self.register_buffer("reach", reach.repeat_interleave(channels, 0)[:, None])

    def forward(self, weights: Tensor) -> Tensor:
        # Taps further out than the utterance is long meet only zeros.
        centre = self.reach.size(-1) // 2
        half = min(centre, weights.size(-1) - 1)
        taps = (self.conv.weight * self.reach)[..., centre - half : centre + half + 1]
        # On a CPU, a convolution that makes so wide a margin itself is much slower.
        padded = F.pad(weights.flatten(0, 1).to(taps.dtype), (half, half))
        filtered = F.conv1d(padded, taps, groups=self.conv.groups)
        return filtered.view(*weights.shape[:2], self.conv.groups, -1, weights.size(-1)).transpose(3, 4)


class Location(History):
    """Filters the last `window` weight vectors, oldest first, or the sum of all of them."""

    def __init__(
        self, dim: int, channels: int, half_widths: list[int], window: int = 1, cumulative: bool = False
    ) -> None:
        super().__init__()
        self.window, self.cumulative = window, cumulative
        self.filters = Filters(channels, half_widths, window)
        self.projection = nn.Parameter(torch.empty(len(half_widths), channels, dim))
        nn.init.uniform_(self.projection, -(channels**-0.5), channels**-0.5)

    def start(self, weights: Tensor) -> State:
        return (weights.repeat(1, 1, self.window, 1),)

    def read(self, state: State, mask: Tensor) -> tuple[Term, State]:
        return Term(None, self.filters(state[0]), self.projection), state

    def write(self, state: State, weights: Tensor) -> State:
        if self.cumulative:
            return (state[0] + weights,)
        return (torch.cat([state[0][:, :, weights.size(2) :], weights], 2),)


class Coverage(History):
    """How much weight each frame has had so far."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.projection = nn.Linear(1, dim)

    def start(self, weights: Tensor) -> State:
        return (weights,)

    def read(self, state: State, mask: Tensor) -> tuple[Term, State]:
        return Term(self.projection.bias, state[0][..., None], self.projection.weight.T[None]), state

    def write(self, state: State, weights: Tensor) -> State:
        return (state[0] + weights,)


class RecurrentLocation(History):
    """An LSTM that follows the filtered weights, pooled over time. Its state: weights, output and cell."""

    def __init__(self, dim: int, channels: int, half_width: int) -> None:
        super().__init__()
        self.filters = Filters(channels, [half_width])
        self.cell = nn.LSTMCell(channels, dim, bias=False)

    def start(self, weights: Tensor) -> State:
        zeros = self.cell.weight_hh.new_zeros(*weights.shape[:2], self.cell.hidden_size)
        return weights, zeros, zeros

    def read(self, state: State, mask: Tensor) -> tuple[Term, State]:
        weights, *memory = state
        pooled = (self.filters(weights).relu() * mask[..., None]).amax(3)  # [B, K, 1, channels]
        stepped = self.cell(pooled.flatten(0, 2), tuple(part.flatten(0, 1) for part in memory))
        output, cell = (part.unflatten(0, weights.shape[:2]) for part in stepped)
        return Term(output[:, :, None]), (weights, output, cell)

    def write(self, state: State, weights: Tensor) -> State:
        return weights, *state[1:]
