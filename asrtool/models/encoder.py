"""What every front end and every encoder declares."""

from torch import Tensor, nn


class Encoder(nn.Module):
    """Maps `Padded` frames [B, T, input_dim] to `Padded` frames [B, T / stride, dim].

    In evaluation an utterance's output depends neither on its batch nor on what is in the padding.
    The limits below count input frames. A part that has one sets it.
    """

    max_frames: int | None = None  # the longest input
    window: int | None = None  # every input is padded to this length, and costs as much
    context: int | None = None  # output t reads only inputs this near to t * stride; None is all of them
    capturable = True  # whether training may record it as a CUDA graph
    reads_samples = False  # its input is no spectrum, so SpecAugment masks its output instead

    def __init__(self, dim: int, stride: int = 1) -> None:
        super().__init__()
        self.dim, self.stride = dim, stride

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """[B] -> [B], at most lengths / stride rounded up, unless there is a window."""
        return (lengths + self.stride - 1) // self.stride
