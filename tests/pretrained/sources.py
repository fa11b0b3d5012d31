"""Tiny checkpoints in each source's format. Weights follow from their names, so only shapes are stored."""

import zlib

import numpy as np
import torch

TOKENS = [3, 5, 4, 4, 6]  # ESPnet's and Whisper's ids of a transcript
WAVEFORM_SAMPLES = 8960  # whole frames of `features.kind: waveform`, which drops the samples left over


def weight(name, shape):
    random = np.random.default_rng(zlib.crc32(name.encode()))
    if name.endswith(("running_var", "normalize.std")) or (len(shape) == 1 and name.endswith("weight")):
        return torch.tensor(random.uniform(0.5, 1.5, shape), dtype=torch.float32)
    spread = np.prod(shape[1:]) ** -0.5 if len(shape) > 1 else 0.3
    return torch.tensor(random.normal(0, spread, shape), dtype=torch.float32)


def audio(samples=9030):
    time = np.arange(samples) / 16000
    noise = np.random.default_rng(0).normal(0, 0.02, len(time))
    return (0.3 * np.sin(3000 * time + 150 * np.sin(11 * time)) + noise).astype(np.float32)
