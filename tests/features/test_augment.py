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


def test_level_takes_away_loudness_and_keeps_the_spectrums_shape():
    batch, normalizer = random_frames([50, 20], 4), Normalizer("level", 4)
    normalizer.fit([alone(batch, 0).values[0]])
    plain = normalizer(batch).values
    assert_close(plain[0, :50].mean(0), torch.zeros(4))
    assert_close(normalizer(Padded(batch.values + 3, batch.lengths)).values, plain)
    tilt = torch.tensor([-1.0, -1, 1, 1])
    tilted = normalizer(Padded(batch.values + tilt, batch.lengths)).values
    assert_close((tilted - plain)[1, :20], (tilt / normalizer.deviation).expand(20, 4))


def augmented(values, lengths, **settings):
    torch.manual_seed(0)
    config = SpecAugmentConfig(frequency_masks=0, time_masks=0, **settings)
    return spec_augment(Padded(values, torch.tensor(lengths)), config).values


def test_time_warping_keeps_the_order_and_both_ends_of_each_utterance():
    lengths, clock = [300, 120, 2, 1], torch.arange(300.0)
    warped = augmented(clock[:, None].expand(4, -1, 3), lengths, time_warp=0.2)[..., 0]
    for row, length in zip(warped, lengths, strict=True):
        assert (row[0], row[length - 1]) == (0, length - 1)
        assert set(row[:length].diff().tolist()) <= {0, 1, 2}
    assert 1 < (warped[0] - clock).abs().max() < 0.2 * 300


def test_frequency_warping_slides_bins_by_at_most_its_share():
    bins = torch.arange(40.0)
    slide = augmented(bins.expand(200, 2, -1), [2] * 200, frequency_warp=0.05) - bins
    assert_close(slide[:, 0], slide[:, 1])
    assert 1.6 < slide.abs().max() <= 2


def test_colouring_is_steady_and_mixing_leaves_most_of_an_utterance():
    colour = augmented(torch.zeros(50, 2, 40), [2] * 50, colouring=0.2)
    assert_close(colour[:, 0], colour[:, 1])
    assert 0.3 < colour.abs().max() <= 0.4
    ones_and_zeros = (torch.arange(100.0) % 2).view(100, 1, 1)
    assert 0.25 < (augmented(ones_and_zeros, [1] * 100, mixing=0.3) - ones_and_zeros).abs().max() <= 0.3
