"""What compare.py's jobs are made of, and how a side is timed. Peers import it, so it needs no package.

A job is a function from a `Setting` to a `Comparison`, and a job file lists its own in `JOBS`, by name. A
process starts with its parent's peak memory, so a job leaves torch and other large imports to its sides.
"""

import importlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import IO, Any, NamedTuple

ASRTOOL = (sys.executable, "-m", "asrtool")
LEAST_SECONDS = 1  # a quicker call is repeated for this long, and its median counts
CPU_TIME = "ASRTOOL_BENCHMARK_CPU_TIME"  # when this variable is set, all sides count CPU seconds


def count_cores() -> int:
    """How many a side may use. torch reads the same variable."""
    return int(os.environ.get("OMP_NUM_THREADS") or len(os.sched_getaffinity(0)))


class Missing(Exception):
    """A peer, a model or data that the job needs is not there, so it is reported as not run."""


class Failed(Exception):
    """A side ended with an error."""


@dataclass(frozen=True)
class Setting:
    work: Path  # an empty folder for this job
    device: str
    peers: str | None
    data_root: Path | None
    kept: Path  # for the peers' converted models, which take minutes to make

    def python_with(self, *packages: str) -> str:
        """The peers' Python, which must have these packages."""
        check = f"import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, {packages})))"
        if not self.peers or subprocess.run([self.peers, "-c", check]).returncode:
            raise Missing(f"needs --peers, a Python with {' and '.join(packages)}")
        return self.peers

    def data(self, name: str) -> Path:
        if not self.data_root or not (self.data_root / name).exists():
            raise Missing(f"needs --data, a folder that holds {name}")
        return self.data_root / name


class Run(NamedTuple):
    seconds: float
    peak_bytes: int
    output: Any


@dataclass(frozen=True)
class Process:
    """A side that is timed as a whole process. `read` turns its stdout into the output to compare."""

    command: Sequence[Any]
    read: Callable[[str], Any] = str.splitlines
    before: Callable[[], object] = lambda: None  # not timed: it may clear away the last run's files
    environment: Mapping[str, str] = field(default_factory=dict)

    @contextmanager
    def started(self) -> Iterator[Callable[[], Run]]:
        yield self.run

    def run(self) -> Run:
        self.before()
        words, environment = list(map(str, self.command)), {**os.environ, **self.environment}
        with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen(words, stdout=stdout, stderr=stderr, env=environment)
            _, status, usage = os.wait4(process.pid, 0)
            seconds, process.returncode = time.perf_counter() - started, status
            if CPU_TIME in os.environ:
                seconds = usage.ru_utime + usage.ru_stime
            if status:
                raise Failed(_contents(stderr))
            return Run(seconds, 1024 * usage.ru_maxrss, self.read(_contents(stdout)))


class Call:
    """A side that is timed once it is loaded and warm, in a process that waits between its turns.

    `load(*arguments)` returns the function to time, which returns the output. `load` is a function of this
    folder, or its name as "module.function", which keeps that module's imports out of this process.
    """

    def __init__(self, python: str, load: Callable[..., Any] | str, *arguments: Any) -> None:
        name = load if isinstance(load, str) else f"{load.__module__}.{load.__name__}"
        self.command = [python, __file__, *name.split("."), json.dumps(arguments, default=str)]

    def prepare(self) -> None:
        """Only call `load`, for the files that it makes."""
        Process(self.command).run()

    @contextmanager
    def started(self) -> Iterator[Callable[[], Run]]:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with (
            tempfile.TemporaryFile("w+") as stderr,
            subprocess.Popen([*self.command, "serve"], stderr=stderr, **pipes) as process,
        ):

            def run() -> Run:
                with suppress(BrokenPipeError):
                    os.write(process.stdin.fileno(), b"\n")
                if not (answer := process.stdout.readline()):
                    raise Failed(_contents(stderr))
                return Run(*json.loads(answer))

            yield run


def same_items(ours: Sequence[Any], theirs: Sequence[Any]) -> str:
    return (
        f"{sum(a == b for a, b in zip(ours, theirs, strict=False))} of {max(len(ours), len(theirs))} the same"
    )


@dataclass(frozen=True)
class Row:
    """A line of the table. With several peers the fastest counts; with none, `target` is a speed."""

    title: str
    ours: str  # the name of a side
    peers: tuple[str, ...]
    target: float
    agreement: Callable[[Any, Any], str] = same_items  # of our output and the peer's


@dataclass(frozen=True)
class Comparison:
    sides: Mapping[str, Process | Call]
    rows: Sequence[Row]
    audio_seconds: float | None = None  # in one run; speeds are then shown as multiples of real time


def _contents(file: IO[str]) -> str:
    file.seek(0)
    return file.read()


def _time(action: Callable[[], Any], least_calls_on_gpu: int = 1) -> Run:
    """On a GPU, the peak is of its memory."""
    torch, times = sys.modules.get("torch"), []
    on_gpu = torch is not None and torch.cuda.is_initialized()
    clock = time.process_time if CPU_TIME in os.environ else time.perf_counter
    while sum(times) < LEAST_SECONDS or (on_gpu and len(times) < least_calls_on_gpu):
        started = clock()
        output = action()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(clock() - started)
    resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Run(median(times), torch.cuda.max_memory_allocated() if on_gpu else resident, output)


def _serve(action: Callable[[], Any], answers: IO[str]) -> None:
    for turn, _ in enumerate(sys.stdin):
        if turn == 0:
            _time(action, 2)  # to warm up; a CUDA graph is recorded in the second call
        print(json.dumps(_time(action)), file=answers, flush=True)


if __name__ == "__main__":
    module, function, arguments, *serving = sys.argv[1:]
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what a library prints must not mix with the answers
    loaded = getattr(importlib.import_module(module), function)(*json.loads(arguments))
    if serving:
        _serve(loaded, answers)
