"""What every front end and every encoder declares."""

from typing import Any

from torch import Tensor, nn

from asrtool.tensors import Padded


class Encoder(nn.Module):
    """Maps `Padded` frames [B, T, input_dim] to `Padded` frames [B, T / stride, dim].

    In evaluation an utterance's output depends neither on its batch nor on what is in the padding.
    The limits below count input frames. A part that has one sets it.
    """

    max_frames: int | None = None  # the longest input
    window: int | None = None  # every input is padded to this length, and costs as much
    context: int | None = None  # output t reads only inputs this near to t * stride; None is all of them
    lookahead: int | None = None  # and, where this is less than `context`, only this far ahead
    streams = False  # whether it has `start` and `step`; a front end needs only a `context` to stream
    chunks: tuple[int, ...] | None = None  # the sizes that it is trained at, in output frames, if they matter
    capturable = True  # whether training may record it as a CUDA graph
    reads_samples = False  # its input is no spectrum, so SpecAugment masks its output instead

    def __init__(self, dim: int, stride: int = 1) -> None:
        super().__init__()
        self.dim, self.stride = dim, stride

    @property
    def middle_block(self) -> nn.Module | None:
        """The block halfway up, if it gives a tensor of the output's shape."""
        return None

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """[B] -> [B], about lengths / stride, unless there is a window."""
        return (lengths + self.stride - 1) // self.stride

    def start(self) -> Any:
        """The state of one utterance before its first chunk: nested tuples and lists of tensors [1, ...]."""
        raise NotImplementedError

    def step(self, chunk: Padded, state: Any) -> tuple[Padded, Any]:
        """The output for the next frames of B utterances, whose states are joined along axis 0.

        The new state has the shapes of the old one, which is not changed. Only a last chunk has padding.
        """
        raise NotImplementedError
