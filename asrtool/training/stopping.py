"""Signals that ask a run to save and leave, as a scheduler sends before it takes the machine away."""

import signal
import threading
from types import FrameType
from typing import Self

SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class StopRequest:
    """Inside its `with` block those signals are only noted, for the loop to act on between steps."""

    def __init__(self) -> None:
        self.signal = 0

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
