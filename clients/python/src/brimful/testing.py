"""For testing a handler with no server. A decorated handler is still a plain function, so call it with a `FakeJob`."""

import time
from collections.abc import Mapping
from typing import Any

from . import _json
from ._job import Job, Run
from ._protocol import MessageHead, RunHead

__all__ = ["FakeJob"]

_DEFAULT_TIMEOUT_MS = 300_000


class _FakeRun(Run):
    def __init__(self, head: RunHead) -> None:
        super().__init__(head, [])
        self.cancelled = False
        self.reported: list[Any] = []

    def is_cancelled(self) -> bool:
        return self.cancelled

    def report_progress(self, index: int, progress: bytes) -> None:
        self.reported.append(_json.decode(progress))


class FakeJob(Job):
    """A job that belongs to no server."""

    def __init__(
        self,
        *,
        id: str = "test",
        type: str | None = None,
        key: str | None = None,
        attempt: int = 1,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        now = time.time_ns()
        message = MessageHead(id, attempt, 0, type, key, dict(headers or {}))
        self._fake = _FakeRun(RunHead(0, "", now // 1000, now // 1_000_000 + _DEFAULT_TIMEOUT_MS, [message]))
        super().__init__(self._fake, 0)

    @property
    def reported(self) -> list[Any]:
        """Each value that was given to `progress`, as it would come back from the server."""
        return self._fake.reported

    def cancel(self) -> None:
        """Makes `cancelled` true."""
        self._fake.cancelled = True
