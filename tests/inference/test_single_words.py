"""A model that has heard only single words, with no silence around them, on a recording of many."""

import io
import subprocess

import numpy as np
import pytest
import soundfile
import soxr

import asrtool
from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.scoring import error_rate
from tests.runs import ROOT
from tests.voices import RATE

DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SMALLER = ["train.epochs=12", "train.batch_seconds=4", "augment.speeds=[1]", "model.encoder.layers=1"]


@pytest.fixture(scope="module")
def clips(program):
    """Each digit and its samples, in eight voices."""
    random, found = np.random.default_rng(0), []
    for voice in ("m1", "m2", "m3", "m4", "f1", "f2", "f3", "f4"):
        for digit in DIGITS:
            wav = subprocess.check_output([program("espeak-ng"), "-v", f"en-us+{voice}", "--stdout", digit])
            samples = soxr.resample(*soundfile.read(io.BytesIO(wav)), RATE)
            first, last = np.flatnonzero(np.abs(samples) > 0.002)[[0, -1]]
            found.append((digit, samples[first:last] + 5e-4 * random.normal(size=last - first)))
    return found


@pytest.fixture(scope="module")
def recognizer(clips, tmp_path_factory):
    folder, utterances = tmp_path_factory.mktemp("digits"), []
    for n, (digit, samples) in enumerate(clips):
        soundfile.write(folder / f"{n}.wav", samples, RATE)
        utterances.append(Utterance(f"u{n}", "s", digit, str(folder / f"{n}.wav")))
    write_data_dir(folder / "train", utterances[:-2])
    write_data_dir(folder / "dev", utterances[-2:])
    config, overrides = ROOT / "egs/demo/conf/conformer.yaml", [*SMALLER, "train.attention_plots=0"]
    sets = folder / "train", folder / "dev"
    return asrtool.Recognizer.load(asrtool.train(config, *sets, folder / "exp", overrides=overrides).model)


@pytest.mark.parametrize("hiss", [0, 1e-3])
def test_digits_between_long_pauses_are_heard_as_they_are_alone(hiss, clips, recognizer):
    random = np.random.default_rng(0)
    digits, spoken = zip(*(clips[n] for n in random.choice(len(clips), 20, replace=False)), strict=True)
    alone = error_rate(digits, [found.text for found in recognizer.transcribe(spoken)], "word")
    pauses = [hiss * random.normal(size=round(seconds * RATE)) for seconds in random.uniform(1, 2.5, 20)]
    found = recognizer.transcribe(
        np.concatenate([part for pair in zip(pauses, spoken, strict=True) for part in pair])
    )
    assert error_rate([" ".join(digits)], [found.text], "word") <= alone + 5 <= 20
