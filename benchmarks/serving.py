"""Measure `asrtool serve` and `asrtool stream` against `asrtool decode`. Needs Linux and `openai`.

python benchmarks/serving.py throughput MODEL FOLDER    # 8 clients send the folder's audio files
python benchmarks/serving.py soak MODEL FOLDER          # 2,000 short requests, some of them bad or dropped
python benchmarks/serving.py live MODEL AUDIO TEXT      # a long recording, live and whole
"""

import io
import os
import re
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import openai
import soundfile
from rapidfuzz.distance import Levenshtein

from asrtool import Recognizer
from asrtool.data.audio import read_audio
from asrtool.data.datadir import Utterance
from asrtool.inference.stream import Stream
from asrtool.runtime.host import tune_process

RATE, CLIENTS = 16000, 8
SOAK_REQUESTS, SOAK_ROUNDS, MOST_SOAK_SECONDS = 2000, 10, 600
CHUNK_SECONDS = 0.1
PARTIALS_SECONDS = 60  # of the recording, are followed again with partial results


class Server:
    def __init__(self, pid: int, port: int) -> None:
        self.pid, self.port = pid, port
        url = f"http://127.0.0.1:{port}/v1"
        self.client = openai.OpenAI(base_url=url, api_key="none", max_retries=0, timeout=120)

    def transcribe(self, file: Path | bytes) -> str:
        return self.client.audio.transcriptions.create(file=file, model="any").text

    def drop(self, file: bytes, share: float) -> None:
        """Send this share of a request, and hang up."""
        body = (
            b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n%b\r\n--b--\r\n' % file
        )
        head = (
            "POST /v1/audio/transcriptions HTTP/1.1\r\nHost: localhost\r\n"
            f"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        with socket.create_connection(("127.0.0.1", self.port), 120) as connection:
            connection.sendall(head.encode() + body[: round(share * len(body))])

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20


@contextmanager
def serving(model: str) -> Iterator[Server]:
    command = [sys.executable, "-m", "asrtool", "serve", model, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(found[1] for line in process.stderr if (found := re.search(r":(\d+)/v1$", line)))
            yield Server(process.pid, int(port))
        finally:
            process.terminate()
            print(process.stderr.read(), end="")


def throughput(model: str, folder: str) -> None:
    """Neither side's time includes starting and loading, nor its first few files."""
    files, recognizer = sorted(Path(folder).iterdir()), Recognizer.load(model)
    recognizer.transcribe(files[:CLIENTS])
    started = time.process_time()
    expected = recognizer.transcribe(files)
    decoding = time.process_time() - started
    with serving(model) as server, ThreadPoolExecutor(CLIENTS) as clients:
        list(clients.map(server.transcribe, files[:CLIENTS]))
        started = server.cpu_seconds()
        texts = list(clients.map(server.transcribe, files))
        served = server.cpu_seconds() - started
    same = sum(text == transcript.text for text, transcript in zip(texts, expected, strict=True))
    print(
        f"{sum(each.seconds for each in expected):.0f} s of audio; {same} of {len(files)} texts are the same"
    )
    print(f"CPU seconds: decode {decoding:.1f}, serve {served:.1f}; throughput {decoding / served:.0%}")


def soak(model: str, folder: str) -> None:
    clips = []
    for number, path in enumerate(sorted(Path(folder).iterdir())[:47]):
        soundfile.write(file := io.BytesIO(), read(path)[: RATE + 500 * number], RATE, format="WAV")
        clips.append(file.getvalue())
    expected = Recognizer.load(model).transcribe(clips)

    def send(number: int) -> str:
        clip, transcript, kind = clips[number % len(clips)], expected[number % len(clips)], number % 20
        if kind in (0, 10):
            server.drop(clip, 1 if kind else 0.5)
            return "dropped"
        if bad := {5: clip[:999], 15: clip[::-1][:999]}.get(kind):
            try:
                server.transcribe(bad)
            except openai.BadRequestError:
                return "bad and refused"
            return "bad and answered"
        return "right" if server.transcribe(clip) == transcript.text else "wrong"

    outcomes, sizes, deadline = Counter[str](), [], time.monotonic() + MOST_SOAK_SECONDS
    with serving(model) as server, ThreadPoolExecutor(CLIENTS) as clients:
        for numbers in np.split(np.arange(SOAK_REQUESTS), SOAK_ROUNDS):
            if time.monotonic() < deadline:
                outcomes.update(clients.map(send, numbers.tolist()))
                sizes.append(server.megabytes())
    print(f"{dict(outcomes)}\nMB after each {SOAK_REQUESTS // SOAK_ROUNDS} requests: {sizes}")


def live(model: str, audio: str, text: str) -> None:
    recognizer, samples, said = (
        Recognizer.load(model),
        read(Path(audio)),
        words(Path(text).read_text("utf-8")),
    )
    started = time.process_time()
    heard = {"whole": recognizer.transcribe(samples).text}
    print(f"whole: {(time.process_time() - started) * RATE / len(samples):.3f} CPU seconds a second")
    heard["live"] = follow(recognizer.stream(RATE, partials=False), samples)
    for name, transcript in heard.items():
        errors = Levenshtein.distance(said, words(transcript))
        print(f"{name}: WER {100 * errors / len(said):.2f} ({errors} / {len(said)})")
    with mock.patch("time.monotonic", time.process_time):  # by which a stream paces its partial results
        follow(recognizer.stream(RATE), samples[: PARTIALS_SECONDS * RATE])


def follow(stream: Stream, samples: np.ndarray) -> str:
    """Delays are those on a core of its own: audio arrives in real time, and work takes its CPU time."""
    size, started, now, timed = round(CHUNK_SECONDS * RATE), time.process_time(), 0.0, []
    for end in range(size, len(samples) + size, size):
        before = time.process_time()
        events = stream.feed(samples[end - size : end]) + (stream.finish() if end >= len(samples) else [])
        now = max(now, end / RATE) + time.process_time() - before
        timed += [(event, now - event.end) for event in events]
    texts, delays = zip(*((event.text, delay) for event, delay in timed if event.final), strict=True)
    seconds = len(samples) / RATE
    print(
        f"live, {seconds:.0f} s: {(time.process_time() - started) / seconds:.3f} CPU seconds a second; "
        f"{len(timed) - len(texts)} partial results; {len(texts)} final ones, {np.median(delays):.1f} s "
        f"(median) and at most {max(delays):.1f} s after their speech; done {now - seconds:.1f} s late"
    )
    return " ".join(texts)


def read(path: Path) -> np.ndarray:
    return read_audio(Utterance("audio", "audio", audio=str(path)), RATE)


def words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


if __name__ == "__main__":
    tune_process()  # as the commands do
    {"throughput": throughput, "soak": soak, "live": live}[sys.argv[1]](*sys.argv[2:])
