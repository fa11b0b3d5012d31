"""A language of three tones and a model built by hand to read it, so that every word's time is known."""

import numpy as np
import torch

from asrtool.checkpoints.model_dir import System, SystemConfig
from asrtool.config import parse_config
from asrtool.features.spectral import compute_features
from asrtool.models.model import Model
from asrtool.text.tokens import build_tokenizer

RATE = 16000
HERTZ = {"high": 5500, "low": 300, "mid": 1900}
WORD_SECONDS = 0.3
BINS = 12


def speak(count, seed=0, gain=0.1):
    """Samples, and each (word, start). Words come in phrases of four."""
    random, words, time = np.random.default_rng(seed), [], 0.2
    for index in range(count):
        words.append((str(random.choice(list(HERTZ))), time))
        time = round(time + WORD_SECONDS + (0.6 if index % 4 == 3 else 0.1), 2)
    samples, steps = random.normal(0, 0.01, round(time * RATE)), np.arange(round(WORD_SECONDS * RATE))
    for word, start in words:
        samples[round(start * RATE) + steps] += np.sin(2 * np.pi * HERTZ[word] * steps / RATE)
    return (gain * samples).astype(np.float32), words


def text_of(words):
    return " ".join(word for word, _ in words)


def tone_system():
    """Each unit of its one layer fires when a tone's bin stands out from the rest, at any loudness."""
    encoder = {"kind": "rnn", "cell": "plain", "layers": 1, "dim": 3, "bidirectional": False}
    model = {"subsampler": {"kind": "none"}, "encoder": encoder, "ctc": {}}
    settings = {"features": {"bins": BINS}, "tokens": {"kind": "word"}, "model": model}
    config = parse_config(SystemConfig, settings | {"decode": {"search": "greedy", "vad": False}}, "test")
    tokenizer = build_tokenizer(config.tokens, list(HERTZ))
    model = Model(config.model, BINS, tokenizer.vocabulary).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.zero_()

    def features(samples):
        return compute_features(torch.from_numpy(samples).float(), config.features)

    model.normalizer.mean.copy_(features(np.random.default_rng(0).normal(0, 0.01, RATE)).mean(0))
    layer, classifier = model.encoder.layers[0].forwards, model.ctc.classifier
    for unit, (word, hertz) in enumerate(HERTZ.items()):
        peak = features(np.sin(2 * np.pi * hertz * np.arange(RATE) / RATE)).mean(0).argmax()
        layer.weight_ih_l0[unit] = torch.eye(BINS)[peak] - 1 / BINS
        classifier.weight[tokenizer.encode(word)[0], unit] = 10
    layer.bias_ih_l0 -= 5
    classifier.bias[1:3] = -20
    return System(config, tokenizer, model)
