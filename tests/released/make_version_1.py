"""Writes version-1.tar.xz with release a01b234, and records what it gave. Never make that file again.

PYTHONPATH=CHECKOUT_OF_THE_RELEASE python -P tests/released/make_version_1.py
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent.resolve()
CORPUS = HERE.parents[1] / "egs/demo/corpus"
SPEECH = """
features: {kind: fbank, bins: 16}
tokens: {kind: bpe, size: 60}
augment: {splice: {}}
model:
  normalize: level
  subsampler: {kind: conv2d, channels: [8, 8]}
  encoder: {kind: conformer, layers: 1, dim: 32, heads: 2, feed_forward: 32, kernel: 7}
  decoder: {kind: transformer, layers: 1, dim: 16, heads: 2, feed_forward: 16}
  ctc: {spelling: 0.3}
train:
  epochs: 4
  batch_seconds: 10
  precision: fp32
  optimizer: {kind: muon, lr: 1e-2}
  average: 2
  attention_plots: 0
decode: {beam: 4}
"""
TEXT = """
model: {kind: transformer, layers: 1, dim: 16, heads: 2, feed_forward: 16}
train: {epochs: 3, batch_tokens: 512, precision: fp32, optimizer: {lr: 1e-2}}
"""
STOPPING = """
import os, signal, sys
from asrtool.cli import main
from asrtool.training.steps import Stepper
step = Stepper.step
def stopping(self, batches, rate, number=0):
    if number == int(os.environ["STOP_AT"]):
        os.kill(os.getpid(), signal.SIGTERM)
    return step(self, batches, rate, number)
Stepper.step = stopping
main()
"""
SEARCHES = {
    "greedy": "--search greedy",
    "own": "",
    "no_lm": "--no-lm",
    "token_ngram": "--lm tokens.arpa.gz",
    "neural": "--lm neural/model",
}


def run(line, stop_at=None):
    program = ["-c", STOPPING] if stop_at else ["-m", "asrtool"]
    done = subprocess.run(
        [sys.executable, "-P", *program, *line.split()],
        env=os.environ | {"STOP_AT": str(stop_at), "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        text=True,
    )
    assert done.returncode == (128 + signal.SIGTERM if stop_at else 0), line
    return done.stdout


def history(directory):
    return [json.loads(line) for line in Path(directory, "log.jsonl").read_text().splitlines()]


def make():
    Path("speech.yaml").write_text(SPEECH)
    Path("text.yaml").write_text(TEXT)
    run(f"prep demo {CORPUS} data")
    run("data subset data/train few/train --first 16")
    run("data subset data/dev few/dev --first 6")
    run("feats few/train feats/train --config speech.yaml --compress")
    run("feats few/dev feats/dev --config speech.yaml")
    run("feats data/train scratch/feats --config speech.yaml")
    run("train speech.yaml scratch/feats feats/dev scratch/exp --set train.epochs=5")
    shutil.move("scratch/exp/model", "model")
    run("lm model data/train model/lm.arpa --order 2")
    run("tune model feats/dev --out model/tuned.yaml")
    run("lm model data/train tokens.arpa.gz --order 3")
    run("lm model data/train words.arpa --words --order 2")
    run("lm model data/train neural --config text.yaml --dev data/dev")
    shutil.rmtree("neural/checkpoints")
    run("decode model few/dev --out decoded --format srt")
    run("score few/dev decoded --out decoded/score")

    gave = {
        "text": {
            name: run(f"decode model feats/dev --precision fp32 {options}")
            for name, options in SEARCHES.items()
        },
        "nbest": run("decode model feats/dev --precision fp32 --no-lm --nbest 2"),
        "perplexity": {
            name: run(f"lm model data/dev {name} --evaluate")
            for name in ("tokens.arpa.gz", "words.arpa", "neural/model")
        },
        "history": {},
    }
    for name, line, step in (
        ("stopped", "train speech.yaml feats/train feats/dev {}", 10),
        ("stopped-lm", "lm model data/train {} --config text.yaml --dev data/dev", 14),
    ):
        run(line.format(name), stop_at=step)
        shutil.copytree(name, f"scratch/{name}")
        run(line.format(f"scratch/{name}"))
        gave["history"][name] = history(f"scratch/{name}")
    Path("gave.json").write_text(json.dumps(gave, indent=1) + "\n")
    shutil.rmtree("scratch")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    make()
    # Written paths are absolute. The tests put in those of their own copy.
    for path in filter(Path.is_file, Path().rglob("*")):
        if path.suffix in (".scp", ".json", ".html"):
            path.write_text(path.read_text().replace(folder, "@FOLDER@").replace(str(CORPUS), "@CORPUS@"))
    shutil.make_archive(str(HERE / "version-1"), "xztar", owner="root", group="root")
