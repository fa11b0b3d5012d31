"""Plan a job, do what is missing of it, and merge. An unsharded run is one shard in this process."""

import logging
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asrtool.errors import UserError, name_some
from asrtool.files import exclusive_use
from asrtool.jobs.launchers import LOCAL, launch, log_path, write_script
from asrtool.jobs.shards import Plan, PlannedBatch, Results, Store

log = logging.getLogger(__name__)

STORE, LOGS = ".shards", "log"
LOG_LINES_SHOWN = 8


class Job(ABC):
    product: str  # the file that later steps read
    companion: str | None = None  # the suffix of a file that `work` writes for its results to point into

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that the results depend on: the model, the input and the options."""

    @abstractmethod
    def plan(self, sharded: bool) -> list[PlannedBatch]:
        """Shards get whole batches, so that their number cannot change a result."""

    @abstractmethod
    def work(self, batches: list[list[str]], journal: Path) -> Iterator[Results]:
        """Results for whole batches, as they are finished."""

    @abstractmethod
    def publish(self, results: Results, reused: set[str], store: Path) -> None:
        """Write the output. Earlier runs made the `reused` results."""


@dataclass(frozen=True)
class Sharding:
    """The options --nj, --cmd, --shard and --merge."""

    nj: int = 1
    cmd: str = LOCAL
    shard: str | None = None
    merge: bool = False
    arguments: Sequence[str] = ()  # the command line after `asrtool`, which each shard runs again
    gpus: int = 0  # for local shards to spread over

    @property
    def launches(self) -> bool:
        return (self.nj > 1 or self.cmd != LOCAL) and not (self.shard or self.merge)

    @property
    def works_here(self) -> bool:
        return not (self.launches or self.merge)


def run_job(job: Job, directory: Path | None, sharding: Sharding) -> None:
    """`directory` is the output's. Without one, nothing is left on the disk."""
    if sharding.shard and sharding.merge:
        raise UserError("--shard does one part and --merge joins all parts; give one of them")
    if directory:
        store = Store(directory.resolve() / STORE, job.companion)
        if sharding.shard:
            _run_shard(job, store, *_parse_shard(sharding.shard))
        else:
            with exclusive_use(directory):
                _run_all(job, store, sharding)
    elif sharding.shard or sharding.merge:
        raise UserError("--shard and --merge need --out DIR, where the shards meet")
    elif sharding.launches:
        # Other machines share the working directory, not the temporary one.
        parent = None if sharding.cmd == LOCAL else "."
        with tempfile.TemporaryDirectory(prefix=".asrtool-", dir=parent) as scratch:
            command, *rest = sharding.arguments
            run_job(job, Path(scratch), replace(sharding, arguments=[command, "--out", scratch, *rest]))
    else:
        pieces = job.work([batch.ids for batch in job.plan(sharded=False)], Path())
        _publish(job, {key: result for piece in pieces for key, result in piece.items()}, set(), Path())


def _parse_shard(text: str) -> tuple[int, int]:
    numbers = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise UserError(f"--shard {text}: expected I/N with I from 1 to N, such as 3/8")
    return int(numbers[1]), int(numbers[2])


def _run_shard(job: Job, store: Store, shard: int, count: int) -> None:
    identity = job.identity()
    with store.planning():
        if plan := store.read_plan():
            _check_same_job(store, plan, identity)
        else:
            plan = Plan(identity, job.plan(sharded=True), count)
            # Or a forgotten merge would leave an earlier run's output to be taken for this one's.
            (store.directory.parent / job.product).unlink(missing_ok=True)
            store.write_plan(plan)
    log.info("shard %d/%d: did %d utterances", shard, count, _work(job, store, plan, shard, count))


def _work(job: Job, store: Store, plan: Plan, shard: int, count: int) -> int:
    name = f"shard-{shard}-of-{count}"
    with store.holding(name):
        if batches := plan.missing(store.read_results(plan), count).get(shard, []):
            journal = store.new_journal(name)
            store.record(journal, plan, job.work(batches, journal))
    return sum(map(len, batches))


def _check_same_job(store: Store, plan: Plan, identity: dict[str, Any]) -> None:
    if key := plan.difference(identity):
        raise UserError(
            f"{store.directory} holds shards that differ from this command in `{key}`; "
            "give every shard and the merge the same arguments, or delete that folder to start afresh"
        )


def _run_all(job: Job, store: Store, sharding: Sharding) -> None:
    store.wait_for_shards()
    plan = _plan_to_follow(job, store, sharding)
    count = plan.shards if sharding.merge and sharding.nj == 1 else sharding.nj
    reused = store.read_results(plan)
    if reused and not sharding.merge:
        log.info("keeping %d utterances that an earlier run finished", len(reused))
    shards, logs = list(plan.missing(reused, count)), store.directory.with_name(LOGS)
    if shards and sharding.launches:
        log.info("running %d of %d shards; their logs are in %s", len(shards), count, logs)
        script = write_script(store.plan_path, sharding.arguments, shards, count)
        launch(sharding.cmd, script, logs, shards, count, sharding.gpus)
    elif shards and sharding.works_here:
        _work(job, store, plan, 1, 1)

    results = store.read_results(plan)
    if missing := list(plan.missing(results, count)):
        raise UserError(_describe_missing(missing, count, logs))
    if odd := sorted(results.keys() ^ {key for batch in plan.batches for key in batch.ids}):
        raise UserError(f"{store.directory}: the shards and the plan differ in {name_some(odd)}; delete it")
    _publish(job, results, set(reused), store.directory)
    store.clear()


def _plan_to_follow(job: Job, store: Store, sharding: Sharding) -> Plan:
    identity, plan = job.identity(), store.read_plan()
    if sharding.merge:
        if plan is None:
            raise UserError(f"{store.directory.parent}: no shards to merge; run them with --shard I/N first")
        _check_same_job(store, plan, identity)
    elif plan is None or (key := plan.difference(identity)):
        fresh = Plan(identity, job.plan(sharding.launches), sharding.nj)
        if plan:
            log.warning("starting afresh: the unfinished run in %s differs in `%s`", store.directory, key)
        store.clear()
        store.write_plan(plan := fresh)
    return plan


def _describe_missing(missing: list[int], count: int, logs: Path) -> str:
    names = name_some([f"{shard}/{count}" for shard in missing], 50)
    lines = [
        f"shard{'s' * (len(missing) > 1)} {names} did not finish; running again does only what is missing"
    ]
    if path := next(filter(Path.exists, (log_path(logs, shard) for shard in missing)), None):
        lines += [f"{path} ends:", *path.read_text("utf-8", "replace").splitlines()[-LOG_LINES_SHOWN:]]
    return "\n  ".join(lines)


def _publish(job: Job, results: Results, reused: set[str], store: Path) -> None:
    if skipped := sorted(key for key, result in results.items() if result is None):
        log.warning("left out %d that could not be read: %s", len(skipped), name_some(skipped, len(skipped)))
    job.publish({key: result for key, result in results.items() if result is not None}, reused, store)
