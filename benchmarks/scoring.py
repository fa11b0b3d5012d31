"""Time `asrtool score` against compute-wer and sclite, as whole processes, and check that they agree.

    python benchmarks/scoring.py HYPOTHESES [--sclite]

HYPOTHESES is a folder of Kaldi text files: test-clean.{ref,rnnt.hyp,rnnt-lm.hyp} and earnings21.{ref,hyp}.
compute-wer must be on PATH. --sclite also runs `sctk sclite`, once: it needs 5 GB.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from asrtool.data.tables import read_table

SCORE = [sys.executable, "-m", "asrtool", "score"]
COPIES = 23  # of two systems' 2,620 utterances: 120,520 in all
LONG_LINE_WORDS = 150_000


class Run(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    output: str


def run(command: list[str | Path]) -> Run:
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return Run(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def kinds_of_error(output: str) -> tuple[str, ...]:
    """(sub, del, ins), from Kaldi's line or from sclite's table."""
    if line := re.search(r"(\d+) ins, (\d+) del, (\d+) sub", output):
        return line.groups()[::-1]
    return re.search(r"Sum +\|.*?\| *\d+ +(\d+) +(\d+) +(\d+)", output).groups()


def race(job: str, commands: dict[str, list[str | Path]], repeats: int) -> None:
    """Print medians. The commands take turns, so that they share any drift in the machine's speed."""
    rounds = [[run(command) for command in commands.values()] for _ in range(repeats)]
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        wall, cpu, megabytes = (median(one[column] for one in runs) for column in range(3))
        errors = ", ".join(kinds_of_error(runs[0].output))
        print(f"| {job} | {name} | {wall:.2f} | {cpu:.2f} | {megabytes:.0f} | {errors} |", flush=True)


def write_inputs(source: Path, work: Path) -> None:
    for side, names in (("ref", ["ref", "ref"]), ("hyp", ["rnnt.hyp", "rnnt-lm.hyp"])):
        tables = [read_table(source / f"test-clean.{name}") for name in names] * COPIES
        with (work / side).open("w") as kaldi, (work / f"{side}.trn").open("w") as trn:
            for copy, table in enumerate(tables):
                for key, text in sorted(table.items()):
                    print(f"{copy:02}-{key} {text}", file=kaldi)
                    print(f"{text} ({copy:02}-{key})", file=trn)
    calls = {side: read_table(source / f"earnings21.{side}") for side in ("ref", "hyp")}
    copies = -(-LONG_LINE_WORDS // len(" ".join(calls["ref"].values()).split()))
    for side, table in calls.items():
        (work / f"long.{side}").write_text(
            " ".join(["long", *[table[key] for key in sorted(table)] * copies])
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("hypotheses", type=Path)
    parser.add_argument("--sclite", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    def against_kaldi(ref: Path, hyp: Path) -> dict[str, list[str | Path]]:
        return {"asrtool": [*SCORE, ref, hyp], "compute-wer": ["compute-wer", f"ark:{ref}", f"ark:{hyp}"]}

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        write_inputs(options.hypotheses, work)
        # An installed package has its bytecode. One run compiles ours, wherever the sources are.
        os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(work / "bytecode"))
        run([*SCORE, work / "ref", work / "ref"])
        print("| Job | Tool | Wall s | CPU s | Peak MB | Sub, del, ins |\n|---|---|---|---|---|---|")
        race("120,520 utterances", against_kaldi(work / "ref", work / "hyp"), options.repeats)
        ref, hyp = work / "ref.trn", work / "hyp.trn"
        race("The same, as trn", {"asrtool --sclite": [*SCORE, ref, hyp, "--sclite"]}, options.repeats)
        if options.sclite:
            sclite = ["sctk", "sclite", "-r", ref, "-h", hyp, "-i", "spu_id", "-D", "-o", "rsum", "stdout"]
            race("The same, as trn", {"sclite": sclite}, 1)
        calls = [options.hypotheses / f"earnings21.{side}" for side in ("ref", "hyp")]
        race("Three Earnings calls", against_kaldi(*calls), 1)
        race("One line of 172,095 words", {"asrtool": [*SCORE, work / "long.ref", work / "long.hyp"]}, 1)


if __name__ == "__main__":
    main()
