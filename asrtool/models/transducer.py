"""The transducer head: a predictor over the labels so far, a joint network, and the exact loss.

J is the joint network's width. A cell (t, u) of the lattice is frame t with u labels emitted.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from asrtool.config import Config
from asrtool.models.head import Head
from asrtool.models.layers import DropoutRate, LstmStack
from asrtool.tensors import Padded, running_logaddexp
from asrtool.text.tokens import Vocabulary

JOINT_VALUES_AT_ONCE = 1 << 24  # a larger lattice is computed in pieces, and again for its gradient


class LstmPredictorConfig(Config):
    kind: Literal["lstm"] = "lstm"
    dim: PositiveInt = 512
    layers: PositiveInt = 1


class StatelessPredictorConfig(Config):
    kind: Literal["stateless"] = "stateless"
    dim: PositiveInt = 512
    context: PositiveInt = 2  # how many labels it sees


class TransducerConfig(Config):
    predictor: LstmPredictorConfig | StatelessPredictorConfig = LstmPredictorConfig()
    joint_dim: PositiveInt = 320
    activation: Literal["tanh", "relu"] = "tanh"
    # An imported model may also predict how many frames to move on. It then has no loss.
    durations: tuple[NonNegativeInt, ...] = ()
    dropout: DropoutRate = 0.1


class LastLabels(nn.Module):
    """A linear layer and ReLU over the last few embeddings, which are its state: [B, K, context * dim]."""

    def __init__(self, dim: int, context: int) -> None:
        super().__init__()
        self.mix = nn.Linear(context * dim, dim)

    def start(self, batch: int, beam: int) -> Tensor:
        return self.mix.weight.new_zeros(batch, beam, self.mix.in_features)

    def forward(self, x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.cat([state[..., x.size(-1) :], x], -1)
        return self.mix(state).relu(), state


class TransducerHead(Head):
    def __init__(self, config: TransducerConfig, encoder_dim: int, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        predictor = config.predictor
        self.embedding = nn.Embedding(vocabulary.size, predictor.dim)
        self.predictor = (
            LstmStack(predictor.dim, predictor.dim, predictor.layers)
            if predictor.kind == "lstm"
            else LastLabels(predictor.dim, predictor.context)
        )
        self.dropout = nn.Dropout(config.dropout)
        self.from_frames = nn.Linear(encoder_dim, config.joint_dim)
        self.from_labels = nn.Linear(predictor.dim, config.joint_dim, bias=False)
        self.activation = torch.tanh_ if config.activation == "tanh" else torch.relu_
        self.classifier = nn.Linear(config.joint_dim, vocabulary.size)
        self.durations = config.durations
        if config.durations:
            self.duration = nn.Linear(config.joint_dim, len(config.durations))

    def token_tables(self) -> list[nn.Module]:
        return [self.embedding, self.classifier]

    def project(self, encoded: Padded) -> Tensor:
        """[B, T, J]"""
        return self.from_frames(encoded.zero_padding())

    def predict(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """token [B, K] -> [B, K, J] and the next state, [B, K, ...]. None is the state before any token."""
        if state is None:
            state = self.predictor.start(*token.shape)
        output, state = self.predictor(self.dropout(self.embedding(token)), state)
        return self.from_labels(self.dropout(output)), state

    def joint(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """[..., J] and [..., J] -> log-probabilities [..., V]."""
        return self.classifier(self.activation(frames + predictions)).log_softmax(-1, dtype=torch.float32)

    def duration_logits(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """[..., J] and [..., J] -> [..., durations]."""
        return self.duration(self.activation(frames + predictions))

    def frames_to_move(self, frames: Tensor, predictions: Tensor) -> Tensor:
        """[..., J] and [..., J] -> the likeliest duration [...]."""
        choice = self.duration_logits(frames, predictions).argmax(-1)
        return choice.new_tensor(self.durations)[choice]

    def loss(self, encoded: Padded, targets: Padded) -> Tensor:
        """[B]: minus the log-probability of each transcript, over all its alignments."""
        labels = targets.values[:, : int(targets.lengths.max())]
        state, predictions = None, []
        for token in F.pad(labels, (1, 0), value=self.vocabulary.start).split(1, 1):
            prediction, state = self.predict(token, state)
            predictions.append(prediction)
        frames, predicted = self.project(encoded), torch.cat(predictions, 1)
        # The two moves out of a cell: blank, and the next label.
        moves = F.pad(F.pad(labels, (0, 1))[..., None], (1, 0), value=self.vocabulary.blank)  # [B, U + 1, 2]

        values_a_frame = predicted.shape[:2].numel() * max(self.classifier.weight.shape)
        pieces = frames.split(max(1, JOINT_VALUES_AT_ONCE // values_a_frame), 1)
        if len(pieces) == 1:
            lattice = self._move_scores(frames, predicted, moves)
        else:
            scores = [checkpoint(self._move_scores, p, predicted, moves, use_reentrant=False) for p in pieces]
            lattice = torch.cat(scores, 2)
        return lattice_loss(lattice[..., 0], lattice[..., 1], encoded.lengths, targets.lengths)

    def _move_scores(self, frames: Tensor, predicted: Tensor, moves: Tensor) -> Tensor:
        """[B, U + 1, T, 2]"""
        log_probs = self.joint(frames[:, None], predicted[:, :, None])
        return log_probs.gather(3, moves[:, :, None].expand(-1, -1, frames.size(1), -1))


def lattice_loss(blank: Tensor, label: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    """[B] from the log-probabilities [B, U + 1, T] of each cell's two moves; frames and labels are lengths.

    The loop is over labels: leaving(t) = logaddexp(leaving(t - 1), arriving(t)) + blank(t) has a closed form.
    """
    blanks, emissions = blank.double().unbind(1), label.double().unbind(1)
    leaving = [blanks[0].cumsum(1)]  # for each u, [B, T]: being in (t, u) and taking its blank
    for before, emission, staying in zip(blanks, emissions, blanks[1:], strict=False):
        leaving.append(running_logaddexp(leaving[-1] - before + emission, staying))
    return -torch.stack(leaving, 1)[torch.arange(len(frames)), labels, frames - 1].float()
