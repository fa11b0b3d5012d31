"""The one training loop: epochs of steps, with their evaluation, checkpoints and stops."""

import logging
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

from tqdm import tqdm

from asrtool.config import differences
from asrtool.data.parallel import cores, ordered_map
from asrtool.errors import Stopped, UserError, is_out_of_memory, name_some
from asrtool.runtime.device import choose_dtype
from asrtool.training.checkpoints import Checkpoints, Progress, Record
from asrtool.training.config import TrainConfig
from asrtool.training.records import Records, rounded_time
from asrtool.training.stopping import StopRequest
from asrtool.training.task import Indices, Task
from asrtool.training.updates import Batch, Filler, Updater, mean_losses

log = logging.getLogger(__name__)

MOST_BAD_STEPS = 10  # in a row
MOST_TIMED_STEPS = 8
DEV_BATCH_COST = 0.4  # as a share of a training batch's time

Step = list[Indices]  # the batches of all ranks
Callback = Callable[[Record], object]


def fit(task: Task, callbacks: Sequence[Callback] = ()) -> list[Record]:
    """Train to the end, from the directory's checkpoint if it has one. Returns each epoch's record.

    The leading rank calls the callbacks with each new record. The model ends as the best epochs' mean.
    """
    settings, ranks = task.config.train, task.ranks
    checkpoints = Checkpoints(task.out.path / "checkpoints", task.config, task.fingerprints(), ranks.size)
    saved = checkpoints.read_progress()
    _check_ranks_agree(task, checkpoints, saved)
    if not (saved or task.out.overwrite) and any(task.out.path.glob("model/*.safetensors")):
        raise UserError(
            f"{task.out.path / 'model'} would be lost, and there is no checkpoint to go on from; "
            "train in another directory (in a recipe: --tag NAME), or add --overwrite"
        )
    records = Records(task.out, settings) if ranks.leads else None
    task.start(saved)
    progress = saved or Progress()

    if not progress.is_finished(settings):
        updater = Updater(task.model, settings, ranks)
        _rehearse(task, updater, progress)
        if saved:
            log.info("resuming after %d epochs and %d steps", saved.epoch - 1, saved.step)
            checkpoints.restore(task.model, updater.optimizers)
        with StopRequest(ranks) as stop:
            while not progress.is_finished(settings):
                record = _run_epoch(task, updater, progress, checkpoints, stop)
                progress = progress.next_epoch(record)
                if records:
                    checkpoints.save_epoch(task.model, updater.optimizers, progress)
                    records.add_epoch(progress.history)
                    for callback in callbacks:
                        callback(dict(record))
                ranks.wait()

    if len(progress.history) < settings.epochs:
        log.info("stopping early: %d epochs brought no better %s", settings.patience, settings.select_by)
    task.model.load_state_dict(task.model.state_dict() | checkpoints.average(progress))
    task.model.eval()
    if records:
        records.finish(progress.history)
    return progress.history


def plan(task: Task, epoch: int) -> list[Step]:
    batches, size = task.batches(epoch), task.config.train.accumulate * task.ranks.size
    return [batches[start : start + size] for start in range(0, len(batches), size)]


def _load(task: Task, step: Step, epoch: int) -> list[Batch]:
    """This rank's batches. All ranks get equally many, or some would wait for ever for the others."""
    own = [task.load(indices, epoch) for indices in task.ranks.share(step)]
    if len(own) * task.ranks.size < len(step):
        own.append(Filler(task.load(step[0], epoch)))
    return own


def _run_epoch(
    task: Task, updater: Updater, progress: Progress, checkpoints: Checkpoints, stop: StopRequest
) -> Record:
    """Go on from `progress` to the epoch's end, and evaluate. A stop signal saves, and raises `Stopped`."""
    settings, ranks, saved_at = task.config.train, task.ranks, monotonic()
    try:
        task.model.eval()
        task.start_epoch(progress, stop.share)
        steps = plan(task, progress.epoch)
        for _ in _take_steps(task, updater, progress, steps):
            stop.check()
            if ranks.leads and monotonic() - saved_at >= 60 * settings.checkpoint_minutes:
                checkpoints.save(task.model, updater.optimizers, progress)
                saved_at = monotonic()
        task.model.eval()
        ranks.follow_leader(updater.buffers)
        scores = task.evaluate(stop.share(task.dev_batches()))
    except Stopped as stopped:
        if ranks.leads:
            checkpoints.save(task.model, updater.optimizers, progress)
        log.warning(
            f"{signal.Signals(stopped.signal).name}: saved after step {progress.step} of epoch "
            f"{progress.epoch}; the same command goes on from there"
        )
        ranks.wait()  # torchrun ends every rank once one has left
        raise
    rate = _rate(settings, progress.total_steps, progress, len(steps))
    record: Record = {"epoch": progress.epoch, "steps": progress.total_steps, "lr": rate}
    record |= mean_losses("train", progress.sums) | scores
    return record | {"skipped_steps": progress.skipped, "seconds": progress.seconds}


def _take_steps(task: Task, updater: Updater, progress: Progress, steps: list[Step]) -> Iterator[None]:
    """Yields after each of the epoch's remaining steps, with `progress` up to date."""
    settings, remaining = task.config.train, steps[progress.step :]
    # On a CPU a loading thread gets its own OpenMP team. With more threads than cores, OpenMP then
    # sleeps between operations, and two cores are slower than one.
    workers = 0 if updater.device.type == "cpu" else cores()
    loaded = ordered_map(lambda step: _load(task, step, progress.epoch), remaining, workers)
    title, hidden = f"epoch {progress.epoch}/{settings.epochs}", None if task.ranks.leads else True
    bar = tqdm(loaded, title, len(steps), leave=False, initial=progress.step, disable=hidden)
    task.model.train()
    bad_steps: list[list[str]] = []
    began = monotonic() - progress.seconds
    for batches, step in zip(bar, remaining, strict=True):
        rate = _rate(settings, progress.total_steps + 1, progress, len(steps))
        with _advising_on_memory(task, updater, step):
            sums = updater.step(batches, rate, progress.total_steps)
        if sums:
            progress.sums = {name: progress.sums.get(name, 0) + value for name, value in sums.items()}
            bar.set_postfix_str(f"loss {progress.sums['loss'] / progress.sums['tokens']:.3f}", refresh=False)
            bad_steps.clear()
        else:
            progress.skipped += 1
            bad_steps.append([task.name(index) for indices in step for index in indices])
            _report_bad_steps(bad_steps, len(steps))
        progress.step, progress.total_steps = progress.step + 1, progress.total_steps + 1
        progress.seconds = monotonic() - began
        yield


def _rate(settings: TrainConfig, number: int, progress: Progress, steps_an_epoch: int) -> float:
    # Epochs differ by a few batches, so the run's length is an estimate until the last one.
    total = progress.total_steps + progress.steps_left(settings.epochs, steps_an_epoch)
    return settings.optimizer.lr * settings.schedule.factor(number, total)


def _rehearse(task: Task, updater: Updater, progress: Progress) -> None:
    """Say how long the run will take, and run out of memory now rather than hours into it."""
    settings, steps = task.config.train, plan(task, progress.epoch)
    steps_left = progress.steps_left(settings.epochs, len(steps))

    def seconds_for(step: Step) -> float:
        began = monotonic()
        batches = _load(task, step, progress.epoch)
        if updater.device.type != "cpu":
            began = monotonic()  # threads will load while the GPU works
        with _advising_on_memory(task, updater, step):
            updater.step(batches, rate=0)
        return monotonic() - began

    log.info("trying the largest batches; if the system kills this process, lower %s", task.batch_size_key)
    timed = steps[: min(steps_left // 100 + 1, MOST_TIMED_STEPS)]
    with updater.rehearsing():
        # A shape's first step compiles its kernels, and so only its second counts.
        step_seconds = sum(min(seconds_for(step), seconds_for(step)) for step in timed) / len(timed)
        for indices in task.largest([indices for step in steps for indices in step]):
            seconds_for([indices] * task.ranks.size)
    dev_steps = DEV_BATCH_COST * len(task.dev_batches()) / len(steps[0])
    seconds = step_seconds * (steps_left + dev_steps * (settings.epochs - progress.epoch + 1))
    place = f"{task.ranks.size} processes on {updater.device.type}" if task.ranks.size > 1 else updater.device
    log.info(
        f"{sum(weight.numel() for weight in task.model.parameters()):,} parameters; {place}, "
        f"{str(choose_dtype(settings.precision, updater.device)).removeprefix('torch.')}; "
        f"expected to take about {rounded_time(seconds)}, for {steps_left:,} steps of {step_seconds:.2g} s"
    )


@contextmanager
def _advising_on_memory(task: Task, updater: Updater, step: Step) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        names = [task.name(index) for index in task.largest(step)[0]]
        remedy = (
            f"{task.batch_size_key} and raise train.accumulate" if len(names) > 1 else task.max_length_key
        )
        if not task.config.train.activation_checkpointing:
            remedy += ", or set train.activation_checkpointing=true"
        raise UserError(
            f"out of memory on {updater.device} with {name_some(names)}; lower {remedy}"
        ) from None


def _report_bad_steps(bad_steps: list[list[str]], steps_an_epoch: int) -> None:
    log.warning("skipped a step whose loss or gradient was not finite: %s", name_some(bad_steps[-1]))
    if len(bad_steps) >= min(MOST_BAD_STEPS, steps_an_epoch):
        ids = name_some([key for step in bad_steps for key in step], 20)
        raise UserError(
            f"{len(bad_steps)} steps in a row were NaN or infinite, on {ids}; "
            "lower train.optimizer.lr, or check those utterances"
        )


def _check_ranks_agree(task: Task, checkpoints: Checkpoints, progress: Progress | None) -> None:
    """Machines that see other files would plan other steps, and then hang or learn nonsense."""
    view = {"config": task.config.settings(), "data": checkpoints.data}
    views = task.ranks.gather(view | {"checkpoint": progress and progress.total_steps})
    for rank, other in enumerate(views):
        for key in differences(views[0], other):
            raise UserError(
                f"rank {rank} and rank 0 differ in {key}; every machine needs the same config and data, "
                f"and {task.out.path} on a file system that they share"
            )
