"""The transducer head: a predictor over the labels so far, a joint network, and the exact loss.

J is the joint network's width. A cell (t, u) of the lattice is frame t with u labels emitted.
"""

import math
from collections.abc import Sequence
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
UNREACHABLE = -1e12  # a log-probability; minus infinity would make gradients NaN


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
    # With these it also predicts how many frames to move on, as a token-and-duration transducer (TDT).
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
        if self.durations:
            return duration_loss(lattice, self.durations, encoded.lengths, targets.lengths)
        return lattice_loss(lattice[..., 0], lattice[..., 1], encoded.lengths, targets.lengths)

    def _move_scores(self, frames: Tensor, predicted: Tensor, moves: Tensor) -> Tensor:
        """[B, U + 1, T, 2 + durations]: the log-probabilities of the two moves, and of each duration."""
        cells = frames[:, None], predicted[:, :, None]
        scores = self.joint(*cells).gather(3, moves[:, :, None].expand(-1, -1, frames.size(1), -1))
        if not self.durations:
            return scores
        return torch.cat([scores, self.duration_logits(*cells).log_softmax(3, dtype=torch.float32)], 3)


def lattice_loss(blank: Tensor, label: Tensor, frames: Tensor, labels: Tensor) -> Tensor:
    """[B] from the log-probabilities [B, U + 1, T] of each cell's two moves; frames and labels are lengths.

    The loop is over labels: leaving(t) = logaddexp(leaving(t - 1), arriving(t)) + blank(t) has a closed form.
    """
    blanks, emissions = blank.double().unbind(1), label.double().unbind(1)
    leaving = [blanks[0].cumsum(1)]  # for each u, [B, T]: being in (t, u) and taking its blank
    for before, emission, staying in zip(blanks, emissions, blanks[1:], strict=False):
        leaving.append(running_logaddexp(leaving[-1] - before + emission, staying))
    return -torch.stack(leaving, 1)[torch.arange(len(frames)), labels, frames - 1].float()


def duration_loss(lattice: Tensor, durations: Sequence[int], frames: Tensor, labels: Tensor) -> Tensor:
    """[B] from the log-probabilities [B, U + 1, T, 2 + durations] of the blank, the label and each duration.

    The paths are those of the searches: a label moves on by its duration, a blank by at least one frame,
    and a path ends when it moves past the last frame. The loop is over frames, since labels of duration 0
    have the closed form of `lattice_loss`. M counts the moves that leave a frame.
    """
    blank, label, duration = lattice.double().split([1, 1, len(durations)], 3)
    moving = [index for index, step in enumerate(durations) if step]
    steps = [max(step, 1) for step in durations] + [durations[index] for index in moving]
    moves = torch.cat([blank + duration, label + duration[..., moving]], 3).unbind(2)  # [B, U + 1, M] each
    stays = (label[..., 0] + duration[..., durations.index(0)]).unbind(2) if 0 in durations else None

    nowhere = torch.full_like(blank[:, :, 0, 0], UNREACHABLE)
    landing = [[nowhere] for _ in range(len(moves) + max(steps))]  # at each frame, [B, U + 1] for each move
    landing[0].append(F.pad(nowhere[:, 1:], (1, 0)))
    leaving = []
    for now, move in enumerate(moves):
        present = torch.stack(landing[now]).logsumexp(0)
        if stays:
            present = running_logaddexp(present, stays[now]) - stays[now]
        by_blank, by_label = (present[..., None] + move).split([len(durations), len(moving)], 2)
        leaving.append(torch.cat([by_blank, F.pad(by_label, (0, 0, 1, 0), value=UNREACHABLE)[:, :-1]], 2))
        for step, scores in zip(steps, leaving[now].unbind(2), strict=True):
            landing[now + step].append(scores)

    complete = torch.stack(leaving, 2)[torch.arange(len(frames)), labels]  # [B, T, M]
    left = frames[:, None, None] - torch.arange(len(moves))[:, None]  # [B, T, 1]
    ends = ((left > 0) & (left <= torch.tensor(steps))).to(complete.device)
    total = complete.masked_fill(~ends, UNREACHABLE).logsumexp((1, 2))
    return -total.masked_fill(total < UNREACHABLE / 2, -math.inf).float()
