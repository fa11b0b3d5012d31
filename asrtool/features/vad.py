"""Finding speech with Silero's voice activity detector, which is run on all of a batch's steps at once.

A step is 32 ms of audio, and S counts them.
"""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from itertools import islice

import numpy as np
import safetensors.torch
import soxr
import torch
import torch.nn.functional as F
from torch import Tensor

from asrtool.tensors import pad

SAMPLE_RATE, STEP = 16000, 512
STEP_SECONDS = STEP / SAMPLE_RATE
CONTEXT, FFT, FRAMES = 64, 256, 4  # a step's spectrogram has so many frames, and starts so many samples early
STRIDES = (1, 2, 2, 1)  # of the convolutions over those frames

PEAK = 0.2  # each clip is scaled to this, so that the recording's level does not matter
# A click or a clap would then leave the speech beside it too faint. So whatever is over within so many
# steps is turned down, to this multiple of the rest.
BURST_STEPS, BURST_RATIO = 8, 3
CLIP_STEPS = 256  # longer audio is heard in clips, each with its own scale
SYLLABLE_STEPS = 5  # probabilities are averaged over so many, as clicks and barks raise single steps
PROBE_SECONDS, PROBE_EVERY_SECONDS = 0.64, 5


def detect_speech(samples: Tensor, rate: int) -> Tensor:
    """samples [N] -> [S]: the probability that someone speaks."""
    clips = _resample(samples, rate).split(CLIP_STEPS * STEP)
    return _smooth(torch.cat(_listen(clips)))


def probe_speech(utterances: Sequence[Tensor], rate: int) -> list[list[float]]:
    """For each utterance [N], the probability of speech at the loudest moment of every few seconds.

    This takes a fraction of `detect_speech`'s time.
    """
    width, probes, counts = round(PROBE_SECONDS * rate), [], []
    for samples in utterances:
        parts = samples.tensor_split(max(round(len(samples) / rate / PROBE_EVERY_SECONDS), 1))
        starts = (min(int(part.numpy().argmax()) - width // 2, len(part) - width) for part in parts)
        probes += [_resample(part[max(n, 0) :][:width], rate) for part, n in zip(parts, starts, strict=True)]
        counts.append(len(parts))
    peaks = (float(_smooth(steps).max()) for steps in _listen(probes))
    return [list(islice(peaks, count)) for count in counts]


def _resample(samples: Tensor, rate: int) -> Tensor:
    if rate == SAMPLE_RATE:
        return samples
    return torch.from_numpy(soxr.resample(samples.numpy(), rate, SAMPLE_RATE))


def _listen(clips: Sequence[Tensor]) -> list[Tensor]:
    """Each clip [N] -> [S]. The network looks only backwards, so a clip's padding cannot reach it."""
    samples = pad([clip - clip.mean() for clip in clips], STEP, BURST_STEPS * STEP).values
    steps = samples.unflatten(1, (-1, STEP))
    peaks = steps.abs().amax(2, keepdim=True).clamp(min=1e-5)  # [B, S, 1]
    loudest = peaks.topk(BURST_STEPS, 1).values
    level = torch.minimum(loudest[:, :1], BURST_RATIO * loudest[:, -1:])
    rows = speech_probabilities((steps * (PEAK / peaks.maximum(level))).flatten(1))
    return [row[: max(-(-len(clip) // STEP), 1)] for row, clip in zip(rows, clips, strict=True)]


def _smooth(steps: Tensor) -> Tensor:
    return F.avg_pool1d(steps[None], SYLLABLE_STEPS, 1, SYLLABLE_STEPS // 2)[0]


@torch.no_grad()
def speech_probabilities(samples: Tensor) -> Tensor:
    """Silero's network: samples [B, S * STEP] at 16 kHz -> [B, S]."""
    convolutions, lstm, (weight, bias) = _layers()
    steps = F.pad(samples, (CONTEXT, 0)).unfold(1, CONTEXT + STEP, STEP)
    frames = F.pad(steps, (0, CONTEXT), "reflect").unfold(2, FFT, FFT // 2)  # [B, S, FRAMES, FFT]
    spectrum = torch.fft.rfft(frames * torch.hann_window(FFT))
    x = torch.from_numpy(np.abs(spectrum.numpy())).flatten(2)  # numpy's `abs` is several times as fast
    for layer in convolutions:
        x = F.linear(x, *layer).relu_()
    state = x.new_zeros(1, len(x), x.size(2))
    x, *_ = torch.lstm(x, (state, state), lstm, True, 1, 0.0, False, False, True)
    return F.linear(x.relu_(), weight, bias).sigmoid_()[..., 0]


@cache
def _layers() -> tuple[list[tuple[Tensor, Tensor]], list[Tensor], tuple[Tensor, Tensor]]:
    """The convolutions, the LSTM's weights and the classifier.

    The file is read without importing its package, which would set torch's thread count.
    """
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    weights = safetensors.torch.load_file(str(path))
    convolutions, frames = [], FRAMES
    for number, stride in enumerate(STRIDES, 1):
        kernel, bias = weights[f"conv{number}.weight"], weights[f"conv{number}.bias"]
        # Over so few frames a convolution is fastest as one matrix, which is its response to each input.
        inputs = torch.eye(frames * kernel.size(1)).unflatten(1, (frames, -1))
        responses = F.conv1d(inputs.mT, kernel, None, stride, padding=1).mT
        frames = responses.size(1)
        convolutions.append((responses.flatten(1).T, bias.repeat(frames)))
    lstm = [weights[f"lstm_cell.{name}"] for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")]
    return convolutions, lstm, (weights["final_conv.weight"][..., 0], weights["final_conv.bias"])
