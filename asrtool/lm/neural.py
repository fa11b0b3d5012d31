"""Transformer and LSTM language models: attention decoders with no audio to attend to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from asrtool.attention.multihead import KeyValues
from asrtool.config import Config, parse_config, read_versioned
from asrtool.data.batches import sorted_batches
from asrtool.errors import UserError
from asrtool.lm.units import REMEDY, token_names
from asrtool.models.decoder import Decoder, DecoderConfig
from asrtool.models.layers import AttentionStackConfig, Blocks, DropoutRate, LstmStack
from asrtool.models.transformer import Block, TransformerDecoder, TransformerDecoderConfig
from asrtool.runtime.accelerate import accelerate
from asrtool.runtime.weights import load_weights
from asrtool.tensors import Padded, pad, reorder
from asrtool.text.tokens import Tokenizer, Vocabulary

FORMAT_VERSION = 1
CONFIG, WEIGHTS, TOKENS = "lm.yaml", "lm.safetensors", "tokens.txt"
SCORED_AT_ONCE = 2**24  # tokens times the vocabulary's size


class TransformerLmConfig(AttentionStackConfig):
    kind: Literal["transformer"] = "transformer"
    layers: PositiveInt = 4

    def build(self, vocabulary: Vocabulary) -> Decoder:
        return TransformerLm(TransformerDecoderConfig(**self.settings()), vocabulary)


class LstmLmConfig(Config):
    kind: Literal["lstm"] = "lstm"
    layers: PositiveInt = 2
    dim: PositiveInt = 512
    dropout: DropoutRate = 0.2

    def build(self, vocabulary: Vocabulary) -> Decoder:
        return LstmLm(self, vocabulary)


class NeuralLmConfig(Config):
    model: TransformerLmConfig | LstmLmConfig = TransformerLmConfig()


class _SelfBlock(Block):
    def forward(self, x: Tensor, bias: Tensor | None, source: Any = None, *others: Any) -> Tensor:
        return super().forward(x, bias, None, *others)


class TransformerLm(TransformerDecoder):
    def __init__(self, config: TransformerDecoderConfig, vocabulary: Vocabulary) -> None:
        super().__init__(config, 0, vocabulary)
        self.blocks = Blocks(_SelfBlock(config) for _ in range(config.layers))
        self.head_shape = (config.heads, 0, config.dim // config.heads)

    def _sources(self, encoded: Padded) -> tuple[list[KeyValues], Tensor]:
        """No frames, in the shape that the caches take theirs from."""
        nothing = encoded.values.new_zeros(len(encoded.lengths), *self.head_shape)
        return [KeyValues(nothing, nothing)] * len(self.blocks), nothing


class _LstmState(NamedTuple):
    lstm: Tensor  # [B, K, layers, 2, dim]
    log_probs: Tensor  # [B, K, V]


class LstmLm(Decoder):
    def __init__(self, config: LstmLmConfig, vocabulary: Vocabulary) -> None:
        super().__init__(DecoderConfig(), vocabulary)
        self.embedding = nn.Embedding(vocabulary.size, config.dim)
        self.lstm = LstmStack(config.dim, config.dim, config.layers)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.dim, vocabulary.size)

    def token_tables(self) -> list[nn.Module]:
        return [self.embedding, self.classifier]

    def forward(self, encoded: Padded, inputs: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        state, outputs = self.lstm.start(len(inputs), 1), []
        for embedded in self.dropout(self.embedding(inputs)).split(1, 1):
            output, state = self.lstm(embedded, state)
            outputs.append(output)
        return self.classifier(self.dropout(torch.cat(outputs, 1)))

    def start(self, encoded: Padded, beam: int) -> _LstmState:
        return self._step(self.lstm.start(len(encoded.lengths), beam), self.start_tokens(encoded, beam))

    def advance(self, state: _LstmState, parent: Tensor, token: Tensor) -> _LstmState:
        return self._step(reorder(state.lstm, parent), token)

    def _step(self, lstm: Tensor, token: Tensor) -> _LstmState:
        output, lstm = self.lstm(self.embedding(token), lstm)
        return _LstmState(lstm, self.classifier(output).log_softmax(-1, dtype=torch.float32))


class NeuralLm(nn.Module):
    """A scorer, and a model for the trainer."""

    silence: Tensor  # stands for the encoder's output, whose precision need not be this model's

    def __init__(self, config: NeuralLmConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.network = config.model.build(vocabulary)
        self.register_buffer("silence", torch.zeros(1), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.silence.device

    def losses(self, sentences: Padded) -> Tensor:
        """[B]: each sentence's negative log-probability, with its end."""
        return self.network.loss(Padded(self.silence, sentences.lengths), sentences, smooth=False)

    def forward(self, sentences: Padded) -> dict[str, Tensor]:
        return {"loss": self.losses(sentences).sum()}

    @torch.no_grad()
    def log_prob(self, sentences: Sequence[Sequence[int]]) -> float:
        """Of all the sentences together."""
        most = SCORED_AT_ONCE / max(self.network.vocabulary.size, 2**10)
        batches = (
            pad([torch.tensor(sentences[index], dtype=torch.long) for index in indices])
            for indices in sorted_batches([len(tokens) + 1 for tokens in sentences], most)
        )
        return -sum(self.losses(batch.to(self.device)).sum().item() for batch in batches)

    def start(self, encoded: Padded, beam: int) -> Any:
        return self.network.start(Padded(self.silence, encoded.lengths), beam)

    def score(self, state: Any, shortlist: Tensor | None) -> Tensor:
        return self.network.score(state, shortlist)

    def advance(self, state: Any, parent: Tensor, token: Tensor) -> Any:
        return self.network.advance(state, parent, token)


def token_list(tokenizer: Tokenizer) -> str:
    return "".join(f"{name}\n" for name in token_names(tokenizer))


def load_neural(directory: Path, tokenizer: Tokenizer, device: torch.device) -> NeuralLm:
    """From the directory that `asrtool lm --config` was given, or the `model` in it."""
    folder = directory / "model" if (directory / "model" / WEIGHTS).is_file() else directory
    if not (folder / WEIGHTS).is_file():
        raise UserError(
            f"{directory}: not a language model, as it has no {WEIGHTS}; "
            "give an ARPA file, or the output of a finished `asrtool lm --config`"
        )
    config = parse_config(
        NeuralLmConfig, read_versioned(folder / CONFIG, FORMAT_VERSION), str(folder / CONFIG)
    )
    if (folder / TOKENS).read_bytes().split() != token_list(tokenizer).encode().split():
        raise UserError(
            f"{directory}: it was made for another model's tokens, those in {folder / TOKENS}; {REMEDY}"
        )
    model = NeuralLm(config, tokenizer.vocabulary)
    try:
        model.load_state_dict(load_weights(folder / WEIGHTS))
    except RuntimeError:
        raise UserError(
            f"{folder / WEIGHTS}: not the weights of {CONFIG}; copy the directory again"
        ) from None
    accelerate(model.to(device))
    return model.eval().requires_grad_(False)
