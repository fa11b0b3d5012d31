import numpy as np
import pytest
import soundfile
import torch
from torch.testing import assert_close

from asrtool.data.audio import ReadOptions
from asrtool.features.augment import NoiseConfig, NoiseMixer, SpecAugmentConfig, spec_augment
from asrtool.features.normalize import Normalizer
from asrtool.tensors import Padded
from tests.tiny import alone, random_frames


def test_masks_are_whole_spans_within_each_utterance_and_their_limits():
    torch.manual_seed(0)
    lengths = torch.tensor([100, 20] * 200)
    config = SpecAugmentConfig(frequency_masks=1, frequency_width=0.25, time_masks=1, time_width=0.1)
    masked = spec_augment(Padded(torch.ones(400, 100, 40), lengths), config).values == 0
    spans, bands = masked.all(2), masked.all(1)
    assert (masked == spans[:, :, None] | bands[:, None, :]).all()
    assert set(bands.sum(1).tolist()) == set(range(11))
    assert set(spans[::2].sum(1).tolist()) == set(range(11))
    assert set(spans[1::2].sum(1).tolist()) == {0, 1, 2}
    assert not spans[1::2, 20:].any()


@pytest.mark.parametrize("snr", [-5, 0, 20])
def test_noise_is_added_at_the_stated_ratio(snr, tmp_path):
    random = np.random.default_rng(0)
    soundfile.write(tmp_path / "hiss.wav", random.uniform(-0.5, 0.5, 3000), 8000)
    (tmp_path / "wav.scp").write_text(f"hiss {tmp_path}/hiss.wav\n")
    mixer = NoiseMixer(
        NoiseConfig(data=str(tmp_path), snr_db=(snr, snr), probability=1), 16000, ReadOptions()
    )
    speech = np.sin(np.arange(20000, dtype=np.float32)) / 10
    added = mixer.mix(speech, random) - speech
    assert 10 * np.log10(np.mean(speech**2) / np.mean(added**2)) == pytest.approx(snr, abs=0.01)


@pytest.mark.parametrize("kind", ["global", "utterance_mean", "utterance"])
def test_normalised_training_data_has_mean_zero_and_deviation_one(kind):
    batch = random_frames([50, 20, 35], 4)
    batch = Padded(3 * batch.values + torch.tensor([9.0, 2, -4])[:, None, None], batch.lengths)
    normalizer = Normalizer(kind, 4)
    normalizer.fit(alone(batch, index).values[0] for index in range(3))
    normalised = normalizer(batch)
    real = normalised.values[batch.mask()]
    assert_close(real.mean(0), torch.zeros(4))
    assert_close(real.std(0, correction=0), torch.ones(4))
    assert_close(alone(normalised, 1).values, normalizer(alone(batch, 1)).values)
    assert (alone(normalised, 0).values.mean().abs() < 1e-5) == (kind != "global")
