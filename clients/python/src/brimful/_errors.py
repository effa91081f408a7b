"""What handlers raise, and what the package raises."""

from datetime import timedelta

from ._message import Message
from ._settings import seconds


class Permanent(Exception):
    """Raise it in a handler to make the message a dead letter at once."""


class RetryAfter(Exception):
    """Raise it in a handler to retry after exactly `wait` seconds. It spends an attempt."""

    def __init__(self, wait: float | timedelta, reason: str = "") -> None:
        self.wait = seconds("wait", wait)
        self._reason = reason
        super().__init__(wait, reason)

    def __str__(self) -> str:
        return self._reason or f"retry after {self.wait:g}s"


class Unavailable(Exception):
    """Raise it in a handler if what it depends on is down. It opens the route's breaker, and spends no attempt."""

    def __init__(self, reason: str = "", *, wait: float | timedelta | None = None) -> None:
        self.wait = None if wait is None else seconds("wait", wait)
        super().__init__(reason)


class Error(Exception):
    """The server refused a request or a worker, or could not be reached. `status` is its HTTP status, if any."""

    def __init__(self, detail: str, status: int | None = None) -> None:
        super().__init__(detail)
        self.status = status


class Failed(Exception):
    """The message whose result was awaited is dead or cancelled."""

    def __init__(self, info: Message) -> None:
        super().__init__(info)
        self.info = info

    def __str__(self) -> str:
        text = f"message {self.info.id} is {self.info.state}"
        return f"{text}: {self.info.last_error}" if self.info.last_error else text
