"""Compare decoding a long recording with decoding its segments, and with ten copies of it; and align it.

    python benchmarks/long_recording.py MODEL AUDIO STM [--precision P] [--copies N]

Each run is a process of its own, so its CPU time and peak memory include loading the model. Needs ffmpeg.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from asrtool.data.datadir import Utterance, write_data_dir
from asrtool.scoring.nist import read_stm

ASRTOOL = [sys.executable, "-m", "asrtool"]


def measure(name: str, *arguments: object) -> tuple[float, float]:
    """Run the command. Gives its CPU seconds and peak megabytes."""
    started = time.monotonic()
    process = subprocess.Popen([*ASRTOOL, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{name} failed")
    seconds, megabytes = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024
    print(f"{name}: {seconds:.1f} s of CPU, {time.monotonic() - started:.1f} s in all, {megabytes:.0f} MB")
    return seconds, megabytes


def report_errors(reference: str, decoded: Path) -> None:
    """All that was decoded is scored as one utterance, so that where it was cut does not count."""
    lines = (decoded / "text").read_text("utf-8").splitlines()
    (decoded / "joined").write_text("all " + " ".join(line.partition(" ")[2] for line in lines), "utf-8")
    (decoded / "reference").write_text(f"all {reference}", "utf-8")
    files = [decoded / "reference", decoded / "joined"]
    command = [*ASRTOOL, "score", *files, "--ref-format", "kaldi", "--normalize", "--json"]
    print("  WER {rate:.2f} ({errors} / {total})".format(**json.loads(subprocess.check_output(command))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("audio", type=Path)
    parser.add_argument("stm", type=Path)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--copies", type=int, default=10, help="1 leaves this part out")
    parser.add_argument("--no-align", action="store_true", help="for a model that cannot align")
    given = parser.parse_args()
    model, audio = (given.model, "--precision", given.precision), given.audio.absolute()
    stm = read_stm(given.stm)
    text = " ".join(stm.texts[segment.id] for segment in stm.segments)

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        segments = [Utterance(s.id, s.id, None, str(audio), audio.stem, s.start, s.end) for s in stm.segments]
        write_data_dir(work / "data", segments)
        measure("cut at the stm's times", "decode", *model, work / "data", "--out", work / "cut")
        report_errors(text, work / "cut")
        once = measure("whole", "decode", *model, audio, "--out", work / "whole")
        report_errors(text, work / "whole")

        if given.copies > 1:
            joined = work / f"copies{audio.suffix}"
            loop = ["-stream_loop", str(given.copies - 1)]
            subprocess.run(["ffmpeg", "-v", "error", *loop, "-i", audio, "-c", "copy", joined], check=True)
            many = measure(f"{given.copies} copies", "decode", *model, joined, "--out", work / "copies")
            report_errors(" ".join([text] * given.copies), work / "copies")
            print(f"  {many[0] / once[0]:.2f} times the CPU time, {many[1] / once[1]:.2f} times the memory")

        if not given.no_align:
            (work / "said.txt").write_text(text, "utf-8")
            measure("align", "align", *model, audio, work / "said.txt", "--format", "json", "--out", work)
            words = json.loads((work / "transcripts.json").read_bytes())[0]["words"]
            owners = [segment for segment in stm.segments for _ in stm.texts[segment.id].split()]
            inside = sum(
                s.start <= w["start"] and w["end"] <= s.end for w, s in zip(words, owners, strict=True)
            )
            print(f"  {inside} of {len(words)} words lie wholly inside their own segment")


if __name__ == "__main__":
    main()
