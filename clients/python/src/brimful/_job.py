"""What a handler is told about its message."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextvars import ContextVar

from . import _json
from ._protocol import MAX_PROGRESS_BYTES, RunHead

# The trace headers of the running handler, which whatever it publishes carries on.
current_trace: ContextVar[Mapping[str, str] | None] = ContextVar("brimful_trace", default=None)


class Run(ABC):
    """One call of a handler, for one message or a batch."""

    __slots__ = ("bodies", "head")

    def __init__(self, head: RunHead, bodies: list[bytes]) -> None:
        self.head = head
        self.bodies = bodies

    @abstractmethod
    def is_cancelled(self) -> bool: ...

    @abstractmethod
    def report_progress(self, index: int, progress: bytes) -> None: ...


class Job:
    """The message that a handler was called for. In a test, make one with `brimful.testing.FakeJob`."""

    __slots__ = ("_index", "_run")

    def __init__(self, run: Run, index: int) -> None:
        self._run = run
        self._index = index

    @property
    def id(self) -> str:
        """The same on every attempt."""
        return self._run.head.messages[self._index].id

    @property
    def type(self) -> str | None:
        return self._run.head.messages[self._index].type

    @property
    def key(self) -> str | None:
        return self._run.head.messages[self._index].key

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._run.head.messages[self._index].attempt

    @property
    def headers(self) -> Mapping[str, str]:
        return self._run.head.messages[self._index].headers or {}

    @property
    def run(self) -> int:
        """Higher for each later run of this message, even one with the same attempt."""
        return self._run.head.run

    @property
    def deadline(self) -> float:
        """When this run times out, as `time.time()` counts."""
        return self._run.head.deadline / 1000

    @property
    def trace(self) -> Mapping[str, str]:
        """The run's `traceparent` and `tracestate`, if it has them."""
        return self._run.head.trace or {}

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop. Once this is true, what it returns or raises is ignored."""
        return self._run.is_cancelled()

    def progress(self, value: object) -> None:
        """Shows any JSON of up to 4 KiB with the message. It never waits, and only the latest value is kept."""
        encoded = _json.encode(value)
        if len(encoded) > MAX_PROGRESS_BYTES:
            raise ValueError(f"the progress takes {len(encoded)} bytes as JSON, and the limit is {MAX_PROGRESS_BYTES}")
        self._run.report_progress(self._index, encoded)

    def __repr__(self) -> str:
        return f"Job(id={self.id!r}, type={self.type!r}, attempt={self.attempt})"
