"""The connection process: it keeps a worker's WebSocket open, and relays its frames.

A handler can hold the GIL for minutes, and no thread of its process could then send a heartbeat.
"""

import asyncio
import contextlib
import json
import os
import signal
import socket
import time
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ._records import HEADER, Kind, record
from ._settings import backoff

HEARTBEAT_INTERVAL = 1.0
# Less than the server's 8 seconds, so that handlers are told to stop before their messages go to another worker.
SILENCE_TIMEOUT = 6.0
SILENT = f"it was silent for {SILENCE_TIMEOUT:g}s"
CONNECT_TIMEOUT = 5.0
CLOSE_TIMEOUT = 1.0
# A connection that lasted this long starts the backoff anew.
STABLE_AFTER = 5.0
SERVER_HEARTBEAT = b"{}\n"
NETWORK_ERRORS = (OSError, EOFError, WebSocketException)


class _Refused(Exception):
    """Trying again cannot help, until a person changes something. Its arguments are the cause and the status."""


class _Relay:
    def __init__(self, worker: asyncio.StreamWriter, settings: dict[str, Any]) -> None:
        self._worker = worker
        self._settings = settings
        self._socket: ClientConnection | None = None
        self._number = 0
        self._heard_at = 0.0

    async def pass_up(self, reader: asyncio.StreamReader) -> None:
        """Sends the worker's frames until it asks to close."""
        while True:
            kind, number, payload = await _read_record(reader)
            if self._socket is not None and (kind == Kind.CLOSE or number == self._number):
                with contextlib.suppress(*NETWORK_ERRORS):
                    await (self._socket.close() if kind == Kind.CLOSE else self._socket.send(payload, text=True))
            if kind == Kind.CLOSE:
                return

    async def stay_connected(self) -> None:
        """Tries each server in turn. It returns only if all of them refuse a worker that has never connected."""
        urls, failures, refusals = self._settings["urls"], 0, 0
        while True:
            for url in urls:
                try:
                    websocket, warnings = await self._connect(url)
                except _Refused as refusal:
                    cause, status = f"{url} refused this worker: {refusal.args[0]}", refusal.args[1]
                    refusals += 1
                    if self._number == 0 and refusals == len(urls):
                        self._tell(Kind.REFUSED, [cause, status])
                        return
                    self._tell(Kind.UNREACHABLE, cause)
                except (*NETWORK_ERRORS, ValueError) as error:
                    self._tell(Kind.UNREACHABLE, f"cannot connect to {url}: {str(error) or type(error).__name__}")
                else:
                    began = time.monotonic()
                    await self._pass_down(websocket, url, warnings)
                    failures = 0 if time.monotonic() - began > STABLE_AFTER else failures
            failures, refusals = failures + 1, 0
            await asyncio.sleep(backoff(failures))

    async def _connect(self, url: str) -> tuple[ClientConnection, list[str]]:
        while _is_stopped(self._settings["pid"]):
            await asyncio.sleep(HEARTBEAT_INTERVAL)
        try:
            websocket = await connect(
                "ws" + url.removeprefix("http") + self._settings["path"],
                additional_headers=self._settings["headers"],
                proxy=None,
                compression=None,
                ping_interval=None,
                open_timeout=CONNECT_TIMEOUT,
                close_timeout=CLOSE_TIMEOUT,
                max_size=None,
            )
        except InvalidStatus as error:
            status, detail = error.response.status_code, str(error)
            with contextlib.suppress(ValueError, LookupError, TypeError):
                detail = json.loads(error.response.body)["detail"]
            if 400 <= status < 500 and status not in (408, 429):
                raise _Refused(detail, status) from None
            raise OSError(detail) from None
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                await websocket.send(json.dumps({"hello": self._settings["hello"]}))
                answer = json.loads(await websocket.recv())
            if "welcome" not in answer:
                raise _Refused(answer.get("error"), None)
        except BaseException:
            websocket.transport.abort()
            raise
        return websocket, answer["welcome"]["warnings"]

    async def _pass_down(self, websocket: ClientConnection, url: str, warnings: list[str]) -> None:
        self._socket, self._number, self._heard_at = websocket, self._number + 1, time.monotonic()
        self._tell(Kind.CONNECTED, [url, warnings])
        tasks = [asyncio.create_task(self._beat(websocket)), asyncio.create_task(self._watch(websocket))]
        try:
            while True:
                frame = await websocket.recv(decode=False)
                # If this process was frozen, the frame's messages may have gone elsewhere meanwhile.
                if time.monotonic() - self._heard_at > SILENCE_TIMEOUT:
                    raise TimeoutError(SILENT)
                self._heard_at = time.monotonic()
                if frame != SERVER_HEARTBEAT:
                    # This never waits for the worker. Its credit bounds what can pile up.
                    self._worker.write(record(Kind.FRAME, self._number, frame))
        except NETWORK_ERRORS as error:
            cause = SILENT if tasks[1].done() else str(error)
            self._tell(Kind.DISCONNECTED, f"lost the connection to {url}: {cause}")
        finally:
            self._socket = None
            websocket.transport.abort()
            for task in tasks:
                task.cancel()

    async def _beat(self, websocket: ClientConnection) -> None:
        with contextlib.suppress(*NETWORK_ERRORS):
            while True:
                await asyncio.sleep(HEARTBEAT_INTERVAL)
                if not _is_stopped(self._settings["pid"]):
                    await websocket.send("{}")

    async def _watch(self, websocket: ClientConnection) -> None:
        while (left := self._heard_at + SILENCE_TIMEOUT - time.monotonic()) > 0:
            await asyncio.sleep(left)
        websocket.transport.abort()

    def _tell(self, kind: Kind, value: object) -> None:
        # A worker that reads nothing for long is spared the repeats.
        if kind != Kind.UNREACHABLE or self._worker.transport.get_write_buffer_size() == 0:
            self._worker.write(record(kind, self._number, json.dumps(value).encode()))


def _is_stopped(pid: int) -> bool:
    """Whether the worker is suspended, as by SIGSTOP or Ctrl-Z. Only Linux tells."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2].startswith(b"T")
    except OSError:
        return False


async def _read_record(reader: asyncio.StreamReader) -> tuple[int, int, bytes]:
    kind, number, length = HEADER.unpack(await reader.readexactly(HEADER.size))
    return kind, number, await reader.readexactly(length)


async def _until_orphaned(parent: int) -> None:
    """The socket pair stays open after the worker's death if the worker has forked."""
    while os.getppid() == parent:
        await asyncio.sleep(HEARTBEAT_INTERVAL)


async def _relay(descriptor: int) -> None:
    parent = os.getppid()
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
    relay = _Relay(writer, json.loads((await _read_record(reader))[2]))
    parts = [relay.pass_up(reader), relay.stay_connected(), _until_orphaned(parent)]
    done, _ = await asyncio.wait(map(asyncio.create_task, parts), return_when=asyncio.FIRST_COMPLETED)
    done.pop().result()


def main(descriptor: int) -> None:
    # A service manager may signal every process, and the worker needs this one for its drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        asyncio.run(_relay(descriptor))
