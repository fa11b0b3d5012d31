"""Memory over long inputs in fp32, and a disk that is really full."""

import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from asrtool.data.datadir import read_data_dir, read_sound_entries, write_data_dir
from tests.runs import ROOT, model_bytes

pytestmark = pytest.mark.cluster

ASRTOOL = [sys.executable, "-m", "asrtool"]
# Keeping every batch's features would take 270 MB more. Ids, texts and plans take a few kB an utterance.
MOST_GROWTH_MB = 30


def peak_megabytes(*arguments):
    # Through a small process, since a child's peak starts at its parent's.
    measure = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, stdout=2);"
    measure += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, *ASRTOOL, *map(str, arguments)]
    return int(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"})) / 1024


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, asrtool):
    """The demo's training data as 80 filterbanks, once and ten times."""
    directory, demo = tmp_path_factory.mktemp("long"), ROOT / "egs/demo/corpus"
    write_data_dir(directory / "audio", read_sound_entries(demo / "train", [], base=demo))
    asrtool("feats", directory / "audio", directory / "once")
    once = read_data_dir(directory / "once")
    write_data_dir(directory / "tenfold", [replace(u, id=f"{n}-{u.id}") for n in range(10) for u in once])
    write_data_dir(directory / "dev", once[:10])
    for name in ("tenfold", "dev"):
        (directory / name / "features.yaml").write_bytes((directory / "once/features.yaml").read_bytes())
    return directory


def test_memory_is_flat_over_ten_times_the_input(small_corpus, inputs, tmp_path):
    settings = ["--set=features.bins=80", "--set=train.epochs=1", "--set=train.batch_seconds=40"]
    model, names = tmp_path / "once/model", ("once", "tenfold")
    train = ["train", small_corpus.config, *settings, "--device=cpu"]
    training = [peak_megabytes(*train, inputs / name, inputs / "dev", tmp_path / name) for name in names]
    decode = ["decode", model, "--batch-seconds=120", "--device=cpu", "--out", tmp_path / "out"]
    decoding = [peak_megabytes(*decode, inputs / name) for name in names]
    print(f"peak MB, once and tenfold: training {training}, decoding {decoding}")
    assert training[1] - training[0] < MOST_GROWTH_MB and decoding[1] - decoding[0] < MOST_GROWTH_MB


def test_training_goes_on_exactly_after_a_full_disk(network, small_corpus, small_run, tmp_path):
    disk, arguments = (
        tmp_path / "disk",
        small_corpus.arguments(tmp_path / "disk", "train.checkpoint_minutes=0"),
    )
    disk.mkdir()
    room = (small_run / "checkpoints/latest.pt").stat().st_size * 3 // 2  # for one checkpoint, and not two
    train, place = shlex.join([*ASRTOOL, "train", *arguments]), shlex.quote(str(disk))
    script = f"mount -t tmpfs -o size={room} tmpfs {place} && ! {train} && mount -o remount,size=50m {place}"
    output = network.run(
        "unshare", "--mount", "sh", "-c", f"{script} && {train} && cp -r {place} kept", cwd=tmp_path
    )
    assert f"error: {disk}/checkpoints/latest.pt: No space left on device" in output
    assert "resuming after 0 epochs and 1 steps" in output and "Traceback" not in output
    network.run(*ASRTOOL, "train", *small_corpus.arguments(tmp_path / "unbroken"))
    assert model_bytes(tmp_path / "kept") == model_bytes(tmp_path / "unbroken")
