"""A running worker: it starts runs, reports on them, keeps its credit right, and drains.

All of its state belongs to the event loop. Threads hand over what they have done through `_finished`.
"""

import asyncio
import contextlib
import contextvars
import json
from collections import deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import msgspec

from ._errors import Error
from ._handlers import Handler, log
from ._job import Run
from ._link import Link
from ._protocol import Failure, Report, RunHead, credit_frame, read_frame, report_frames
from ._records import Kind
from ._threads import Threads

if TYPE_CHECKING:
    from ._processes import Processes

PROGRESS_INTERVAL = 0.1
# Handlers that are cancelled at the end of a drain have this many seconds to return.
LAST_GRACE_PERIOD = 2.0
SLOW_CANCEL_WARNING = 10.0
RELEASE = Failure("release")


class _Run(Run):
    __slots__ = ("cancelled", "connection", "handler", "has_started", "progress", "session", "task")

    def __init__(self, head: RunHead, bodies: list[bytes], handler: Handler, session: "Session") -> None:
        self.head = head
        self.bodies = bodies
        self.handler = handler
        self.session = session
        self.connection = session.connection
        self.cancelled = False
        self.has_started = False
        self.task: asyncio.Task[None] | None = None
        # The latest that has not been sent, by index.
        self.progress: dict[int, bytes] = {}

    def is_cancelled(self) -> bool:
        return self.cancelled

    def report_progress(self, index: int, progress: bytes) -> None:
        self.progress[index] = progress
        self.session.schedule_progress()

    def take_progress(self) -> list[Report]:
        reports = []
        while self.progress:
            index, progress = self.progress.popitem()
            reports.append(Report(self.head.ref, index=index, progress=msgspec.Raw(progress)))
        return reports


class Session:
    def __init__(self, handlers: Mapping[str, Handler], concurrency: int, processes: "Processes | None") -> None:
        self._loop = asyncio.get_running_loop()
        self._handlers = handlers
        self._concurrency = concurrency
        self._processes = processes
        self._threads = Threads(self._run_on_thread)
        self._link = Link(self._on_record, self._on_link_end)
        # 0 while there is none.
        self.connection = 0
        self._runs: dict[int, _Run] = {}
        # Runs whose connection is gone. They take up credit until they return.
        self._orphans: set[_Run] = set()
        self._credit = 0
        self._may_get_runs = False
        self._finished: deque[tuple[_Run, list[Report]]] = deque()
        self._is_flush_due = False
        self._is_progress_due = False
        self._is_stopping = False
        self._must_stop_now = False
        self._error: Error | None = None
        self._changed = asyncio.Event()
        self._warned: set[str] = set()

    async def serve(self, settings: dict[str, object], shutdown_timeout: float) -> None:
        try:
            await self._link.start(settings)
            await self._until(lambda: self._is_stopping, None)
            await self._drain(shutdown_timeout)
            error = self._error
        finally:
            self._is_stopping = True
            self._cancel_all()
            self._threads.close()
            await self._link.close()
        if error is not None:
            raise error

    def stop(self, now: bool = False) -> None:
        """Any thread may call it."""
        self._call_soon(lambda: self._stop(now))

    def _stop(self, now: bool) -> None:
        self._is_stopping = True
        self._must_stop_now |= now
        self._send_credit()
        self._changed.set()

    async def _drain(self, timeout: float) -> None:
        def is_idle() -> bool:
            return not (self._runs or self._orphans or self._may_get_runs)

        if self._runs:
            log.info("draining %d running handlers for up to %gs; signal again to stop now", len(self._runs), timeout)
        await self._until(is_idle, timeout)
        if running := len(self._runs) + len(self._orphans):
            log.warning("interrupting %d running handlers; their messages will be delivered again", running)
            self._cancel_all()
            await self._until(is_idle, LAST_GRACE_PERIOD)

    async def _until(self, condition: Callable[[], bool], timeout: float | None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (condition() or self._must_stop_now):
                    self._changed.clear()
                    await self._changed.wait()

    def _on_record(self, kind: int, connection: int, payload: bytes) -> None:
        if kind == Kind.FRAME:
            self._on_frame(payload)
            return
        told = json.loads(payload)
        if kind == Kind.CONNECTED:
            self.connection = connection
            self._warned.clear()
            log.info("connected to %s", told[0])
            for warning in told[1]:
                log.warning("%s", warning)
            self._send_credit()
        elif kind == Kind.DISCONNECTED:
            if self._runs or not self._is_stopping:
                log.warning("%s; cancelling %d running handlers", told, len(self._runs))
            self._on_disconnect()
        elif kind == Kind.REFUSED:
            self._error = Error(*told)
            self._stop(now=False)
        elif told not in self._warned:
            self._warned.add(told)
            log.warning("%s; trying again", told)

    def _on_disconnect(self) -> None:
        self._cancel_all()
        self._orphans.update(self._runs.values())
        self._runs.clear()
        self.connection, self._credit, self._may_get_runs = 0, 0, False
        self._changed.set()

    def _on_link_end(self) -> None:
        if not self._is_stopping:
            self._error = Error("the worker's connection process has ended; start the worker again")
        self._on_disconnect()
        self._stop(now=False)

    def _on_frame(self, frame: bytes) -> None:
        head, at = read_frame(frame)
        # A worker that was held up must not start runs whose messages have gone elsewhere meanwhile.
        for run_head in head.runs if self.connection > self._link.last_ended else []:
            bodies = []
            for message in run_head.messages:
                bodies.append(frame[at : (at := at + message.size)])
            handler = self._handlers[run_head.route]
            run = self._runs[run_head.ref] = _Run(run_head, bodies, handler, self)
            if handler.is_async and not handler.in_process:
                run.task = self._loop.create_task(self._run_on_loop(run))
            else:
                self._threads.submit(run)
        for ref in head.cancel:
            if ref in self._runs:
                self._cancel(self._runs[ref])
                self._loop.call_later(SLOW_CANCEL_WARNING, self._warn_if_running, self.connection, ref)
        if head.credit == 0:
            self._may_get_runs = False
            self._changed.set()
        if head.error is not None:
            log.warning("the server is closing the connection: %s", head.error)

    def _warn_if_running(self, connection: int, ref: int) -> None:
        if connection == self.connection and (run := self._runs.get(ref)):
            log.warning(
                "%r was cancelled %gs ago, and still holds message %r; have it check `job.cancelled`",
                run.head.route,
                SLOW_CANCEL_WARNING,
                run.head.messages[0].id,
            )

    def _cancel_all(self) -> None:
        for run in self._runs.values():
            self._cancel(run)

    def _cancel(self, run: _Run) -> None:
        # A task that is cancelled before its first step never runs, and so could not report.
        if not run.cancelled and run.task is not None and run.has_started:
            run.task.cancel()
        run.cancelled = True

    async def _run_on_loop(self, run: _Run) -> None:
        run.has_started = True
        self._finished.append((run, [] if run.cancelled else await run.handler.call_async(run)))
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)

    def _run_on_thread(self, run: _Run) -> None:
        if run.cancelled:
            reports = []
        elif self._processes is not None and run.handler.in_process:
            reports = self._processes.call(run)
        else:
            reports = contextvars.Context().run(run.handler.call, run)
        self._finished.append((run, reports))
        if not self._is_flush_due:
            self._is_flush_due = True
            self._call_soon(self._flush)

    def _call_soon(self, callback: Callable[[], object]) -> None:
        # A handler may outlast the loop.
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback)

    def _flush(self) -> None:
        """Reports all the runs that have ended since the last time, in one frame."""
        self._is_flush_due = False
        reports: list[Report] = []
        while self._finished:
            run, own = self._finished.popleft()
            if run.task is None:
                self._threads.count_finished()
            run.task = None
            if run.connection != self.connection:
                self._orphans.discard(run)
                continue
            del self._runs[run.head.ref]
            if run.progress:
                reports += run.take_progress()
            # A handler that returns early because it was cancelled has not done its work.
            reports += [Report(run.head.ref, True, failure=RELEASE)] if run.cancelled else own
        self._send_reports(reports)
        self._send_credit()
        if self._is_stopping:
            self._changed.set()

    def schedule_progress(self) -> None:
        """Any thread may call it."""
        if not self._is_progress_due:
            self._is_progress_due = True
            self._call_soon(lambda: self._loop.call_later(PROGRESS_INTERVAL, self._send_progress))

    def _send_progress(self) -> None:
        self._is_progress_due = False
        if self._link.is_behind():
            self.schedule_progress()
        else:
            self._send_reports([report for run in self._runs.values() for report in run.take_progress()])

    def _send_reports(self, reports: list[Report]) -> None:
        if reports:
            for frame in report_frames(reports):
                self._link.send(Kind.FRAME, self.connection, frame)

    def _send_credit(self) -> None:
        credit = 0 if self._is_stopping else self._concurrency - len(self._orphans)
        if self.connection and credit != self._credit:
            self._credit = credit
            self._may_get_runs = True
            self._link.send(Kind.FRAME, self.connection, credit_frame(credit))
