"""Publishing, lookup, results and `once`."""

import asyncio
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack

from ._calls import Call, Calls, PublishOptions
from ._message import Message

if TYPE_CHECKING:
    from ._transport import AsyncTransport, Transport

T = TypeVar("T")


class Client:
    """Calls a server's HTTP API. Threads may share one, and it stays usable after a fork.

    `url` and `token` are as for `Worker`. `timeout` is for one request, in seconds. After a temporary failure on every
    server, a call is tried up to `retries` more times.
    """

    def __init__(
        self, url: str | Sequence[str] | None = None, *, token: str | None = None, timeout: float = 30, retries: int = 6
    ) -> None:
        self._calls = Calls(url, token, timeout, retries)
        self._transport: Transport | None = None

    def publish(self, queue: str, type: str | None, body: object, **options: Unpack[PublishOptions]) -> "Handle":
        """Publishes `body` as JSON, or as it is if it is bytes. Its retries share one idempotency key."""
        return Handle(self, queue, *self._perform(self._calls.publish(queue, type, body, options)))

    def job(self, queue: str, id: str) -> "Handle":
        """The handle of a message that was published earlier. It calls no server."""
        return Handle(self, queue, id)

    def once(self, name: str, key: str, body: object = None, *, timeout: float | timedelta = 120) -> Any:
        """The key's result, which the server's creator makes from `body` if there is none. Bytes, unless it is JSON."""
        return self._perform(self._calls.once(name, key, body, timeout))

    def close(self) -> None:
        """Closes its idle connections."""
        transport, self._transport = self._transport, None
        if transport is not None and transport.pid == os.getpid():
            transport.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _perform(self, call: Call[T]) -> T:
        transport = self._transport
        if transport is None or transport.pid != os.getpid():
            from ._transport import Transport

            transport = self._transport = Transport()
        return transport.perform(call)


@dataclass(frozen=True)
class Handle:
    """A published message."""

    _client: Client = field(repr=False, compare=False)
    queue: str
    id: str
    duplicate: bool = field(default=False, compare=False)
    """Whether a waiting message with the same `unique` absorbed the publish. `id` is then that message's."""

    def result(self, timeout: float | timedelta | None = None) -> Any:
        """Waits for what the handler returns. It raises `Failed` for a dead or cancelled message, and `TimeoutError`."""
        return self._client._perform(self._client._calls.result(self.queue, self.id, timeout))

    def info(self) -> Message:
        """The message as it is now, with its state and progress."""
        return self._client._perform(self._client._calls.message(self.queue, self.id))

    def cancel(self) -> Message:
        """It never runs, or its run is stopped. It raises `Error` with status 409 if the message has finished."""
        return self._client._perform(self._client._calls.message(self.queue, self.id, "cancel"))

    def run_now(self) -> Message:
        """Ends its delay or its backoff."""
        return self._client._perform(self._client._calls.message(self.queue, self.id, "run-now"))


class AsyncClient:
    """`Client`, for asyncio."""

    def __init__(
        self, url: str | Sequence[str] | None = None, *, token: str | None = None, timeout: float = 30, retries: int = 6
    ) -> None:
        self._calls = Calls(url, token, timeout, retries)
        self._transport: AsyncTransport | None = None

    async def publish(
        self, queue: str, type: str | None, body: object, **options: Unpack[PublishOptions]
    ) -> "AsyncHandle":
        """As `Client.publish`."""
        return AsyncHandle(self, queue, *await self._perform(self._calls.publish(queue, type, body, options)))

    def job(self, queue: str, id: str) -> "AsyncHandle":
        """As `Client.job`."""
        return AsyncHandle(self, queue, id)

    async def once(self, name: str, key: str, body: object = None, *, timeout: float | timedelta = 120) -> Any:
        """As `Client.once`."""
        return await self._perform(self._calls.once(name, key, body, timeout))

    async def close(self) -> None:
        """Closes its idle connections."""
        transport, self._transport = self._transport, None
        if transport is not None and transport.loop is asyncio.get_running_loop():
            await transport.client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _perform(self, call: Call[T]) -> T:
        transport = self._transport
        # Connections belong to the loop that opened them.
        if transport is None or transport.loop is not asyncio.get_running_loop():
            from ._transport import AsyncTransport

            transport = self._transport = AsyncTransport()
        return await transport.perform(call)


@dataclass(frozen=True)
class AsyncHandle:
    """`Handle`, for asyncio."""

    _client: AsyncClient = field(repr=False, compare=False)
    queue: str
    id: str
    duplicate: bool = field(default=False, compare=False)

    async def result(self, timeout: float | timedelta | None = None) -> Any:
        """As `Handle.result`."""
        return await self._client._perform(self._client._calls.result(self.queue, self.id, timeout))

    async def info(self) -> Message:
        """As `Handle.info`."""
        return await self._client._perform(self._client._calls.message(self.queue, self.id))

    async def cancel(self) -> Message:
        """As `Handle.cancel`."""
        return await self._client._perform(self._client._calls.message(self.queue, self.id, "cancel"))

    async def run_now(self) -> Message:
        """As `Handle.run_now`."""
        return await self._client._perform(self._client._calls.message(self.queue, self.id, "run-now"))
