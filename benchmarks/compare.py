"""Time asrtool and its peers side by side, and print a table.

    python benchmarks/compare.py [JOB...] [--peers PYTHON] [--data DIR] [--runs N] [--device cpu|cuda]

The sides of a job take turns, each in its own process, on the same input, weights, beam and cores. A ratio is
the median over the turns, with its range. A job whose peer or data is missing is reported as not run.
"""

import argparse
import compileall
import importlib
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import CPU_TIME, Comparison, Failed, Missing, Row, Run, Setting, count_cores

JOBS: dict[str, Callable[[Setting], Comparison]] = {}
for path in sorted(Path(__file__).parent.glob("*_jobs.py")):
    JOBS |= importlib.import_module(path.stem).JOBS

COLUMNS = ("Job", "Peer", "Ratio", "Target", "asrtool", "The peer", "Outputs")


def take_turns(comparison: Comparison, runs: int) -> dict[str, list[Run]]:
    with ExitStack() as stack:
        results: dict[str, list[Run]] = {name: [] for name in comparison.sides}
        sides = {}
        for _ in range(runs):
            for name, side in comparison.sides.items():
                if name not in sides:  # only now, so that no side loads while another is timed
                    sides[name] = stack.enter_context(side.started())
                results[name].append(sides[name]())
                print(f"  {name}: {results[name][-1].seconds:.3f} s", file=sys.stderr)
        return results


def seconds_of(runs: list[Run]) -> float:
    return median(run.seconds for run in runs)


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.1f}×" if ratio >= 3 else f"{ratio:.2f}×"


def describe_side(runs: list[Run], audio_seconds: float | None) -> str:
    speed = f" ({times(audio_seconds / seconds_of(runs))} real time)" if audio_seconds else ""
    return f"{seconds_of(runs):.3g} s{speed}, {max(run.peak_bytes for run in runs) / 1e6:,.0f} MB"


def describe_row(row: Row, results: dict[str, list[Run]], audio_seconds: float | None) -> list[str]:
    ours = results[row.ours]
    if row.peers:
        peer = min(row.peers, key=lambda name: seconds_of(results[name]))
        ratios = [theirs.seconds / own.seconds for own, theirs in zip(ours, results[peer], strict=True)]
        agreement = row.agreement(ours[-1].output, results[peer][-1].output)
        about_peer = [describe_side(results[peer], audio_seconds), agreement]
    else:
        peer, ratios, about_peer = "real time", [audio_seconds / own.seconds for own in ours], ["", ""]
    ratio = f"**{times(median(ratios))}** ({times(min(ratios))} to {times(max(ratios))})"
    target = f"{row.target:,g}×, {'met' if median(ratios) >= row.target else 'missed'}"
    return [row.title, peer, ratio, target, describe_side(ours, audio_seconds), *about_peer]


def run_job(name: str, given: argparse.Namespace) -> Iterator[list[str]]:
    print(name, file=sys.stderr)
    with tempfile.TemporaryDirectory() as work:
        comparison = JOBS[name](
            Setting(Path(work), given.device, given.peers, given.data, given.keep or Path(work))
        )
        results = take_turns(comparison, given.runs)
        for row in comparison.rows:
            yield describe_row(row, results, comparison.audio_seconds)


def print_line(cells: list[str]) -> None:
    print("|", " | ".join([*cells, *[""] * (len(COLUMNS) - len(cells))]), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all: {', '.join(JOBS)}")
    parser.add_argument("--peers", metavar="PYTHON", help="a Python that has ESPnet and the other peers")
    parser.add_argument("--data", metavar="DIR", type=Path, default=os.environ.get("ASRTOOL_TEST_DATA"))
    parser.add_argument("--runs", metavar="N", type=int, default=3)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--keep", metavar="DIR", type=Path, help="keep the peers' converted models here")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, as on a busy machine")
    given = parser.parse_args()
    if unknown := [name for name in given.jobs if name not in JOBS]:
        parser.error(f"no job is called {unknown[0]}; choose from {', '.join(JOBS)}")
    if given.runs < 1:
        parser.error("--runs must be at least 1")
    if given.cpu_time:
        os.environ[CPU_TIME] = "1"

    # As installing does, and as the peers have. A checkout may have no bytecode.
    compileall.compile_dir(Path(__file__).parents[1] / "asrtool", quiet=2)
    print(f"{given.device}, {count_cores()} cores, {given.runs} runs\n")
    print_line(list(COLUMNS))
    print_line(["---"] * len(COLUMNS))
    failures = 0
    for name in given.jobs or JOBS:
        try:
            for cells in run_job(name, given):
                print_line(cells)
        except Missing as reason:
            print_line([name, f"not run: it {reason}"])
        except Failed as error:
            print(str(error)[-3000:], file=sys.stderr)
            print_line([name, "failed"])
            failures += 1
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
