"""Time each command and the Python API on one short file, on a set of clips, and on ten times that set.

    python benchmarks/commands.py MODEL COMMON_VOICE [--clips N]

MODEL is a small model with CTC and a decoder, and COMMON_VOICE a folder with clips/ and validated.tsv.
Each figure is one whole process: wall seconds, CPU seconds and peak memory.
"""

import argparse
import csv
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

from harness import ASRTOOL, Process

DEMO = Path(__file__).parents[1] / "egs/demo/conf/conformer.yaml"
API = (
    "import asrtool, pathlib, sys; "
    "asrtool.Recognizer.load(sys.argv[1]).transcribe(sorted(pathlib.Path(sys.argv[2]).glob('*.mp3')))"
)


def measure(command: list[Any]) -> str:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = Process(command).run()
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return f"{run.seconds:.2f} s, {cpu:.2f} s, {run.peak_bytes / 1e6:.0f} MB"


def write_corpus(source: Path, clips: int, copies: int, folder: Path) -> None:
    folder.mkdir(parents=True)
    with (source / "validated.tsv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[:clips]
    for number, row in enumerate(rows * copies):
        shutil.copy(source / "clips" / row["path"], folder / f"{number:05}.mp3")
        (folder / f"{number:05}.txt").write_text(row["sentence"], "utf-8")


def commands(model: Path, work: Path) -> dict[str, list[Any]]:
    """In an order in which each has its input."""
    data, decoded = work / "data/all", work / "decoded"
    arguments = {
        "init": ["init", work / "recipes"],
        "import": ["import", model, work / "imported"],
        "prep": ["prep", "folder", work / "corpus", work / "data", "--no-split", "--normalize"],
        "data check": ["data", "check", data],
        "data subset": ["data", "subset", data, work / "subset", "--first", 1],
        "data combine": ["data", "combine", work / "combined", data],
        "feats": ["feats", data, work / "feats"],
        "train, one epoch": ["train", DEMO, data, work / "subset", work / "exp", "--set", "train.epochs=1"],
        "tune": ["tune", model, data],
        "decode": ["decode", model, data, "--out", decoded],
        "decode --format srt": ["decode", model, data, "--out", work / "timed", "--format", "srt"],
        "align": ["align", model, data, "--out", work / "aligned"],
        "plot": ["plot", model, data, "--out", work / "plots"],
        "lm": ["lm", model, decoded, work / "lm.arpa"],
        "score": ["score", data, decoded],
        "score --out": ["score", data, decoded, "--out", work / "report"],
    }
    api = [sys.executable, "-c", API, model, work / "corpus"]
    return {name: [*ASRTOOL, *words] for name, words in arguments.items()} | {"Python API": api}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("common_voice", type=Path)
    parser.add_argument("--clips", metavar="N", type=int, default=50)
    given = parser.parse_args()
    print("import torch:", measure([sys.executable, "-c", "import torch"]))
    print(f"\n| Command | One clip | {given.clips} clips | {10 * given.clips} clips |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        columns = []
        for clips, copies in ((1, 1), (given.clips, 1), (given.clips, 10)):
            work = Path(scratch, str(len(columns)))
            write_corpus(given.common_voice, clips, copies, work / "corpus")
            columns.append(commands(given.model, work))
        for name in columns[0]:
            print("|", " | ".join([name, *(measure(column[name]) for column in columns)]), "|", flush=True)


if __name__ == "__main__":
    main()
