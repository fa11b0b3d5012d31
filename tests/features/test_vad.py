import subprocess
import sys
from importlib.metadata import distribution

import numpy as np
import pytest
import torch

from asrtool.features.pauses import Span, find_stretches
from asrtool.features.vad import STEP, probe_speech, speech_probabilities
from tests.voices import RATE, sentences


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_network_is_sileros(no_grad):
    theirs = torch.jit.load(distribution("silero-vad").locate_file("silero_vad/data/silero_vad.jit"))
    speech = np.concatenate([sentences(3)[0], np.zeros(RATE, np.float32), *sentences(3)])[: 150 * STEP]
    samples = torch.from_numpy(np.stack([speech, speech[::-1]]))
    ours = speech_probabilities(samples)
    torch.testing.assert_close(ours, theirs.audio_forward(samples, RATE), atol=1e-4, rtol=0)
    assert ours.min() < 0.1 and ours.max() > 0.9


def test_a_probe_does_not_depend_on_its_batch():
    speech = torch.from_numpy(np.concatenate(sentences(6)))
    clips = [speech[:1], speech[4000:7000], speech[:RATE], speech]
    together = probe_speech(clips, RATE)
    assert [len(found) for found in together] == [1, 1, 1, round(len(speech) / RATE / 5)]
    assert [pytest.approx(probe_speech([clip], RATE)[0], abs=1e-4) for clip in clips] == together


def test_the_detector_leaves_the_process_alone():
    code = """
import torch
from asrtool.features.vad import detect_speech
torch.set_num_threads(2)
random = torch.get_rng_state()
detect_speech(torch.ones(9), 8000)
print(torch.get_num_threads(), torch.equal(random, torch.get_rng_state()))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2 True\n"


@pytest.mark.parametrize(
    ("frames", "stretches"),
    [
        ("......", []),
        ("...x...x...", [(0, 11)]),
        ("....x....x....", [(3, 6), (8, 11)]),
        ("x......xx.x", [(0, 2), (6, 11)]),
    ],
)
def test_only_long_pauses_are_left_out(frames, stretches):
    is_speech = torch.tensor([frame == "x" for frame in frames])
    assert find_stretches(is_speech, pause=4, margin=1) == [Span(*stretch) for stretch in stretches]
