"""Signals that ask a run to save and leave, as a scheduler sends before it takes the machine away."""

import signal
import threading
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Self, TypeVar

from asrtool.errors import Stopped
from asrtool.training.ranks import Ranks

T = TypeVar("T")

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class StopRequest:
    """Inside its `with` block those signals are only noted, to be acted on between steps."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks, self.signal = ranks, 0

    def __enter__(self) -> Self:
        may_handle = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.signal(number, self._note) for number in SIGNALS if may_handle}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, _: FrameType | None) -> None:
        if number == self.signal == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait
        self.signal = number

    def check(self) -> None:
        """A signal to any rank raises `Stopped` on all."""
        if any(self.ranks.total(self.signal)):
            raise Stopped(max(self.ranks.gather(self.signal)))

    def share(self, items: Sequence[T]) -> Iterator[T]:
        """This rank's items. After a signal the rest are not waited for."""
        for item in self.ranks.share(items):
            if self.signal:
                break
            yield item
        self.check()
