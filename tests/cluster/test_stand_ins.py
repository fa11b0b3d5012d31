"""What is asked of Slurm, as scripts that stand in for its programs see it."""

import os
import subprocess
from pathlib import Path

import pytest

from asrtool.jobs import launchers
from tests.runs import ROOT


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Makes a program that notes its arguments, in the file that is returned, and then runs `script`."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def make(name, script=""):
        (tmp_path / name).write_text(f'#!/bin/sh\necho "$@" >"$0.called"\n{script}\n')
        (tmp_path / name).chmod(0o755)
        return tmp_path / f"{name}.called"

    return make


@pytest.mark.parametrize(("answer", "cancelled"), [("17", "17"), ("17;other", "--clusters=other 17")])
def test_a_job_is_cancelled_on_its_own_cluster(stand_in, tmp_path, monkeypatch, answer, cancelled):
    def interrupt(*_):
        raise KeyboardInterrupt

    stand_in("sbatch", f"echo '{answer}'")
    scancel = stand_in("scancel")
    monkeypatch.setattr(launchers.log, "info", interrupt)
    with pytest.raises(KeyboardInterrupt):
        launchers.launch("slurm -M other", Path("shard.sh"), tmp_path, [1], 1, 0)
    assert scancel.read_text().strip() == cancelled


@pytest.mark.parametrize(
    ("given", "cpus"),
    [
        ({"SLURM_JOB_CPUS_PER_NODE": "128(x2),64"}, 64),
        ({"SLURM_JOB_CPUS_PER_NODE": "64", "SLURM_CPUS_PER_TASK": "8"}, 8),
    ],
)
def test_training_has_the_nodes_cpus_unless_told_otherwise(stand_in, given, cpus):
    stand_in("scontrol", "echo node1")
    srun = stand_in("srun", 'echo "$OMP_NUM_THREADS"')
    job = {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "1", "SLURM_GPUS_ON_NODE": "4"} | given
    threads = subprocess.check_output(["bash", ROOT / "bin/train.sbatch"], env=job)
    assert srun.read_text().startswith(f"--cpus-per-task={cpus} torchrun") and int(threads) == cpus // 4


def test_four_processes_are_not_started_on_slurms_default_of_one_cpu():
    job = {"PATH": os.environ["PATH"], "SLURM_GPUS_ON_NODE": "4", "SLURM_JOB_CPUS_PER_NODE": "1(x2)"}
    done = subprocess.run(["bash", ROOT / "bin/train.sbatch"], env=job, capture_output=True, text=True)
    assert done.returncode == 1 and "--cpus-per-task or --exclusive" in done.stderr
