"""The sizes and made-up inputs that both sides of a job share."""

SECONDS, TOKENS, BEAM, CTC_WEIGHT, LEARNING_RATE = 10, 35, 10, 0.3, 1e-5


def noise_clips(count):
    """Noise that swells and fades, at 16 kHz."""
    import numpy as np

    clips = np.random.default_rng(0).normal(0, 0.1, (count, SECONDS * 16000))
    return list((clips * np.sin(np.arange(clips.shape[1]) / 1500) ** 2).astype(np.float32))


def training_batch(count, vocabulary_size):
    """Features [B, T, 80] and targets [B, TOKENS], in asrtool's ids, which are one above ESPnet's."""
    import torch

    torch.manual_seed(0)
    return torch.randn(count, 100 * SECONDS, 80), torch.randint(3, vocabulary_size, (count, TOKENS))
