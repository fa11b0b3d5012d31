"""What every head declares."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from asrtool.tensors import Padded


class Head(nn.Module, ABC):
    """Learns transcripts from the encoder's output."""

    @abstractmethod
    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]: a sum for each utterance, so that batches add up."""

    def token_tables(self) -> list[nn.Module]:
        """The layers whose weights have a row for each token of the vocabulary."""
        return []


def token_weights(model: nn.Module) -> set[str]:
    """The names of the weights in `model` that have a row for each token."""
    tables = [table for head in model.modules() if isinstance(head, Head) for table in head.token_tables()]
    weights = {weight for table in tables for weight in table.parameters()}
    return {name for name, weight in model.named_parameters(remove_duplicate=False) if weight in weights}
