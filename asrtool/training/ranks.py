"""The processes that train one model together under torchrun. A single process is the simplest case."""

import logging
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from asrtool.errors import Stopped, UserError
from asrtool.files import exclusive_use
from asrtool.runtime.device import choose_device

T = TypeVar("T")

# The others wait while one process reads a large corpus's headers, or saves to a slow disk.
LONGEST_WAIT = timedelta(hours=2)


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader writes files."""
        return self.rank == 0

    def share(self, items: Sequence[T]) -> Sequence[T]:
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Every rank's value. Like `total`, it returns only once all ranks have called it."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def total(self, *values: float) -> list[float]:
        """Each value's sum over the ranks."""
        if self.size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums)
        return sums.tolist()

    def add_up(self, counts: Counter[str]) -> Counter[str]:
        """Like `total`, where some ranks may lack a key."""
        totals: Counter[str] = Counter()
        for own in self.gather(counts):
            totals.update(own)
        return totals

    @contextmanager
    def holding(self, directory: Path) -> Iterator[None]:
        """Keep other runs out of a directory."""
        with exclusive_use(directory) if self.leads else nullcontext():
            self.wait()
            yield

    def wait(self) -> None:
        self.total(0)

    def follow_leader(self, tensors: Sequence[Tensor]) -> None:
        for tensor in tensors if self.size > 1 else ():
            dist.broadcast(tensor, 0)

    def replicate(self, model: nn.Module) -> nn.Module:
        """The model, with a backward pass that averages gradients over the ranks."""
        if self.size == 1:
            return model
        # A false alarm about depthwise filters, whose strides differ only along an axis of length 1.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        return DistributedDataParallel(model, gradient_as_bucket_view=True)


ALONE = Ranks()


def holding_gradients(replica: nn.Module, hold: bool) -> AbstractContextManager[None]:
    """With `hold`, gradients only add up: the step's last batch exchanges them."""
    return replica.no_sync() if hold and isinstance(replica, DistributedDataParallel) else nullcontext()


def under_torchrun() -> bool:
    return all(name in os.environ for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"))


def is_leader() -> bool:
    return not under_torchrun() or os.environ["RANK"] == "0"


@contextmanager
def joined(device_name: str) -> Iterator[tuple[Ranks, torch.device]]:
    """This process's place among those that torchrun started, and its device."""
    device = choose_device(device_name)
    if not under_torchrun() or os.environ["WORLD_SIZE"] == "1":
        yield ALONE, device
        return
    if device.type == "cuda":
        device = _gpu_of_process(device, int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    # Counts and flags go by gloo even beside NCCL, so that reading them never waits for a GPU.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
    ranks = Ranks(dist.get_rank(), dist.get_world_size())
    if not ranks.leads:
        logging.getLogger("asrtool").setLevel(logging.ERROR)
    try:
        yield ranks, device
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or "gloo" in str(error).lower()):
            raise
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"rank {ranks.rank} lost the others; see their messages first ({cause})") from None
    dist.destroy_process_group()


def _gpu_of_process(device: torch.device, local_rank: int) -> torch.device:
    if device.index is not None:
        raise UserError(f"--device {device}: each process needs its own GPU; use --device cuda")
    return choose_device(f"cuda:{local_rank}")


def run_processes(count: int, threads: int, device_name: str, arguments: Sequence[str]) -> None:
    """Run `asrtool ARGUMENTS` as `count` ranks on this machine, through torchrun."""
    from torch.distributed import run
    from torch.distributed.elastic.multiprocessing import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    if (device := choose_device(device_name)).type == "cuda":
        _gpu_of_process(device, count - 1)
    os.environ |= {
        "OMP_NUM_THREADS": str(threads),
        "PYTHONSAFEPATH": "1",  # a folder named asrtool in the working directory is not the package
    }
    os.environ.setdefault("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", "600")  # seconds to save in, after a signal
    logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
    signals = "--signals-to-handle=SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1"
    try:
        run.main(["--standalone", f"--nproc-per-node={count}", signals, "-m", "asrtool", *arguments])
    except SignalException as stop:
        raise Stopped(stop.sigval) from None
    except ChildFailedError as error:
        rank, failure = error.get_first_failure()
        raise UserError(f"rank {rank} ended with status {failure.exitcode}; see the messages above") from None
