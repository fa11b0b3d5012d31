"""Results that are slow to make, kept for the next thread that needs them."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Keeps the latest values, up to `capacity` of their `size` but at least one."""

    def __init__(self, capacity: int, size: Callable[[T], int] = lambda value: 1) -> None:
        self._capacity, self._size, self._held = capacity, size, 0
        self._values: OrderedDict[object, T] = OrderedDict()
        self._lock = threading.Lock()
        # Threads that want one value share a lock, so that only the first makes it.
        self._making = [threading.Lock() for _ in range(64)]

    def peek(self, key: object) -> T | None:
        return self._values.get(key)

    def get(self, key: object, make: Callable[[], T]) -> T:
        """Nothing is kept under the key None."""
        if key is None:
            return make()
        with self._making[hash(key) % len(self._making)]:
            value = self.peek(key)
            value = make() if value is None else value
            with self._lock:
                if self._values.pop(key, None) is None:
                    self._held += self._size(value)
                self._values[key] = value
                while self._held > self._capacity and len(self._values) > 1:
                    self._held -= self._size(self._values.popitem(last=False)[1])
        return value
