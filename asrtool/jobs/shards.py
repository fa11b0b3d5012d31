"""What a job keeps until it is merged: one plan, and a journal of results for each attempt at a shard.

Results belong to utterances, not to shards, so a job may go on with another number of shards.
"""

import hashlib
import json
import logging
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from asrtool.config import differences
from asrtool.data.batches import deal
from asrtool.data.datadir import Utterance
from asrtool.data.scp import file_of
from asrtool.errors import UserError, name_some
from asrtool.files import locked, write_text

log = logging.getLogger(__name__)

Results = dict[str, Any]  # utterance id -> anything that JSON holds; None for one that was skipped


class PlannedBatch(NamedTuple):
    ids: list[str]
    seconds: float


@dataclass(frozen=True)
class Plan:
    identity: dict[str, Any]  # all that the results depend on
    batches: list[PlannedBatch]
    shards: int  # as first asked for

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps([self.identity, self.batches]).encode()).hexdigest()

    def difference(self, identity: dict[str, Any]) -> str | None:
        """The first key in which another run differs from this one."""
        return next(iter(differences(self.identity, json.loads(json.dumps(identity)))), None)

    def missing(self, results: Results, shards: int) -> dict[int, list[list[str]]]:
        """The batches left to do, by shard, counted from 1. Shards with none are left out."""
        hands = deal([batch.seconds for batch in self.batches], shards)
        left = (
            [self.batches[i].ids for i in hand if self.batches[i].ids[0] not in results] for hand in hands
        )
        return {shard: batches for shard, batches in enumerate(left, 1) if batches}


@dataclass(frozen=True)
class Store:
    directory: Path
    companion: str | None = None  # the suffix of a file without which a journal means nothing

    @property
    def plan_path(self) -> Path:
        return self.directory / "plan.json"

    def read_plan(self) -> Plan | None:
        if not self.plan_path.exists():
            return None
        try:
            stored = json.loads(self.plan_path.read_bytes())
            return Plan(
                stored["identity"], [PlannedBatch(*batch) for batch in stored["batches"]], stored["shards"]
            )
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self.plan_path}: damaged; delete {self.directory} and run again") from None

    def write_plan(self, plan: Plan) -> None:
        write_text(self.plan_path, json.dumps(asdict(plan)))

    def planning(self) -> AbstractContextManager[None]:
        """Of shards that start together, one makes the plan and the rest wait for it."""
        return locked(self.directory / "plan.lock")

    def holding(self, name: str) -> AbstractContextManager[None]:
        return locked(self.directory / f"{name}.lock", lambda: log.info("waiting for %s to end", name))

    def wait_for_shards(self) -> None:
        """A shard may have outlived the command that started it."""
        for path in sorted(self.directory.glob("shard-*.lock")):
            with self.holding(path.stem):
                pass

    def new_journal(self, name: str) -> Path:
        return self.directory / f"{name}.{secrets.token_hex(4)}.jsonl"

    def record(self, journal: Path, plan: Plan, finished: Iterable[Results]) -> None:
        """One line for each piece of work. It counts once it is whole, so a kill loses only that piece."""
        for results in finished:
            with journal.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"plan": plan.digest, "results": results}) + "\n")
                file.flush()
                os.fsync(file.fileno())

    def read_results(self, plan: Plan) -> Results:
        """Everything that is finished. It must all be of this plan, and no utterance may come twice."""
        results: Results = {}
        for journal in sorted(self.directory.glob("shard-*.jsonl")):
            if self.companion and not journal.with_suffix(self.companion).exists():
                continue
            for line in _whole_lines(journal):
                if line["plan"] != plan.digest:
                    raise UserError(f"{journal}: made with another model, input or options; delete it")
                if twice := sorted(results.keys() & line["results"].keys()):
                    raise UserError(f"{journal}: another shard also has {name_some(twice)}; delete this one")
                results |= line["results"]
        return results

    def clear(self) -> None:
        self.plan_path.unlink(missing_ok=True)
        shutil.rmtree(self.directory, ignore_errors=True)


def _whole_lines(journal: Path) -> Iterator[dict[str, Any]]:
    with journal.open("rb") as file:
        for line in file:
            with suppress(ValueError):  # cut short by a kill or a full disk
                yield json.loads(line)


def digest_input(utterances: Sequence[Utterance]) -> str:
    """Changes with the utterances, and with the size or date of the files that they are read from."""
    digest = hashlib.sha256()
    for utterance in utterances:
        digest.update(ascii(utterance).encode())
    for path in sorted({file_of(u.features or u.audio or "") or "" for u in utterances}):
        with suppress(OSError):  # reading it will say what is wrong
            status = os.stat(path)
            digest.update(f"{status.st_size} {int(status.st_mtime * 1000)}".encode())
    return digest.hexdigest()


def digest_files(paths: Sequence[Path]) -> str:
    """Changes with the files' contents, and not with where or when they were copied."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
