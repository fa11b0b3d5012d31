"""What the layers of a streaming encoder keep from one chunk to the next."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Cached(ABC):
    """A layer that reads frames from before its chunk."""

    @abstractmethod
    def tail_shape(self, left: int) -> tuple[int, int]:
        """The frames that it keeps, and their width, if attention reaches `left` frames back."""


class Cache:
    """Each `Cached` layer's latest frames [B, frames, width], in the order in which the layers run."""

    def __init__(self, tails: list[Tensor]) -> None:
        self._before = iter(tails)
        self.after: list[Tensor] = []  # the same, once this step is done

    def prepend(self, x: Tensor) -> Tensor:
        """x [B, C, width] after the next layer's kept frames. As many of the last ones are kept in turn."""
        joined = torch.cat([next(self._before), x], 1)
        self.after.append(joined[:, x.size(1) :])
        return joined
