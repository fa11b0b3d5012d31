"""The speller of Listen, Attend and Spell: LSTM layers fed the last token and the attention's context."""

from typing import Any, Literal, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from asrtool.attention.recurrent import Attention, AttentionConfig, LocationConfig
from asrtool.config import Fraction, PluginConfig
from asrtool.models.decoder import Decoder, DecoderConfig
from asrtool.models.layers import DropoutRate, LstmStack, build_part
from asrtool.tensors import Padded, map_tensors, reorder
from asrtool.text.tokens import Vocabulary


class RnnDecoderConfig(DecoderConfig):
    kind: Literal["rnn"] = "rnn"
    layers: PositiveInt = 2
    dim: PositiveInt = 512
    dropout: DropoutRate = 0.1
    attention: AttentionConfig | PluginConfig = LocationConfig()
    sampling: Fraction = 0  # scheduled sampling: how often training feeds the decoder its own last guess

    def build(self, encoder_dim: int, vocabulary: Vocabulary) -> Decoder:
        return RnnDecoder(self, encoder_dim, vocabulary)


class Recurrence(NamedTuple):
    lstm: Tensor  # [B, K, layers, 2, dim]
    attention: Any  # its state


class DecodingState(NamedTuple):
    keys: Any  # the attention's
    recurrence: Recurrence
    log_probs: Tensor  # [B, K, V]


class RnnDecoder(Decoder):
    attention: Attention

    def __init__(self, config: RnnDecoderConfig, encoder_dim: int, vocabulary: Vocabulary) -> None:
        super().__init__(config, vocabulary)
        self.sampling = config.sampling
        self.embedding = nn.Embedding(vocabulary.size, config.dim)
        self.attention = build_part(config.attention, Attention, encoder_dim, config.dim, config.dim)
        self.lstm = LstmStack(config.dim + encoder_dim, config.dim, config.layers)
        self.dropout = nn.Dropout(config.dropout)
        self.classifier = nn.Linear(config.dim + encoder_dim, vocabulary.size)

    def token_tables(self) -> list[nn.Module]:
        return [self.embedding, self.classifier]

    def _first(self, keys: Any, batch: int, beam: int) -> Recurrence:
        return Recurrence(self.lstm.start(batch, beam), self.attention.start(keys, beam))

    def _step(self, keys: Any, recurrence: Recurrence, token: Tensor) -> tuple[Tensor, Tensor, Recurrence]:
        """token [B, K] -> the classifier's input [B, K, dim + D], weights [B, K, H, T], a recurrence."""
        embedded = self.dropout(self.embedding(token))
        query = recurrence.lstm[:, :, 0, 0]
        context, weights, attention = self.attention.step(keys, query, embedded, recurrence.attention)
        output, lstm = self.lstm(torch.cat([embedded, context], -1), recurrence.lstm)
        return torch.cat([output, context], -1), weights, Recurrence(lstm, attention)

    def forward(self, encoded: Padded, inputs: Tensor, maps: list[Tensor] | None = None) -> Tensor:
        keys = self.attention.prepare(encoded)
        recurrence = self._first(keys, len(inputs), 1)
        outputs: list[Tensor] = []
        all_weights = []
        for token in inputs.split(1, 1):
            if self.training and self.sampling and outputs:
                guess = self.classifier(outputs[-1]).argmax(-1)
                sampled = torch.rand(token.shape, device=token.device) < self.sampling
                token = torch.where(sampled, guess, token)
            output, weights, recurrence = self._step(keys, recurrence, token)
            outputs.append(output)
            all_weights.append(weights)
        if maps is not None:
            maps.append(torch.cat(all_weights, 1).transpose(1, 2))
        return self.classifier(self.dropout(torch.cat(outputs, 1)))

    def start(self, encoded: Padded, beam: int) -> DecodingState:
        keys = self.attention.prepare(encoded)
        token = self.start_tokens(encoded, beam)
        return self._scored_step(keys, self._first(keys, len(token), beam), token)

    def advance(self, state: DecodingState, parent: Tensor, token: Tensor) -> DecodingState:
        recurrence = map_tensors(lambda x: reorder(x, parent), state.recurrence)
        return self._scored_step(state.keys, recurrence, token)

    def _scored_step(self, keys: Any, recurrence: Recurrence, token: Tensor) -> DecodingState:
        output, _, recurrence = self._step(keys, recurrence, token)
        return DecodingState(keys, recurrence, self.classifier(output).log_softmax(-1, dtype=torch.float32))
