"""Mean and variance normalisation. It is a part of the model, so its statistics travel with the weights."""

from collections.abc import Iterable
from typing import Literal

import torch
from torch import Tensor, nn

from asrtool.tensors import Padded, zero_padding

Normalization = Literal["global", "level", "utterance_mean", "utterance", "none"]
LEAST_DEVIATION = 1e-2  # a bin that never changes must not be blown up
LARGEST_EXPONENT = 300  # float64 holds its power, whatever another tool's features are


class Normalizer(nn.Module):
    """`global` uses the training set's mean and deviation, and `utterance` each utterance's own.

    `utterance_mean` takes away the utterance's mean, which is mostly its microphone and room, and divides
    by the training set's deviation. `level` takes away only its loudness, one number, and then works as
    `global` does: in a short utterance the mean spectrum is mostly the words themselves.

    When `causal`, a frame has the mean of the frames up to it in place of the utterance's.
    """

    mean: Tensor  # [F]
    deviation: Tensor  # [F]

    def __init__(self, kind: Normalization, bins: int, causal: bool = False) -> None:
        super().__init__()
        self.kind, self.has_statistics = kind, kind not in ("utterance", "none")
        self.running = causal and kind in ("level", "utterance_mean")
        self.streams = self.running or kind in ("global", "none")
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("deviation", torch.ones(bins))

    def fit(self, utterances: Iterable[Tensor]) -> None:
        """Take the statistics from matrices [T, F]."""
        if not self.has_statistics:
            return
        moments, count = torch.zeros(2, len(self.mean), dtype=torch.float64), 0
        for features in utterances:
            features = features.double()
            if self.running:
                features = features - self._running_mean(features, self.start())[0]
            elif self.kind == "utterance_mean":
                features = features - features.mean(0)
            elif self.kind == "level":
                features = features - features.mean()
            moments += torch.stack([features.sum(0), features.square().sum(0)])
            count += len(features)
        mean, square = moments / count
        self.mean.copy_(mean)
        self.deviation.copy_((square - mean.square()).clamp(min=LEAST_DEVIATION**2).sqrt())

    def forward(self, features: Padded) -> Padded:
        """[B, T, F], with zeros in the result's padding."""
        mask = features.mask()
        count = mask.sum(1).clamp(min=1)[:, None, None]
        mean, deviation = self.mean, self.deviation
        if self.running:
            mean = mean + self._running_mean(features.values, self.start())[0]
        elif self.kind in ("utterance", "utterance_mean"):
            mean = zero_padding(features.values, mask).sum(1, keepdim=True) / count
        elif self.kind == "level":
            loudness = zero_padding(features.values.mean(2, keepdim=True), mask).sum(1, keepdim=True) / count
            mean = mean + loudness
        centred = zero_padding(features.values - mean, mask)
        if self.kind == "utterance":
            deviation = (centred.square().sum(1, keepdim=True) / count).sqrt().clamp(min=LEAST_DEVIATION)
        return Padded(centred / deviation, features.lengths)

    def start(self) -> Tensor:
        """The sums of no frames."""
        return self.mean.new_zeros(1, dtype=torch.float64)

    def step(self, features: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """The next frames [T, F] of one utterance, of which there is at least one."""
        mean, sums = self._running_mean(features, sums) if self.running else (0, sums)
        return (features - (self.mean + mean)) / self.deviation, sums

    def _running_mean(self, features: Tensor, sums: Tensor) -> tuple[Tensor, Tensor]:
        """[..., T, F] -> [..., T, F or 1], and the sums to go on from.

        A frame counts by its amplitude, so the mean settles with the first word, after any length of quiet.
        """
        level = features.mean(-1, keepdim=True).double()
        weight = (level / 2).clamp(-LARGEST_EXPONENT, LARGEST_EXPONENT).exp()
        terms = torch.cat([weight, weight * (level if self.kind == "level" else features)], -1)
        totals = terms.cumsum(-2) + sums.to(terms.device)
        return (totals[..., 1:] / totals[..., :1]).to(features.dtype), totals[..., -1, :]
