"""Starting shards. An exit status proves nothing (Slurm's is 0 for a cancelled task): only results count."""

import logging
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from asrtool.data.parallel import cores
from asrtool.errors import UserError
from asrtool.files import atomic_file

log = logging.getLogger(__name__)

LOCAL = "local"
POLL_SECONDS = 0.05

# A script, because launchers pass their arguments through a shell once more.
SCRIPT = """#!/usr/bin/env bash
shard=${{1:-$SLURM_ARRAY_TASK_ID}}
case $shard in {wanted}) ;; *) exit 0 ;; esac  # the other shards have nothing left to do
[ -f {plan} ] || exit 0  # merged while this one was queued
export OMP_NUM_THREADS=${{2:-${{SLURM_CPUS_PER_TASK:-${{NSLOTS:-${{OMP_NUM_THREADS:-1}}}}}}}}
cd {cwd} && exec {command} --shard "$shard/{count}" {arguments}
"""


def write_script(plan: Path, arguments: Sequence[str], shards: Sequence[int], count: int) -> Path:
    """`bash SCRIPT I [THREADS]` runs `asrtool ARGUMENTS` on shard I."""
    path = plan.with_name("shard.sh")
    text = SCRIPT.format(
        wanted="|".join(map(str, shards)),
        plan=shlex.quote(str(plan)),
        cwd=shlex.quote(os.getcwd()),
        command=shlex.join([sys.executable, "-P", "-m", "asrtool", arguments[0]]),
        count=count,
        arguments=shlex.join(arguments[1:]),
    )
    with atomic_file(path) as scratch:
        scratch.write_bytes(os.fsencode(text))  # a name in it need not be UTF-8
    return path


def log_path(logs: Path, shard: int | str) -> Path:
    return logs / f"shard.{shard}.log"


def launch(cmd: str, script: Path, logs: Path, shards: Sequence[int], count: int, gpus: int) -> None:
    """Run these of the `count` shards, and return when none of them is running or queued."""
    try:
        program, *options = shlex.split(cmd)
    except ValueError:
        raise UserError(f"--cmd '{cmd}': expected local, slurm or a launcher, and balanced quotes") from None
    logs.mkdir(exist_ok=True)
    for shard in shards:
        log_path(logs, shard).unlink(missing_ok=True)
    with ExitStack() as cleanup:
        cleanup.enter_context(_leaving_on_sigterm())
        if cmd == LOCAL:
            _run_locally(script, logs, shards, gpus, cleanup)
        elif program == "slurm":
            _run_array(options, script, logs, shards, cleanup)
        else:
            script, logs = _plain(script.parent, cleanup) / script.name, _plain(logs, cleanup)
            words = [f"JOB=1:{count}", str(log_path(logs, "JOB")), "bash", str(script), "JOB"]
            _start([program, *options, *words], cleanup, stdout=sys.__stderr__).wait()


def _run_locally(script: Path, logs: Path, shards: Sequence[int], gpus: int, cleanup: ExitStack) -> None:
    places = min(len(shards), cores())
    threads = cores() // places
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    waiting, running = list(shards), dict[int, subprocess.Popen[str]]()
    while waiting or running:
        for place in range(places):
            if place not in running and waiting:
                shard = waiting.pop(0)
                own_gpu = {"CUDA_VISIBLE_DEVICES": visible[place % gpus]} if gpus > 1 else {}
                with log_path(logs, shard).open("w") as file:
                    command = ["bash", str(script), str(shard), str(threads)]
                    running[place] = _start(
                        command, cleanup, stdout=file, stderr=file, env=os.environ | own_gpu
                    )
        time.sleep(POLL_SECONDS)
        running = {place: process for place, process in running.items() if process.poll() is None}


def _run_array(
    options: list[str], script: Path, logs: Path, shards: Sequence[int], cleanup: ExitStack
) -> None:
    output = log_path(Path(str(logs).replace("%", "%%")), "%a")
    array = ["--wait", "--parsable", f"--array={','.join(map(str, shards))}", f"--output={output}"]
    command = ["sbatch", "--job-name=asrtool", *options, *array, str(script)]
    sbatch = _start(command, cleanup, stdout=subprocess.PIPE)
    assert sbatch.stdout
    job, _, cluster = sbatch.stdout.readline().strip().partition(";")
    if not job:
        raise UserError(f"sbatch refused the job, as it says above; check --cmd: {shlex.join(command)}")
    try:
        log.info("submitted Slurm job %s", job)
        sbatch.wait()
    except (KeyboardInterrupt, SystemExit):
        # Each cluster numbers its own jobs.
        subprocess.run(["scancel", *([f"--clusters={cluster}"] if cluster else []), job], check=False)
        raise


def _start(command: list[str], cleanup: ExitStack, **options: Any) -> subprocess.Popen[str]:
    """A process that does not outlive an interrupted command."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, text=True, **options)
    except FileNotFoundError:
        raise UserError(
            f"--cmd: there is no program {command[0]}; put it on PATH, or give its path"
        ) from None
    cleanup.enter_context(process)
    cleanup.callback(process.terminate)
    return process


@contextmanager
def _leaving_on_sigterm() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _plain(directory: Path, cleanup: ExitStack) -> Path:
    """A name for the folder that suits Kaldi's launchers, which do not quote it and replace any JOB in it."""
    if re.fullmatch(r"[\w./+-]+", str(directory)) and "JOB" not in str(directory):
        return directory
    # Jobs start in the working directory, so every machine sees a link there.
    holder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix=".asrtool-", dir="."))
    link = Path(Path(holder).name, "link")
    link.symlink_to(directory)
    return link
