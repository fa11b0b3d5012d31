"""The batched features that a GPU makes, against those of one clip at a time."""

import pytest
import torch

from asrtool.data.audio import ReadOptions
from asrtool.features.pauses import Span
from asrtool.features.source import FeatureSource
from asrtool.features.spectral import FbankConfig, LogMelConfig, MfccConfig, SpectrogramConfig
from asrtool.inference.engine import compute_together
from asrtool.inference.inputs import as_input, open_sources
from asrtool.inference.segmenting import Cut
from tests.tones import speak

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
    reader = FeatureSource(config, ReadOptions())
    sources = [open_sources(as_input(clip, "clip", None, reader), reader)[0] for clip in clips]
    cuts = [Cut(source, Span(0, source.frames)) for source in sources] + [Cut(sources[1], Span(30, 150))]
    for cut, batched in zip(cuts, compute_together(cuts, config, torch.device(device)), strict=True):
        assert batched.device.type == device
        difference = (batched.cpu() - cut.features()).abs()
        assert difference.quantile(0.999) < 2e-3
        assert difference.mean(1).max() < 2e-3  # of the worst frame, such as the last
