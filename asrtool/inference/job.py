"""`asrtool decode` as a job: its batches, and the files or lines that it ends in."""

import json
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tqdm import tqdm

from asrtool.checkpoints.sources import files_of
from asrtool.data.datadir import Utterance, is_data_dir
from asrtool.data.parallel import settle_faults
from asrtool.data.tables import format_table
from asrtool.errors import UserError, name_some
from asrtool.inference.engine import Engine
from asrtool.inference.inputs import Input
from asrtool.inference.transcript import Transcript
from asrtool.inference.writers import FILES, Output
from asrtool.jobs.run import Job
from asrtool.jobs.shards import PlannedBatch, Results, digest_files, digest_input
from asrtool.outputs import OutputFolder
from asrtool.runtime.cache import CacheEntry
from asrtool.runtime.memory import trimming

log = logging.getLogger(__name__)

NBEST, SPEED = "nbest", "speed.json"
LARGE_BYTES = 2**28


class DecodeJob(Job):
    """Writes to the folder, or else to standard output. A result is a `Transcript`'s fields."""

    product = "text"

    def __init__(
        self,
        model: Path,
        precision: str,
        engine: Engine,
        utterances: Sequence[Utterance],
        output: Output,
        folder: OutputFolder | None,
    ) -> None:
        self.started = time.monotonic()
        self.model, self.precision, self.engine = model, precision, engine
        self.output, self.folder = output, folder
        self.utterances = {utterance.id: utterance for utterance in utterances}
        self.measured: dict[str, Input] = {}  # with true durations, if this process made the plan
        output.check(utterances)
        if folder:
            if is_data_dir(folder.path) and not folder.overwrite:
                raise UserError(
                    f"{folder.path}: this is a data directory, whose `text` is for references; "
                    "choose another output"
                )
            folder.check([self.product, NBEST, SPEED, *output.names(utterances)])

    def identity(self) -> dict[str, Any]:
        options, reading = self.engine.options, self.engine.reader.options
        settings = options.settings()
        del settings["batch_seconds"]  # it follows each machine's device, and the plan holds the batches
        return {
            "model": _digest(self.model),
            "input": digest_input(list(self.utterances.values())),
            "lm": list(map(_digest, options.lm)),
            "ensemble": list(map(_digest, options.ensemble)),
            "options": settings | asdict(reading) | {"precision": self.precision},
        }

    def plan(self, sharded: bool) -> list[PlannedBatch]:
        plan = self.engine.plan(list(self.utterances.values()))
        self._settle(plan.faults.values())
        batches = [list(batch.values()) for batch in plan.batches]
        self.measured = {item.id: item for batch in batches for item in batch}
        # Time goes with the padded length, and a batch's first utterance is its longest.
        return [
            PlannedBatch(
                [item.id for item in batch], len(batch) * self.engine.padded_seconds(batch[0].duration or 0)
            )
            for batch in batches
        ]

    def work(self, batches: list[list[str]], journal: Path) -> Iterator[Results]:
        for batch in trimming(tqdm(batches, "decode", leave=False, disable=None)):
            results = self.engine.transcribe_batch(
                [self.measured.get(key, self.utterances[key]) for key in batch]
            )
            self._settle(result for result in results if isinstance(result, UserError))
            yield {
                key: None if isinstance(result, UserError) else asdict(result)
                for key, result in zip(batch, results, strict=True)
            }

    def _settle(self, faults: Iterable[UserError]) -> None:
        settle_faults(list(map(str, faults)), self.engine.reader.options.skip_bad)

    def publish(self, results: Results, reused: set[str], store: Path) -> None:
        transcripts = {key: Transcript.of_fields(fields) for key, fields in results.items()}
        _report_gaps(transcripts)
        fresh = [transcript for key, transcript in transcripts.items() if key not in reused]
        speed = _report_speed(fresh, time.monotonic() - self.started) if fresh else None
        nbest = _format_nbest(transcripts) if self.engine.options.nbest > 1 else None
        text = format_table(transcripts)
        timed = self.output.files((self.utterances[key], found) for key, found in transcripts.items())
        if self.folder is None:
            print(*timed.values() if self.output.format != "text" else [nbest or text], sep="", end="")
            return
        files = {self.product: text, NBEST: nbest, SPEED: speed, **timed}
        old = self.folder.path / self.product
        if not old.exists() or old.read_bytes() != text.encode():
            # These hold a whole run, so they would be taken for the new text's. Subtitles are a recording's.
            files = dict.fromkeys(self.folder.owned(list(FILES.values()))) | files
        self.folder.write(files, last=[self.product])


def _digest(model: Path) -> str:
    """A large model's is cached, since reading it all takes longer than decoding a short file."""
    files = files_of(model) or [model]
    entry = CacheEntry("digests", model, "sha256", files)
    if entry.source_bytes < LARGE_BYTES:
        return digest_files(files)
    return entry.read_or_make(lambda: {"digest": digest_files(files)}, "its digest")["digest"]


def _format_nbest(transcripts: dict[str, Transcript]) -> str:
    return "".join(
        f"{key} {rank} {score:.4f} {text}".rstrip() + "\n"
        for key in sorted(transcripts)
        for rank, (text, score) in enumerate(transcripts[key].nbest, 1)
    )


def _report_gaps(transcripts: dict[str, Transcript]) -> None:
    if cut := sorted(key for key, transcript in transcripts.items() if transcript.truncated):
        log.warning(
            f"{len(cut)} transcripts may lack words, as the model looped or met a length limit "
            f"(--max-length-ratio, --min-length-ratio or model.decoder.max_tokens): {name_some(cut)}"
        )
    left_out = {key: found.nonspeech_seconds for key, found in transcripts.items() if found.nonspeech_seconds}
    if left_out:
        silent = sorted(key for key in left_out if not transcripts[key].text)
        log.info(
            f"left out {sum(left_out.values()):.1f} s without speech from {len(left_out)} inputs"
            + (f", of which {len(silent)} have no text: {name_some(silent)}" if silent else "")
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
