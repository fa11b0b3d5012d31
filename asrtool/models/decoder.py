"""What the attention decoders share: the loss, and their part in beam search."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import ConfigDict, PositiveInt
from torch import Tensor

from asrtool.config import Config, Fraction, PluginConfig
from asrtool.models.head import Head
from asrtool.models.prompt import PromptConfig
from asrtool.tensors import Padded
from asrtool.text.tokens import Vocabulary

IGNORED = -100  # the target that `cross_entropy` skips


class DecoderConfig(Config):
    label_smoothing: Fraction = 0.1
    max_tokens: PositiveInt | None = None  # a limit on the output, beside the one that follows the frames
    prompt: PromptConfig | None = None  # only a Transformer decoder reads one


class PluginDecoderConfig(PluginConfig, DecoderConfig):
    """A decoder of your own. Its other keys are those of the class that `kind` names."""

    model_config = ConfigDict(extra="allow")
    base: ClassVar[type[Config]] = DecoderConfig


class Decoder(Head):
    """A head, and a scorer whose state has `log_probs` [B, K, V]."""

    max_positions: int | None = None  # the most tokens that it reads, with the start and the prompt
    attention_layers = 1  # how many layers' heads follow one another in its attention maps
    capturable = True  # whether training may record it as a CUDA graph

    def __init__(self, config: DecoderConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.label_smoothing, self.max_tokens = config.label_smoothing, config.max_tokens
        self.prompt = config.prompt

    @abstractmethod
    def forward(self, encoded: Padded, inputs: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        """inputs [B, U] -> logits [B, U, V]. Attention weights [B, H, U, T] are appended to `maps`."""

    @abstractmethod
    def start(self, encoded: Padded, beam: int) -> Any: ...

    @abstractmethod
    def advance(self, state: Any, parent: Tensor, token: Tensor) -> Any: ...

    def loss(self, encoded: Padded, targets: Padded, smooth: bool = True) -> Tensor:
        """[B]: the cross-entropy of each transcript and its end, summed over the tokens."""
        logits = self(encoded, self._inputs(targets)).float().flatten(0, 1)
        wanted = F.pad(targets.values, (0, 1))
        wanted = wanted.masked_fill(~Padded(wanted, targets.lengths).mask(), self.vocabulary.end)
        wanted = wanted.masked_fill(~Padded(wanted, targets.lengths + 1).mask(), IGNORED)
        smoothing = self.label_smoothing if smooth else 0
        losses = F.cross_entropy(logits, wanted.flatten(), reduction="none", label_smoothing=smoothing)
        return losses.view_as(wanted).sum(1)

    def attention_maps(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B, heads, U + 1, T]: where each token, and the end, looked. Layers follow one another as heads."""
        maps: list[Tensor] = []
        self(encoded, self._inputs(targets), maps)
        return torch.cat(maps, 1).float()

    def _inputs(self, targets: Padded) -> Tensor:
        return F.pad(targets.values, (1, 0), value=self.vocabulary.start)

    def start_tokens(self, encoded: Padded, beam: int) -> Tensor:
        return torch.full((len(encoded.lengths), beam), self.vocabulary.start, device=encoded.values.device)

    def score(self, state: Any, shortlist: Tensor | None) -> Tensor:
        return state.log_probs if shortlist is None else state.log_probs.gather(2, shortlist)
