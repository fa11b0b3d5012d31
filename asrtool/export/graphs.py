"""The modules that become ONNX graphs. Their inputs and outputs are those of NeMo's exports.

N counts samples, J is the joint network's width, and L counts the predictor's layers or labels.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrtool.export.transcribe import STATES
from asrtool.features.spectral import AudioFeaturesConfig, compute_batch
from asrtool.models.layers import LstmStack
from asrtool.models.model import Model
from asrtool.models.transducer import TransducerHead
from asrtool.tensors import Padded

FREE = torch.export.Dim.DYNAMIC
LEAST_FRAMES = 2  # of the encoder: shorter input is padded, since a convolution would fail on it


class EncoderGraph(nn.Module):
    """Samples [B, N], or with no `features` their frames [B, F, T], to the head's outputs.

    Those are CTC's log-probabilities [B, T, V], or a transducer's projected frames [B, J, T].
    """

    input_names = ("audio_signal", "length")

    def __init__(self, model: Model, features: AudioFeaturesConfig | None) -> None:
        super().__init__()
        self.model, self.features = model, features
        self.output_names = ("outputs" if model.transducer else "logprobs", "encoded_lengths")
        self.free_axes = ({0: FREE, 1 if features else 2: FREE}, {0: FREE})
        frames = next(n for n in range(1, 1000) if model.output_lengths(torch.tensor(n)) >= LEAST_FRAMES)
        self.least = frames * features.hop + features.fft_size if features else frames

    def example(self) -> tuple[Tensor, ...]:
        size = 3 * self.least + 1
        shape = (2, size) if self.features else (2, len(self.model.normalizer.mean), size)
        return torch.zeros(shape), torch.tensor([size, size])

    def forward(self, signal: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        signal = F.pad(signal, (0, self.least))
        if self.features:
            frames = compute_batch(Padded(Padded(signal, lengths).zero_padding(), lengths), self.features)
        else:
            frames = Padded(signal.mT, lengths)
        encoded = self.model.encode(frames)
        if self.model.transducer:
            return self.model.transducer.project(encoded).mT, encoded.lengths
        assert self.model.ctc
        return self.model.ctc(encoded).values, encoded.lengths


class JointGraph(nn.Module):
    """One step of a transducer's predictor and joint network."""

    input_names = ("encoder_outputs", "targets", "target_length", *STATES)
    output_names = ("outputs", "output_states_1", "output_states_2")
    free_axes = ({0: FREE}, {0: FREE}, {0: FREE}, {1: FREE}, {1: FREE})

    def __init__(self, head: TransducerHead) -> None:
        super().__init__()
        self.head = head

    def example(self) -> tuple[Tensor, ...]:
        frame = torch.zeros(2, self.head.from_frames.out_features, 1)
        states = self._split(self.head.predictor.start(2, 1))
        tokens, lengths = torch.zeros(2, 1, dtype=torch.int32), torch.ones(2, dtype=torch.int32)
        return frame, tokens, lengths, *(state.contiguous().clone() for state in states)

    def forward(
        self, frame: Tensor, token: Tensor, _: Tensor, first: Tensor, second: Tensor
    ) -> tuple[Tensor, ...]:
        """frame [B, J, 1], token [B, 1] and states [L, B, dim] -> [B, 1, 1, V + durations], and states."""
        head, vocabulary = self.head, self.head.vocabulary
        # NeMo's searches start from the blank, and never feed it again.
        token = token.long().masked_fill(token == vocabulary.blank, vocabulary.start)
        prediction, state = head.predict(token, self._join(first, second))
        scores = head.joint(frame.mT, prediction)
        if head.durations:
            scores = torch.cat([scores, self._by_frames(head.duration_logits(frame.mT, prediction))], 2)
        return scores[:, None], *self._split(state)

    def _by_frames(self, logits: Tensor) -> Tensor:
        """Log-probabilities in which place n is a move of n frames."""
        durations = self.head.durations
        places = [durations.index(n) if n in durations else len(durations) for n in range(max(durations) + 1)]
        return F.pad(logits.log_softmax(2), (0, 1), value=-math.inf)[..., places]

    def _split(self, state: Tensor) -> tuple[Tensor, ...]:
        """An LSTM's outputs and cells. A stateless predictor has no use for the second."""
        if isinstance(self.head.predictor, LstmStack):
            return state[:, 0].permute(2, 1, 0, 3).unbind()
        return state.transpose(0, 1), torch.zeros_like(state.transpose(0, 1))

    def _join(self, first: Tensor, second: Tensor) -> Tensor:
        if isinstance(self.head.predictor, LstmStack):
            return torch.stack([first, second]).permute(2, 1, 0, 3)[:, None]
        return first.transpose(0, 1)
