"""`asrtool decode` as a job: its batches, and the files or lines that it ends in."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from asrtool.checkpoints.sources import files_of
from asrtool.data.audio import ReadOptions
from asrtool.data.datadir import Utterance
from asrtool.data.tables import format_table
from asrtool.errors import name_some
from asrtool.files import write_text
from asrtool.inference.recognizer import Recognizer
from asrtool.inference.request import Request, files_at
from asrtool.inference.transcript import Transcript
from asrtool.inference.writers import Output
from asrtool.jobs.run import Job
from asrtool.jobs.shards import Batch, Results, digest_files, digest_input
from asrtool.runtime.memory import trimming

log = logging.getLogger(__name__)

TIMED_FILES = ".timed-files"  # lists what --format has written in a directory


class DecodeJob(Job):
    """Writes to the output's directory, or else to standard output. A result is a `Transcript`'s fields."""

    product = "text"

    def __init__(
        self,
        model: Path,
        recognizer: Recognizer,
        precision: str,
        inputs: Sequence[Path],
        config: Request,
        options: ReadOptions,
        output: Output,
    ) -> None:
        self.started = time.monotonic()
        self.model, self.recognizer, self.precision = model, recognizer, precision
        self.config, self.options, self.output, self.out = config, options, output, output.directory
        self.utterances = {
            utterance.id: utterance for utterance in recognizer.read_inputs(inputs, options.channel)
        }
        output.check(self.utterances.values())
        self.measured: dict[str, Utterance] = {}  # with true durations, if this process made the plan

    def identity(self) -> dict[str, Any]:
        return {
            "model": digest_files(files_of(self.model)),
            "input": digest_input(list(self.utterances.values())),
            "lm": self.config.lm and digest_files(files_at(self.config.lm)),
            "ensemble": [digest_files(files_of(member)) for member in self.config.ensemble],
            "options": self.config.settings() | asdict(self.options) | {"precision": self.precision},
        }

    def plan(self, sharded: bool) -> list[Batch]:
        batches = self.recognizer.plan(list(self.utterances.values()), self.config, self.options)
        self.measured = {utterance.id: utterance for batch in batches for utterance in batch}
        padded = self.recognizer.padded_seconds
        # Time goes with the padded length, and a batch's first utterance is its longest.
        return [
            Batch([u.id for u in batch], len(batch) * padded(batch[0].duration or 0)) for batch in batches
        ]

    def work(self, batches: list[list[str]], journal: Path) -> Iterator[Results]:
        bar = tqdm(batches, "decode", leave=False, disable=None)
        utterances = (
            [self.measured.get(key, self.utterances[key]) for key in batch] for batch in trimming(bar)
        )
        decoded = self.recognizer.decode(utterances, self.config, self.options)
        for batch, transcripts in zip(batches, decoded, strict=True):
            yield dict.fromkeys(batch) | {key: asdict(transcript) for key, transcript in transcripts.items()}

    def publish(self, results: Results, reused: set[str], store: Path) -> None:
        transcripts = {key: Transcript.of_fields(fields) for key, fields in results.items()}
        if cut := [key for key, transcript in transcripts.items() if transcript.truncated]:
            log.warning(
                f"{len(cut)} transcripts met a length limit (--max-length-ratio, --min-length-ratio or "
                f"model.decoder.max_tokens) and may lack words: {name_some(sorted(cut))}"
            )
        fresh = [transcript for key, transcript in transcripts.items() if key not in reused]
        speed = _report_speed(fresh, time.monotonic() - self.started) if fresh else None
        nbest = _format_nbest(transcripts) if self.config.nbest > 1 else None
        text = format_table(transcripts)
        if self.out is None and self.output.format == "text":
            print(nbest or text, end="")
            return
        if (
            self.out
            and (self.out / self.product).exists()
            and (self.out / self.product).read_bytes() != text.encode()
        ):
            for name in (*_timed_files(self.out), TIMED_FILES):  # they were made for another text
                (self.out / name).unlink(missing_ok=True)
        names = self.output.publish((self.utterances[key], found) for key, found in transcripts.items())
        if self.out is None:
            return
        write_text(self.out / TIMED_FILES, json.dumps(sorted({*_timed_files(self.out), *names})))
        for name, contents in {"nbest": nbest, "speed.json": speed}.items():
            (self.out / name).unlink(missing_ok=True)
            if contents:
                write_text(self.out / name, contents)
        write_text(self.out / self.product, text)


def _timed_files(directory: Path) -> list[str]:
    listing = directory / TIMED_FILES
    return [Path(name).name for name in json.loads(listing.read_bytes())] if listing.exists() else []


def _format_nbest(transcripts: dict[str, Transcript]) -> str:
    return "".join(
        f"{key} {rank} {score:.4f} {text}".rstrip() + "\n"
        for key in sorted(transcripts)
        for rank, (text, score) in enumerate(transcripts[key].nbest, 1)
    )


def _report_speed(transcripts: list[Transcript], wall_seconds: float) -> str:
    """Log it, and return it as JSON."""
    seconds = sum(transcript.seconds for transcript in transcripts)
    log.info(
        f"decoded {len(transcripts)} utterances, {seconds:.1f} s of audio, in {wall_seconds:.2f} s: "
        f"{seconds / wall_seconds:.0f} times real time"
    )
    speed = {
        "utterances": len(transcripts),
        "audio_seconds": round(seconds, 2),
        "wall_seconds": round(wall_seconds, 3),
        "times_real_time": round(seconds / wall_seconds, 1),
    }
    return json.dumps(speed) + "\n"
