"""What every encoder offers."""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Maps `Padded` frames [B, T, input_dim] to `Padded` frames [B, T / stride, dim].

    In evaluation an utterance's output depends neither on its batch nor on what is in the padding.
    """

    def __init__(self, dim: int, stride: int = 1) -> None:
        super().__init__()
        self.dim, self.stride = dim, stride

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.stride - 1) // self.stride
