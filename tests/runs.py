"""A few utterances of the demo corpus, and a model small enough to train on them in a second."""

import multiprocessing
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CONFIG = """
features: {kind: fbank, bins: 16}
tokens: {kind: word}
model:
  subsampler: {kind: conv2d, channels: [4, 4]}
  encoder: {kind: conformer, layers: 1, dim: 16, heads: 2, feed_forward: 16, kernel: 3}
  decoder: {kind: transformer, layers: 1, dim: 16, heads: 2, feed_forward: 16}
  ctc: {}
train: {epochs: 2, batch_seconds: 10, precision: fp32, average: 2, attention_plots: 0}
decode: {beam: 2, batch_seconds: 6, max_length_ratio: 0.1}
"""
# Without dropout or batch norm, and with steps that follow the gradient's size, which Adam's would hide.
EXACT = [
    "model.encoder.dropout=0",
    "model.decoder.dropout=0",
    "model.encoder.conv_norm=layer",
    "train.optimizer={kind: sgd, lr: 0.05, options: {momentum: 0.9}}",
    "train.clip=1000",
]


class Corpus:
    """`audio` and `train` hold 16 utterances of four recordings, as audio and as features; `dev` has 7."""

    def __init__(self, directory):
        from asrtool.data.datadir import read_sound_entries, write_data_dir

        demo = ROOT / "egs/demo/corpus"
        self.config, self.audio = directory / "tiny.yaml", directory / "audio"
        self.train, self.dev = directory / "train", directory / "dev"
        self.config.write_text(CONFIG)
        utterances = read_sound_entries(demo / "dev", [], base=demo)
        write_data_dir(self.audio, [u for u in utterances if u.id[-2:] < "04"][:16])
        write_data_dir(directory / "dev_audio", utterances[-7:])
        self._extract(self.audio, self.train)
        self._extract(directory / "dev_audio", self.dev)

    def _extract(self, audio, out):
        from asrtool.data.audio import ReadOptions
        from asrtool.data.datadir import read_data_dir
        from asrtool.features.extract import FeatsJob
        from asrtool.features.source import FeatureSource
        from asrtool.jobs.run import Sharding, run_job

        source = FeatureSource(self.settings().features, ReadOptions())
        run_job(FeatsJob(read_data_dir(audio), source, out, compress=False), out, Sharding())

    def settings(self, *overrides):
        from asrtool.config import load_config
        from asrtool.training.config import ExperimentConfig

        return load_config(ExperimentConfig, self.config, overrides)

    def arguments(self, directory, *overrides):
        """Those of `asrtool train`."""
        settings = [word for override in overrides for word in ("--set", override)]
        return [*map(str, [self.config, self.train, self.dev, directory]), "--device", "cpu", *settings]

    def fit(self, directory, *overrides, train=None, **options):
        """Gives the model directory."""
        import asrtool

        data = (train or self.train, self.dev)
        return asrtool.train(
            self.config, *data, directory, overrides=overrides, device="cpu", **options
        ).model

    def task(self, *overrides):
        import torch

        from asrtool.data.audio import ReadOptions
        from asrtool.outputs import OutputFolder
        from asrtool.training.speech_setup import build_task

        out = OutputFolder(self.config.with_name("task"), "train")
        task = build_task(
            self.settings(*overrides), self.train, self.dev, out, torch.device("cpu"), ReadOptions()
        )
        task.model.normalizer.fit(task.train_set.sample_features())
        return task


@pytest.fixture(scope="session")
def small_corpus(tmp_path_factory):
    return Corpus(tmp_path_factory.mktemp("small_corpus"))


@pytest.fixture(scope="session")
def small_run(small_corpus, tmp_path_factory):
    """The experiment directory of an unbroken run."""
    return small_corpus.fit(tmp_path_factory.mktemp("small_run")).parent


def before_step(monkeypatch, wanted, action):
    """Call `action` once, with the batches of a run's step, counted from 0. Rehearsals have a rate of 0."""
    from asrtool.training.updates import Updater

    step = Updater.step

    def patched(self, batches, rate, number=0):
        if rate and number == wanted:
            monkeypatch.setattr(Updater, "step", step)
            action(batches)
        return step(self, batches, rate, number)

    monkeypatch.setattr(Updater, "step", patched)


def model_bytes(directory):
    return (directory / "model/model.safetensors").read_bytes()


def distance(first, second):
    """The greatest difference between the weights of two experiments' models."""
    from asrtool.runtime.weights import load_weights

    ours, theirs = (load_weights(directory / "model/model.safetensors") for directory in (first, second))
    return max(float((ours[name] - theirs[name]).abs().max()) for name in theirs)


def start(function, *arguments):
    """Call a function in a process of one thread, forked from a server that imports torch only once."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["asrtool.training.experiment", "torch._dynamo", "pytest"])
    process = context.Process(target=_on_one_thread, args=(function, *arguments), daemon=True)
    process.start()
    return process


def _on_one_thread(function, *arguments):
    import torch

    torch.set_num_threads(1)
    function(*arguments)


def finish(process):
    """Its exit status; None if it hangs."""
    process.join(120)
    status = process.exitcode
    process.kill()
    return status


def run_asrtool(*arguments):
    from asrtool.cli import main

    sys.argv = ["asrtool", *map(str, arguments)]
    main()


def wait_until(condition, seconds=120, pause=0.02):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
