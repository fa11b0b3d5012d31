"""Whether an export computes what its source does: both score the same clips, and the scores are compared."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from asrtool.checkpoints.model_dir import System
from asrtool.errors import UserError
from asrtool.features.spectral import AudioFeaturesConfig, ExternalConfig, compute_features
from asrtool.models.model import Model
from asrtool.tensors import Padded

CLIP_SECONDS = (4.31, 0.93, 2.17)  # a batch of these has padding, and no length that was traced
DECODER_STEPS = 12
# Of the spread of the source's log-probabilities over time. fp32 rounds by about 1e-5 of it, int8 by 0.02 to
# 0.26 in the models tried, and scores that have nothing to do with the audio are off by 1 or more.
MOST_ERROR = {"fp32": 0.005, "int8": 0.5}
LEAST_SPREAD = 0.01


def audio_features(system: System) -> AudioFeaturesConfig:
    if isinstance(system.config.features, ExternalConfig):
        raise UserError(
            "this model reads features that another tool made, so nothing could run its export on audio; "
            "train it on asrtool's own features"
        )
    return system.config.features


def make_clips(system: System) -> list[Tensor]:
    """Samples [N] that are short enough for the model."""
    features, most_frames = audio_features(system), system.model.max_frames or math.inf
    scale = min(1, 0.9 * most_frames * features.frame_shift_ms / 1000 / max(CLIP_SECONDS))
    return [_babble(scale * seconds, features.sample_rate, seed) for seed, seconds in enumerate(CLIP_SECONDS)]


def _babble(seconds: float, rate: int, seed: int) -> Tensor:
    """Random syllables: the harmonics of a moving pitch under three moving formants, and some hiss."""
    random, time = np.random.default_rng(seed), np.arange(int(seconds * rate)) / rate

    def wander(low: float, high: float) -> np.ndarray:
        knots = np.arange(0, seconds + 0.1, 0.1)
        return np.interp(time, knots, random.uniform(low, high, len(knots)))

    hertz = np.arange(1, 30)[:, None] * wander(100, 140)  # [harmonics, N]
    formants = (wander(250, 800), wander(900, 2200), wander(2300, 3100))
    gain = sum(1 / (1 + ((hertz - formant) / 80) ** 2) / n for n, formant in enumerate(formants, 1))
    voice = (gain * np.sin(2 * np.pi * hertz.cumsum(1) / rate)).sum(0) * wander(-0.3, 1).clip(0)
    hiss = random.normal(size=len(time)) * (0.01 + wander(-0.6, 0.2).clip(0))
    return torch.from_numpy(0.1 * (voice + hiss)).float()


def forced_tokens(model: Model, count: int) -> list[int]:
    """What a predictor or a decoder is fed after its start. Any tokens will do, but for the blank."""
    tokens = np.delete(np.arange(model.vocabulary.size), model.vocabulary.blank)
    return np.random.default_rng(0).choice(tokens, count).tolist()


@torch.no_grad()
def score_clips(system: System, clips: Sequence[Tensor]) -> list[Tensor]:
    """Each clip's log-probabilities [steps, classes], from the plain model and alone in its batch."""
    model, scores = system.model, []
    for clip in clips:
        frames = compute_features(clip, audio_features(system))
        encoded = model.encode(Padded(frames[None], torch.tensor([len(frames)])))
        if model.transducer:
            scores.append(_score_transducer(model, encoded))
        elif model.ctc:
            scores.append(model.ctc(encoded).values[0, : encoded.lengths[0]])
        elif model.decoder:
            tokens = torch.tensor([[model.vocabulary.start, *forced_tokens(model, DECODER_STEPS)]])
            scores.append(model.decoder(encoded, tokens)[0].log_softmax(1))
    return scores


def _score_transducer(model: Model, encoded: Padded) -> Tensor:
    """The lattice's diagonal: the tokens at each frame, and then the durations from the shortest up."""
    head = model.transducer
    assert head
    frames, state, predictions = head.project(encoded)[0, : encoded.lengths[0]], None, []
    for token in [model.vocabulary.start, *forced_tokens(model, len(frames) - 1)]:
        prediction, state = head.predict(torch.tensor([[token]]), state)
        predictions.append(prediction[0])
    cells = frames, torch.cat(predictions)
    if not head.durations:
        return head.joint(*cells)
    durations = head.duration_logits(*cells).log_softmax(1)[:, torch.tensor(head.durations).argsort()]
    return torch.cat([head.joint(*cells), durations], 1)


def compare(source: Sequence[Tensor], exported: Sequence[Tensor], precision: str) -> float:
    """The error in the worst clip, as a share of how much the scores vary. Too large a one is refused."""
    if not all(scores.isfinite().all() for scores in source):
        raise UserError(
            "the model's output is not finite, so its weights are damaged; copy or train it again"
        )
    # Most of a score is its token's rarity, which even a broken encoder leaves right.
    spread = max(float(torch.cat(list(source)).var(0).mean().sqrt()), LEAST_SPREAD)
    errors = [
        float((theirs - ours).square().mean().sqrt().nan_to_num(math.inf))
        if ours.shape == theirs.shape
        else math.inf
        for ours, theirs in zip(source, exported, strict=True)
    ]
    if (error := max(errors) / spread) > MOST_ERROR[precision]:
        remedy = "export it in fp32" if precision == "int8" else "this model cannot be written in that format"
        raise UserError(
            f"the export's scores differ from the source's by "
            f"{error:.1%} of their spread, where {MOST_ERROR[precision]:.1%} is allowed; {remedy}"
        )
    return error
