"""What the layers of a streaming encoder keep from one chunk to the next."""

import torch
from torch import Tensor


class Cached:
    """A layer that reads frames from before its chunk."""

    def tail_shape(self, left: int) -> tuple[int, int]:
        """The frames that it keeps, and their width, if attention reaches `left` frames back."""
        raise NotImplementedError


class Cache(dict[Cached, Tensor]):
    """Each layer's latest frames [B, frames, width], during one step. No tensor in it is ever changed."""

    def prepend(self, layer: Cached, x: Tensor) -> Tensor:
        """x [B, C, width] after the layer's kept frames. As many of the last ones are kept in their place."""
        joined = torch.cat([self[layer], x], 1)
        self[layer] = joined[:, x.size(1) :]
        return joined
