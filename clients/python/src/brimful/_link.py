"""The worker's end of its connection process."""

import asyncio
import contextlib
import json
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import cast

from ._records import HEADER, Kind, record

# It gets the worker's module path, which the worker may have changed to find this package.
PROGRAM = "import sys; sys.path[:] = sys.argv[2:]; from brimful._connection import main; main(int(sys.argv[1]))"
CLOSE_TIMEOUT = 3.0


class Link(asyncio.Protocol):
    """Gives each record to `on_record`, and calls `on_end` when the process is gone."""

    def __init__(self, on_record: Callable[[int, int, bytes], None], on_end: Callable[[], None]) -> None:
        self._on_record = on_record
        self._on_end = on_end
        # The latest connection that has ended. It is set before `on_record` gets the frames that came with that news.
        self.last_ended = 0
        self._buffer = bytearray()
        self._ended = asyncio.Event()
        self._transport: asyncio.Transport | None = None
        self._process: subprocess.Popen[bytes] | None = None

    async def start(self, settings: dict[str, object]) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, "-c", PROGRAM, str(theirs.fileno()), *map(str, sys.path)]
            self._process = _spawn(command, theirs.fileno())
        await asyncio.get_running_loop().create_connection(lambda: self, sock=ours)
        # The token goes this way, since anyone can read a command line.
        self.send(Kind.SETTINGS, 0, json.dumps(settings).encode())

    def send(self, kind: Kind, connection: int, payload: bytes) -> None:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(record(kind, connection, payload))

    def is_behind(self) -> bool:
        return self._transport is not None and self._transport.get_write_buffer_size() > 0

    async def close(self) -> None:
        """Lets the process send what it has been given, and ends it."""
        try:
            if self._transport is not None:
                self.send(Kind.CLOSE, 0, b"")
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._ended.wait(), CLOSE_TIMEOUT)
        finally:
            if self._transport is not None:
                self._transport.abort()
            if self._process is not None:
                self._process.kill()
                self._process.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self._ended.set()
        self._on_end()

    def data_received(self, data: bytes) -> None:
        buffer, start, records = self._buffer, 0, []
        buffer += data
        while len(buffer) - start >= HEADER.size:
            kind, connection, length = HEADER.unpack_from(buffer, start)
            if (end := start + HEADER.size + length) > len(buffer):
                break
            records.append((kind, connection, bytes(buffer[start + HEADER.size : end])))
            start = end
        del buffer[:start]
        for kind, connection, _ in records:
            if kind == Kind.DISCONNECTED:
                self.last_ended = connection
        for kind, connection, payload in records:
            self._on_record(kind, connection, payload)


def _spawn(command: list[str], descriptor: int) -> subprocess.Popen[bytes]:
    # In a session of its own, it is spared the terminal's Ctrl-C.
    return subprocess.Popen(command, pass_fds=[descriptor], stdin=subprocess.DEVNULL, start_new_session=True)
