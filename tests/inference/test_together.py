"""The batched features that a GPU makes, against those of one clip at a time."""

import numpy as np
import pytest
import torch

from asrtool.features.pauses import Span
from asrtool.features.spectral import FbankConfig, LogMelConfig, MfccConfig, SpectrogramConfig
from asrtool.inference.segmenting import Limits, compute_together, find_pieces, source_of_samples
from tests.tones import RATE, speak

LIMITS = Limits(whole=400, piece=200)
DEVICES = [
    "cpu",
    pytest.param(
        "cuda", marks=[pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
    ),
]
CONFIGS = [
    FbankConfig(),
    MfccConfig(),
    SpectrogramConfig(),
    *(LogMelConfig(style=style) for style in ("librosa", "nemo", "whisper")),
]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: getattr(config, "style", config.kind))
def test_a_batch_has_each_clips_own_features(config, device):
    clips = [
        speak(count, seed=count, gain=gain)[0][:-cut] for count, gain, cut in [(3, 0.1, 1), (6, 0.5, 1777)]
    ]
    alone = [source_of_samples(clip, config) for clip in clips]
    for own, batched in zip(
        alone, compute_together(alone, config, LIMITS, torch.device(device)), strict=True
    ):
        whole = Span(0, own.frames)
        assert batched.has_sound
        assert batched.features(whole).device.type == device
        difference = (batched.features(whole).cpu() - own.features(whole)).abs()
        assert difference.quantile(0.999) < 2e-3
        assert difference.mean(1).max() < 2e-3  # of the worst frame, such as the last


@pytest.mark.parametrize("device", DEVICES)
def test_a_batch_has_the_same_pieces(device):
    random, clips = np.random.default_rng(0), [speak(12)[0], np.zeros(0, np.float32)]
    for seconds in random.uniform(0.01, 3, 60):
        clip = random.normal(0, random.choice([0, 0.001]), int(seconds * RATE)).astype(np.float32)
        burst = clip[random.integers(len(clip)) :][: random.choice([0, 400, 2000, 6000])]
        burst += random.normal(0, 0.05, len(burst))
        clips.append(clip)
    alone = [source_of_samples(clip, FbankConfig()) for clip in clips]
    together = compute_together(alone, FbankConfig(), LIMITS, torch.device(device))
    pieces = [find_pieces(source, LIMITS) for source in alone]
    assert [find_pieces(source, LIMITS) for source in together] == pieces
    assert pieces.count([]) > 10
    assert sum(source.has_sound for source in together) > 5
