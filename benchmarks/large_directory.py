"""Time opening a large data directory, checking its tables and planning an epoch's batches.

    python benchmarks/large_directory.py [UTTERANCES...]

Each size is measured in a process of its own, start-up included. No audio exists or is opened.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

WORDS_PER_UTTERANCE = 20
UTTERANCES_PER_SPEAKER = 100

JOB = """
import sys
from pathlib import Path
from asrtool.data.audio import ReadOptions
from asrtool.data.batches import shuffled_batches
from asrtool.data.check import check_data_dir, summary

found = check_data_dir(Path(sys.argv[1]), ReadOptions(), tables_only=True)
assert not found.faults and summary(found)
batches = shuffled_batches(found.seconds, batch_seconds=400, seed=1, epoch=0)
assert sum(map(len, batches)) == int(sys.argv[2])
"""


def write_directory(path: Path, count: int, segments: bool) -> None:
    """Lines as long as LibriSpeech's. With `segments`, each speaker has one recording."""
    chance = random.Random(0)
    words = ["".join(chance.choices("ETAOINSHRDLU", k=chance.randint(2, 8))) for _ in range(5000)]
    names = ["wav.scp", "text", "utt2spk", "utt2dur", *["segments"] * segments]
    with ExitStack() as stack:
        files = {name: stack.enter_context((path / name).open("w")) for name in names}
        for index in range(count):
            speaker, take = divmod(index, UTTERANCES_PER_SPEAKER)
            key, seconds = f"{speaker:06d}-123456-{take:04d}", chance.uniform(1, 20)
            print(key, " ".join(chance.choices(words, k=WORDS_PER_UTTERANCE)), file=files["text"])
            print(key, f"{speaker:06d}", file=files["utt2spk"])
            print(key, f"{seconds:.2f}", file=files["utt2dur"])
            if segments:
                print(key, f"r{speaker} {20 * take} {20 * take + seconds:.2f}", file=files["segments"])
            if not segments or take == 0:
                recording = f"r{speaker}" if segments else key
                print(recording, f"/data/corpora/speech/train/{speaker}/{key}.flac", file=files["wav.scp"])


def measure(count: int, segments: bool) -> None:
    with tempfile.TemporaryDirectory() as path:
        write_directory(Path(path), count, segments)
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen([sys.executable, "-c", JOB, path, str(count)]).pid, 0)
        wall = time.perf_counter() - start
    if status:
        sys.exit("the job failed")
    layout, cpu = "segments" if segments else "files", usage.ru_utime + usage.ru_stime
    print(f"| {count:,} | {layout} | {wall:.2f} | {cpu:.2f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("utterances", type=int, nargs="*", default=[100_000, 1_000_000])
    sizes = parser.parse_args().utterances
    print("| Utterances | Layout | Wall s | CPU s | Peak MiB |\n|--:|---|--:|--:|--:|")
    for size in sizes:
        measure(size, segments=False)
        measure(size, segments=True)
