"""The worker that a user sets up and runs."""

import asyncio
import logging
import os
import signal
import socket
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import urlencode

from ._handlers import Handler, Registration, log, takes_job
from ._protocol import CLIENT, MAX_CREDIT
from ._session import Session
from ._settings import authorization, seconds, server_urls

F = TypeVar("F", bound=Callable[..., Any])

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class Worker:
    """Handles the messages of one queue's `worker: true` routes.

    `concurrency` is how many handlers run at once. `url` is one server or several, and by default BRIMFUL_URL or
    http://127.0.0.1:7700. `token` is by default BRIMFUL_TOKEN. A drain waits `shutdown_timeout` seconds for handlers.
    """

    def __init__(
        self,
        queue: str,
        *,
        concurrency: int = 8,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        shutdown_timeout: float | timedelta = 25,
    ) -> None:
        if not isinstance(concurrency, int) or not 1 <= concurrency <= MAX_CREDIT:
            raise ValueError(f"`concurrency` must be a whole number from 1 to {MAX_CREDIT}")
        self._queue = queue
        self._concurrency = concurrency
        self._urls = server_urls(url)
        self._headers = authorization(token)
        self._shutdown_timeout = seconds("shutdown_timeout", shutdown_timeout)
        self._routes: dict[str, Registration] = {}
        self._session: Session | None = None
        self._is_stop_pending = False

    def on(self, route: str, *, process: bool = False) -> Callable[[F], F]:
        """Decorates the handler of a route, which takes `(body)` or `(body, job)` and returns the result.

        A `def` runs on a thread, and an `async def` on the event loop. With `process`, either runs in a child process.
        """
        return self._decorator(route, False, process)

    def on_batch(self, route: str, *, process: bool = False) -> Callable[[F], F]:
        """Decorates a handler that takes `(bodies)` or `(bodies, jobs)`. The route's `batch` sets their number.

        It returns None, or a list with a result or an exception for each body.
        """
        return self._decorator(route, True, process)

    def _decorator(self, route: str, is_batch: bool, in_process: bool) -> Callable[[F], F]:
        if not isinstance(route, str):
            raise TypeError('name the route, as in `@app.on("Export")`')

        def register(function: F) -> F:
            if self._session is not None:
                raise RuntimeError("the worker is running; add its handlers before it starts")
            if route in self._routes:
                raise ValueError(f"route {route!r} has two handlers; keep one")
            takes_job(function)
            self._routes[route] = Registration(function, is_batch, in_process)
            return function

        return register

    def run(self) -> None:
        """Works until SIGTERM, Ctrl-C or `stop`, and then drains. A second signal ends the drain at once.

        It raises `Error` if every server refuses the worker at the start, as for a wrong token or queue.
        """
        if not log.hasHandlers():
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s brimful: %(message)s"))
            log.addHandler(handler)
            log.setLevel(log.level or logging.INFO)
            log.propagate = False
        asyncio.run(self._serve_with_signals())

    async def _serve_with_signals(self) -> None:
        loop, count = asyncio.get_running_loop(), 0

        def on_signal() -> None:
            nonlocal count
            count += 1
            if self._session is not None:
                self._session.stop(now=count > 1)

        numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
        for number in numbers:
            loop.add_signal_handler(number, on_signal)
        try:
            await self.serve()
        finally:
            for number in numbers:
                loop.remove_signal_handler(number)

    async def serve(self) -> None:
        """Like `run`, on the caller's event loop. It leaves signals and logging to the caller."""
        if self._session is not None:
            raise RuntimeError("the worker is already running")
        if not self._routes:
            raise RuntimeError('the worker has no handler; add one with `@app.on("Type")`')
        handlers = {route: Handler(registration) for route, registration in self._routes.items()}
        processes = None
        if any(handler.in_process for handler in handlers.values()):
            from ._processes import Processes

            processes = Processes(handlers)
        routes = [{"name": route, "batch": handler.is_batch} for route, handler in handlers.items()]
        settings = {
            "urls": self._urls,
            "path": "/v1/workers?" + urlencode({"queue": self._queue, "version": 1}),
            "headers": self._headers,
            "hello": {"name": f"{socket.gethostname()}-{os.getpid()}", "version": CLIENT, "routes": routes},
            "pid": os.getpid(),
        }
        self._session = Session(handlers, self._concurrency, processes)
        try:
            if not self._is_stop_pending:
                await self._session.serve(settings, self._shutdown_timeout)
        finally:
            self._session, self._is_stop_pending = None, False
            if processes is not None:
                processes.close()

    def stop(self) -> None:
        """Begins a drain, at whose end `run` or `serve` returns. Any thread may call it."""
        self._is_stop_pending = True
        if (session := self._session) is not None:
            session.stop()
