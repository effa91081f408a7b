"""Runs handlers in child processes, one run at a time in each.

Forking a process that has threads is unsafe. So one *fork server* is forked before the worker starts any, and it forks
the children. They inherit the handlers and all that was imported, so nothing of the user's has to be pickled.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from typing import NamedTuple

from ._handlers import Handler, log
from ._job import Run
from ._protocol import Failure, Report, RunHead

# A cancelled handler has this many seconds to return before its process is killed.
GRACE_PERIOD = 5.0
CANCEL_CHECK_INTERVAL = 0.05
PARENT_CHECK_INTERVAL = 1.0


class _Child(NamedTuple):
    pid: int
    pipe: Connection


class Processes:
    def __init__(self, handlers: Mapping[str, Handler]) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Child] = []
        self._server, theirs = Pipe()
        parent = os.getpid()
        self._server_pid = _fork(lambda: _serve_forks(theirs, handlers, parent), close=self._server)
        theirs.close()

    def call(self, run: Run) -> list[Report]:
        """Blocks until the run has ended, one way or another."""
        try:
            child = self._take_child()
        except (OSError, EOFError) as error:
            reason = f"the worker cannot start a process: {error!r}; check its limits, or restart it"
            log.error("%s", reason)
            return [Report(run.head.ref, True, failure=Failure("unavailable", reason))]
        with contextlib.suppress(OSError, EOFError):
            if reports := _follow(child.pipe, run):
                self._idle.append(child)
                return reports
        reason = f"ProcessDied: the handler's process {self._stop(child)}"
        log.warning("%r failed on message %r: %s", run.head.route, run.head.messages[0].id, reason)
        return [Report(run.head.ref, True, failure=Failure("retry", reason))]

    def close(self) -> None:
        """Kills the children, and waits until they are gone."""
        with self._lock:
            # Unlike closing, this reaches the fork server even if the user's own forks have copied the socket.
            with socket.socket(fileno=os.dup(self._server.fileno())) as copy, contextlib.suppress(OSError):
                copy.shutdown(socket.SHUT_RDWR)
            self._server.close()
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._server_pid, 0)

    def _take_child(self) -> _Child:
        with contextlib.suppress(IndexError):
            # An idle child has nothing to say, unless it has died.
            while (child := self._idle.pop()).pipe.poll():
                self._stop(child)
            return child
        with self._lock:
            self._server.send(None)
            pid = self._server.recv()
            if isinstance(pid, OSError):
                raise pid
            return _Child(pid, Connection(recv_handle(self._server)))

    def _stop(self, child: _Child) -> str:
        """Tells how the child ended."""
        child.pipe.close()
        try:
            with self._lock:
                self._server.send(child.pid)
                code = self._server.recv()
        except (OSError, EOFError):
            return "was lost"
        return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"


def _follow(pipe: Connection, run: Run) -> list[Report] | None:
    """Passes progress and a cancellation on. `None` if the child has to be killed."""
    pipe.send((run.head, run.bodies))
    kill_at = None
    while kill_at is None or time.monotonic() < kill_at:
        if pipe.poll(CANCEL_CHECK_INTERVAL):
            said = pipe.recv()
            if isinstance(said, list):
                return said
            run.report_progress(*said)
        if kill_at is None and run.is_cancelled():
            kill_at = time.monotonic() + GRACE_PERIOD
            pipe.send(None)
    return None


def _fork(main: Callable[[], None], close: Connection) -> int:
    """The child leads a process group, so that Ctrl-C misses it, and a kill takes whatever it has started."""
    _flush_output()
    if pid := os.fork():
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    status = 1
    try:
        close.close()
        main()
        status = 0
    except (EOFError, ConnectionError):
        pass
    except Exception:  # noqa: BLE001 - nothing else would show it.
        traceback.print_exc()
    finally:
        os._exit(status)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _serve_forks(pipe: Connection, handlers: Mapping[str, Handler], parent: int) -> None:
    """Starts a child for each `None` that it gets, and kills the child for each id."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGTERM):
        # A service manager may signal every process, and the drain needs these. Programs would inherit SIG_IGN.
        signal.signal(number, lambda *_: None)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    children: set[int] = set()
    try:
        while os.getppid() == parent:
            if not pipe.poll(PARENT_CHECK_INTERVAL):
                continue
            if (pid := pipe.recv()) is None:
                _start_child(pipe, handlers, children)
            else:
                children.remove(pid)
                pipe.send(_kill(pid))
    finally:
        for pid in children:
            _kill(pid)


def _start_child(pipe: Connection, handlers: Mapping[str, Handler], children: set[int]) -> None:
    ours, theirs = Pipe()

    def main() -> None:
        ours.close()
        _serve_runs(theirs, handlers)

    with ours, theirs:
        try:
            pid = _fork(main, close=pipe)
        except OSError as error:
            pipe.send(error)
            return
        children.add(pid)
        pipe.send(pid)
        send_handle(pipe, ours.fileno(), os.getppid())


def _kill(pid: int) -> int:
    """Only this reaps a child, so its id cannot have passed to another process."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(OSError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


class _ChildRun(Run):
    def __init__(self, head: RunHead, bodies: list[bytes], pipe: Connection) -> None:
        super().__init__(head, bodies)
        self._pipe: Connection | None = pipe
        # The handler may use its job from several threads.
        self._lock = threading.Lock()

    def is_cancelled(self) -> bool:
        # During a run, the parent sends nothing but a cancellation.
        with self._lock:
            return self._pipe is not None and self._pipe.poll()

    def report_progress(self, index: int, progress: bytes) -> None:
        with self._lock:
            if self._pipe is not None:
                self._pipe.send((index, progress))

    def end(self) -> None:
        with self._lock:
            self._pipe = None


def _serve_runs(pipe: Connection, handlers: Mapping[str, Handler]) -> None:
    runner = asyncio.Runner()
    while True:
        # `None` is the cancellation of the run before.
        if (order := pipe.recv()) is not None:
            head, bodies = order
            run, handler = _ChildRun(head, bodies, pipe), handlers[head.route]
            reports = runner.run(handler.call_async(run)) if handler.is_async else handler.call(run)
            run.end()
            _flush_output()
            pipe.send(reports)
