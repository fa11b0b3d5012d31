import subprocess

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st

from asrtool.data.archives import read_matrix
from asrtool.data.tables import read_table
from asrtool.features.spectral import (
    FbankConfig,
    LogMelConfig,
    MfccConfig,
    SpectrogramConfig,
    compute_features,
)

KALDI_JOBS = [
    (FbankConfig(), "compute-fbank-feats --num-mel-bins=80"),
    (
        FbankConfig(bins=40, low_hz=60, high_hz=7600, frame_length_ms=20, frame_shift_ms=8),
        "compute-fbank-feats --num-mel-bins=40 --low-freq=60 --high-freq=7600"
        " --frame-length=20 --frame-shift=8",
    ),
    (MfccConfig(), "compute-mfcc-feats"),
    (
        MfccConfig(bins=40, coefficients=40, energy=False),
        "compute-mfcc-feats --num-mel-bins=40 --num-ceps=40 --use-energy=false",
    ),
    (SpectrogramConfig(), "compute-spectrogram-feats"),
]


@pytest.mark.parametrize(("config", "command"), KALDI_JOBS)
@pytest.mark.parametrize(
    "clip",
    ["an4/wav/an4_clstk/fash/cen1-fash-b.wav", "LibriSpeech/test-other/1688/142285/1688-142285-0000.flac"],
)
def test_features_match_kaldi(config, command, clip, program, real_data, tmp_path):
    samples, rate = soundfile.read(real_data / clip, dtype="float32")
    soundfile.write(tmp_path / "a.wav", samples, rate, "PCM_16")
    (tmp_path / "wav.scp").write_text(f"a {tmp_path}/a.wav\n")
    name, *options = command.split()
    output = f"ark,scp:{tmp_path}/a.ark,{tmp_path}/a.scp"
    subprocess.run([program(name), "--dither=0", *options, f"scp:{tmp_path}/wav.scp", output], check=True)
    theirs = read_matrix(read_table(tmp_path / "a.scp")["a"])
    ours = compute_features(torch.from_numpy(soundfile.read(tmp_path / "a.wav", dtype="float32")[0]), config)
    assert ours.shape == theirs.shape
    assert np.abs(ours.numpy() - theirs).mean() < 1e-3


@given(
    st.integers(0, 2000), st.sampled_from([FbankConfig(), MfccConfig(), LogMelConfig(), SpectrogramConfig()])
)
def test_silence_of_any_length_gives_the_counted_finite_frames(samples, config):
    features = compute_features(torch.zeros(samples), config)
    assert features.shape == (config.count_frames(samples), config.dim)
    assert features.isfinite().all()


def test_long_audio_has_no_seams():
    samples = 0.1 * torch.randn(200_000, generator=torch.Generator().manual_seed(0))
    whole, shifted = (compute_features(part, FbankConfig()) for part in (samples, samples[160 * 500 :]))
    torch.testing.assert_close(whole[500:], shifted, atol=1e-3, rtol=0)


def test_log_mel_follows_slaneys_scale_and_equal_areas():
    # 45.25 mels reach 8 kHz, so band i of 80 is centred at (i + 1) * 45.25 / 81 mels; 1 kHz is 15 mels.
    tone = torch.sin(2 * torch.pi * 1000 * torch.arange(16000) / 16000)
    assert compute_features(tone, LogMelConfig()).mean(0).argmax() == round(15 * 81 / 45.25) - 1
    # White noise of variance 1 has a power of sum(window ** 2) = 150 in each bin of 31.25 Hz.
    noise = torch.randn(320_000, generator=torch.Generator().manual_seed(0))
    levels = compute_features(noise, LogMelConfig()).exp().mean(0)
    torch.testing.assert_close(levels, torch.full((80,), 150 / 31.25), rtol=0.25, atol=0)
