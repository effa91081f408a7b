"""The threads that `def` handlers run on."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class Threads(Generic[T]):
    """Starts threads as they are needed.

    They are daemons, which `ThreadPoolExecutor`'s are not, so a handler that outlasts a drain cannot block the exit.
    """

    def __init__(self, work: Callable[[T], None]) -> None:
        self._work = work
        self._queue: SimpleQueue[T | None] = SimpleQueue()
        self._started = 0
        self._busy = 0

    def submit(self, item: T) -> None:
        self._busy += 1
        if self._busy > self._started:
            self._started += 1
            threading.Thread(target=self._loop, name=f"brimful-{self._started}", daemon=True).start()
        self._queue.put(item)

    def count_finished(self) -> None:
        """Call it on the thread that submits."""
        self._busy -= 1

    def close(self) -> None:
        for _ in range(self._started):
            self._queue.put(None)

    def _loop(self) -> None:
        while (item := self._queue.get()) is not None:
            self._work(item)
            del item
