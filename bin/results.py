"""results.py DATA_ROOT EXP_DIR UNIT SET... [--overwrite]: write the sets' figures to EXP_DIR/results.md."""

import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrtool.errors import UserError
from asrtool.outputs import OutputFile

RATE_NAMES = {"word": "WER", "char": "CER"}


def score(data: Path, decoded: Path, unit: str, options: Sequence[str]) -> dict[str, Any]:
    command = [
        sys.executable,
        "-P",
        "-m",
        "asrtool",
        "score",
        data,
        decoded,
        "--unit",
        unit,
        "--json",
        *options,
    ]
    return json.loads(subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout)


def figures(data: Path, decoded: Path, unit: str, options: Sequence[str] = ()) -> dict[str, str]:
    """One row: the errors by `unit`, then the other unit's rate."""
    other_unit = "char" if unit == "word" else "word"
    counts = score(data, decoded, unit, options)
    speed = decoded / "speed.json"
    return {
        "set": data.name,
        f"{RATE_NAMES[unit]} %": f"{counts['rate']:.2f}",
        "errors": str(counts["errors"]),
        f"{unit}s": str(counts["total"]),
        **{kind: str(counts[kind]) for kind in ("sub", "del", "ins")},
        f"{RATE_NAMES[other_unit]} %": f"{score(data, decoded, other_unit, options)['rate']:.2f}",
        "x real time": f"{json.loads(speed.read_bytes())['times_real_time']:.1f}" if speed.exists() else "",
    }


def rows_of(data: Path, exp: Path, unit: str) -> list[dict[str, str]]:
    """A fine-tuned model follows its source, and neither is marked down for its punctuation."""
    comparison, decoded = exp / "source.json", f"decode_{data.name}"
    if not comparison.exists():
        return [figures(data, exp / decoded, unit)]
    result = "tuned" if json.loads(comparison.read_bytes())["kept"] == "tuned" else "source, kept"
    return [
        figures(data, folder / decoded, unit, ["--normalize"]) | {"set": f"{data.name} ({model})"}
        for model, folder in (("source", exp / "source"), (result, exp))
    ]


def markdown_table(rows: list[dict[str, str]]) -> str:
    columns = []
    for index, heading in enumerate(rows[0]):
        cells = [heading, *(row[heading] for row in rows)]
        width = max(map(len, cells))
        rule, pad = ("-" * width, str.ljust) if index == 0 else ("-" * (width - 1) + ":", str.rjust)
        columns.append([pad(cell, width) for cell in (heading, rule, *cells[1:])])
    return "".join(f"| {' | '.join(line)} |\n" for line in zip(*columns, strict=True))


if __name__ == "__main__":
    data_root, exp, unit, *sets = (word for word in sys.argv[1:] if word != "--overwrite")
    rows = [row for name in sets for row in rows_of(Path(data_root, name), Path(exp), unit)]
    try:
        OutputFile(Path(exp, "results.md"), "score", "--overwrite" in sys.argv).write(markdown_table(rows))
    except UserError as error:
        sys.exit(f"error: {error}")
