"""Carries out calls over HTTP. It is imported only once a client is used, which spares a plain worker its memory."""

import asyncio
import os
import ssl
import time
from functools import cache
from typing import TypeVar, cast
from urllib.parse import urlsplit

import httpx

from ._calls import Call, Reply, Request

T = TypeVar("T")

CONNECT_TIMEOUT = 5.0
# Each wait for a result takes a connection, so their number follows the caller's own concurrency.
LIMITS = httpx.Limits(max_connections=None, max_keepalive_connections=32)


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _prepared(client: httpx.Client | httpx.AsyncClient, request: Request) -> httpx.Request:
    timeout = httpx.Timeout(request.timeout, connect=min(request.timeout, CONNECT_TIMEOUT))
    headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
    return client.build_request(request.method, request.url, headers=headers, content=request.body, timeout=timeout)


def _reply(response: httpx.Response) -> Reply:
    return Reply(response.status_code, response.content, response.headers.get("content-type", ""))


def _no_reply(request: Request, error: httpx.TransportError) -> Reply:
    cause = f"no answer from {urlsplit(request.url).netloc}: {str(error) or type(error).__name__}"
    return Reply(None, cause.encode(), was_sent=not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout))


class Transport:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self.client = httpx.Client(verify=_tls(), trust_env=False, limits=LIMITS)

    def perform(self, call: Call[T]) -> T:
        reply = None
        while True:
            try:
                step = call.send(reply)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(step, Request):
                try:
                    reply = _reply(self.client.send(_prepared(self.client, step)))
                except httpx.TransportError as error:
                    reply = _no_reply(step, error)
            else:
                time.sleep(step)


class AsyncTransport:
    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.client = httpx.AsyncClient(verify=_tls(), trust_env=False, limits=LIMITS)

    async def perform(self, call: Call[T]) -> T:
        reply = None
        while True:
            try:
                step = call.send(reply)
            except StopIteration as end:
                return cast(T, end.value)
            if isinstance(step, Request):
                try:
                    reply = _reply(await self.client.send(_prepared(self.client, step)))
                except httpx.TransportError as error:
                    reply = _no_reply(step, error)
            else:
                await asyncio.sleep(step)
