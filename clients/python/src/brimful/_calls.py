"""The clients' calls, written once for both.

A call is a generator. It yields a `Request` and is sent the `Reply`, or yields a number of seconds to sleep.
"""

import time
import uuid
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar
from urllib.parse import quote

from . import _json
from ._errors import Error, Failed
from ._job import current_trace
from ._message import Message, read_message
from ._settings import authorization, backoff, seconds, server_urls

T = TypeVar("T")

# One wait for a result is short, since proxies end requests that are silent for long.
LONGEST_WAIT = 25.0
TRACE_HEADERS = ("traceparent", "tracestate")


class PublishOptions(TypedDict, total=False):
    key: str | None
    priority: Literal["high", "normal", "low"] | None
    delay: float | timedelta | None
    at: datetime | None
    unique: str | None
    headers: Mapping[str, str] | None
    idempotency_key: str | None


@dataclass(frozen=True)
class Request:
    method: str
    url: str
    timeout: float
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Reply:
    """With no status, `body` says why there was no reply."""

    status: int | None
    body: bytes
    content_type: str = ""
    was_sent: bool = True

    @property
    def is_problem(self) -> bool:
        return self.content_type == "application/problem+json"

    @property
    def is_temporary(self) -> bool:
        # The server's own 502 and 504 are a creator's failures. Any others are a proxy's.
        return self.status in (None, 408, 429, 503) or (self.status in (502, 504) and not self.is_problem)

    def checked(self) -> bytes:
        if self.status is None:
            raise Error(f"{self.body.decode()}; check that the server is running, and `url` or BRIMFUL_URL")
        if self.is_problem:
            raise Error(_json.decode(self.body)["detail"], self.status)
        if self.status >= 300:
            raise Error(f"HTTP {self.status}, which is not Brimful's; check `url` or BRIMFUL_URL", self.status)
        return self.body


Call: TypeAlias = Generator[Request | float, Reply | None, T]


class Calls:
    def __init__(self, url: str | Sequence[str] | None, token: str | None, timeout: float, retries: int) -> None:
        if retries < 0:
            raise ValueError("`retries` must not be negative")
        self._urls = server_urls(url)
        self._headers = authorization(token)
        self._timeout = seconds("timeout", timeout)
        self._retries = retries
        # The server that answered last.
        self._current = 0
        self._queues_without_store: set[str] = set()

    def publish(self, queue: str, type: str | None, body: object, options: PublishOptions) -> Call[tuple[str, bool]]:
        """The id, and whether a waiting message absorbed this one."""
        path = _path("queues", queue, "messages")
        request = Request("POST", path, self._timeout, _publish_headers(type, options), _encoded(body))
        given = options.get("idempotency_key")
        if given is not None or (self._retries and queue not in self._queues_without_store):
            key = _json.encode(str(uuid.uuid4()) if given is None else given).decode()
            reply = yield from self._send(
                replace(request, headers={**request.headers, "Idempotency-Key": key}), also=409
            )
            # A queue with no store refuses a key, and has then published nothing.
            if reply.status == 422 and given is None:
                reply = yield from self._send(request, may_repeat=False)
                if reply.status == 202:
                    self._queues_without_store.add(queue)
        else:
            reply = yield from self._send(request, may_repeat=False)
        published = _json.decode(reply.checked())
        return published["id"], published.get("duplicate", False)

    def message(self, queue: str, id: str, action: str | None = None) -> Call[Message]:
        path = _path("queues", queue, "messages", id) + (f"/{action}" if action else "")
        reply = yield from self._send(Request("POST" if action else "GET", path, self._timeout))
        return read_message(_json.decode(reply.checked()))

    def result(self, queue: str, id: str, timeout: float | timedelta | None) -> Call[Any]:
        ends_at = time.monotonic() + (float("inf") if timeout is None else seconds("timeout", timeout))
        while True:
            wait = max(0, min(ends_at - time.monotonic(), LONGEST_WAIT))
            path = f"{_path('queues', queue, 'messages', id)}?wait={_duration(wait)}"
            reply = yield from self._send(Request("GET", path, wait + self._timeout), ends_at=ends_at)
            try:
                message = read_message(_json.decode(reply.checked()))
            except Error as error:
                if error.status == 404:
                    raise Error(f"{error}. A result is kept only if its queue has `keep_finished`", 404) from None
                raise
            if message.state in ("dead", "cancelled"):
                raise Failed(message)
            if message.state == "done":
                if message.result_cut:
                    raise Error(f"the result of message {id} was over the server's limit; `info()` has its start")
                return message.result
            if time.monotonic() >= ends_at:
                raise TimeoutError(f"message {id} is still {message.state}")
            # A server that is stopping answers without waiting.
            yield backoff(1)

    def once(self, name: str, key: str, body: object, timeout: float | timedelta) -> Call[Any]:
        request = Request("POST", _path("once", name, key), seconds("timeout", timeout), body=_encoded(body))
        reply = yield from self._send(request)
        result = reply.checked()
        return _json.decode_or(result.removeprefix(_json.BYTE_ORDER_MARK), result)

    def _send(
        self, request: Request, *, may_repeat: bool = True, also: int = 0, ends_at: float = float("inf")
    ) -> Call[Reply]:
        """Each try goes to the next server, and each round of them is followed by a pause."""
        tries, first = 0, self._current
        headers = {**self._headers, **request.headers}
        while True:
            server = (first + tries) % len(self._urls)
            reply = yield replace(request, url=self._urls[server] + request.url, headers=headers)
            assert reply is not None
            if not (reply.is_temporary or reply.status == also):
                self._current = server
                return reply
            tries += 1
            rounds, into_round = divmod(tries, len(self._urls))
            if reply.was_sent and not may_repeat:
                return reply
            if into_round == 0:
                if rounds > self._retries or time.monotonic() >= ends_at:
                    return reply
                yield backoff(rounds)


def _path(*parts: str) -> str:
    if any(part in ("", ".", "..") for part in parts):
        raise ValueError('a name, an id or a key in a URL cannot be empty, "." or ".."')
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)


def _encoded(body: object) -> bytes:
    return bytes(body) if isinstance(body, bytes | bytearray | memoryview) else _json.encode(body)


def _duration(span: float) -> str:
    return f"{round(span * 1000)}ms"


def _publish_headers(type: str | None, options: PublishOptions) -> dict[str, str]:
    if unknown := options.keys() - PublishOptions.__annotations__.keys():
        raise TypeError(f"`publish` has no option {min(unknown)!r}; it has {', '.join(PublishOptions.__annotations__)}")
    delay, at = options.get("delay"), options.get("at")
    if at is not None and at.utcoffset() is None:
        raise ValueError("`at` must have a time zone, as `datetime.now(UTC)` does")
    values = {
        "Brimful-Type": type,
        "Brimful-Key": options.get("key"),
        "Brimful-Priority": options.get("priority"),
        "Brimful-Unique": options.get("unique"),
        "Brimful-Delay": None if delay is None else _duration(seconds("delay", delay)),
        "Brimful-At": None if at is None else at.isoformat(),
    }
    own = {name.lower(): value for name, value in (options.get("headers") or {}).items()}
    trace = {name: own.pop(name) for name in TRACE_HEADERS if name in own} or current_trace.get() or {}
    values |= {f"Brimful-Header-{quote(name, safe='')}": value for name, value in own.items()}
    headers = {name: quote(value, safe=":+") for name, value in values.items() if value is not None}
    # These two are not percent-decoded. One that HTTP cannot carry is no valid trace header either.
    return headers | {name: value.strip() for name, value in trace.items() if value.isascii() and value.isprintable()}
