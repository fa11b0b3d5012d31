"""Measure a streaming model on live audio. Needs Linux. LM is a word n-gram, or `own` for the model's.

python benchmarks/streaming.py delay MODEL LM DATA_DIR ALIGNER  # how long after its end a word is shown
python benchmarks/streaming.py load MODEL LM DATA_DIR           # how many streams one core follows
python benchmarks/streaming.py hour MODEL LM DATA_DIR           # one stream's memory and time, for an hour
"""

import os
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein

from asrtool import Recognizer
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance, read_data_dir
from asrtool.inference.engine import Engine
from asrtool.inference.stream import Stream
from asrtool.runtime.host import tune_process

RATE = 16000
CHUNK_SECONDS = (0.16, 0.32, 0.64)
DELAY_UTTERANCES, DELAY_FEED = 50, RATE // 50
STREAMS, STREAM_SECONDS, FEED = 20, 20, RATE // 10
PAUSE = np.zeros(RATE, np.float32)  # after each utterance


def delay(model: str, lm: str, data: str, aligner: str) -> None:
    """Another model times the words. Audio arrives in real time, and work takes its CPU time."""
    every = read_data_dir(Path(data), need_text=True)
    utterances, timer = every[:: max(len(every) // DELAY_UTTERANCES, 1)], Recognizer.load(aligner)
    clips = [read_audio(utterance, RATE) for utterance in utterances]
    spoken = [timer.align(clip, u.text or "").words or () for clip, u in zip(clips, utterances, strict=True)]
    for seconds in CHUNK_SECONDS:
        engine, delays = load_engine(model, lm, seconds), []
        for clip, words in zip(clips, spoken, strict=True):
            written, times = settling_times(Stream(engine, RATE), np.concatenate([clip, PAUSE, PAUSE]))
            for block in Levenshtein.opcodes([word.text.upper() for word in words], written):
                if block.tag == "equal":
                    pairs = zip(
                        words[block.src_start : block.src_end], times[block.dest_start :], strict=False
                    )
                    delays += [shown - word.end for word, shown in pairs]
        median, late = np.percentile(delays, [50, 90])
        print(f"{seconds} s: median {median:.2f} s, 90% within {late:.2f} s, of {len(delays)} right words")


def settling_times(stream: Stream, samples: np.ndarray) -> tuple[list[str], list[float]]:
    """The final words, and from when each was shown without a break."""
    done, words, times, now = 0, [], [], 0.0
    for end in range(DELAY_FEED, len(samples) + 1, DELAY_FEED):
        before = time.process_time()
        events = stream.feed(samples[end - DELAY_FEED : end])
        now = max(now, end / RATE) + time.process_time() - before
        for event in events:
            new = words[:done] + event.text.upper().split()
            since = [now] * len(new)
            for old, place, size in Levenshtein.editops(words, new).as_matching_blocks():
                since[place : place + size] = times[old : old + size]
            words, times, done = new, since, len(new) if event.final else done
    return words, times


def load(model: str, lm: str, data: str) -> None:
    engine, blocks = load_engine(model, lm), feeds(read_data_dir(Path(data)))
    audio = [[next(blocks) for _ in range(STREAM_SECONDS * RATE // FEED)] for _ in range(STREAMS)]
    with ThreadPoolExecutor(STREAMS) as pool:
        for name, apply in ("in turn", map), ("each in its thread", pool.map):
            streams, started = [Stream(engine, RATE) for _ in audio], time.process_time()
            for moment in zip(*audio, strict=True):
                list(apply(Stream.feed, streams, moment))
            busy = (time.process_time() - started) / STREAM_SECONDS
            print(
                f"{STREAMS} streams, {name}: {busy:.0%} of a core, which is enough for {STREAMS / busy:.0f}"
            )


def hour(model: str, lm: str, data: str) -> None:
    engine, blocks = load_engine(model, lm), feeds(read_data_dir(Path(data)))
    stream, chunk = (
        Stream(engine, RATE),
        engine.chunk_decoder.encoder.chunk * engine.system.encoder_frame_seconds,
    )
    for minute in range(10, 70, 10):
        spent = 0.0
        for _ in range(600 * RATE // FEED):
            block, before = next(blocks), time.process_time()
            stream.feed(block)
            spent += time.process_time() - before
        resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
        print(f"to minute {minute}: {1000 * spent * chunk / 600:.1f} ms a chunk, {resident} MB", flush=True)


def load_engine(model: str, lm: str, chunk_seconds: float | None = None) -> Engine:
    engine = Recognizer.load(model).engine(lm=None if lm == "own" else lm, chunk_seconds=chunk_seconds)
    Stream(engine, RATE, pause_seconds=None).feed(np.ones(RATE))  # which builds the lexicon
    return engine


def feeds(utterances: list[Utterance]) -> Iterator[np.ndarray]:
    """The utterances one after another, without end."""
    for utterance in cycle(utterances):
        samples = np.concatenate([read_audio(utterance, RATE), PAUSE])
        yield from samples[: len(samples) // FEED * FEED].reshape(-1, FEED)


if __name__ == "__main__":
    tune_process()  # as the commands do
    {"delay": delay, "load": load, "hour": hour}[sys.argv[1]](*sys.argv[2:])
