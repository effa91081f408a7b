"""The scenarios' worker. Each body says what its handler does, and each event is a line of JSON on standard output.

clients/node/test/scripted-worker.js does the same.
"""

import asyncio
import json
import os
import re
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import brimful
import pydantic

options = json.loads(sys.argv[1])
app = brimful.Worker(options["queue"], concurrency=options["concurrency"], shutdown_timeout=options["shutdown_timeout"])
in_process = options["style"] == "process"
POLL_INTERVAL = 0.01


class PaymentDeclined(Exception):
    pass


class Order(pydantic.BaseModel):
    id: int


@dataclass
class Refund:
    id: int


def say(event: str, job: brimful.Job, **more: object) -> None:
    os.write(1, (json.dumps({"event": event, "id": job.id, **more}) + "\n").encode())


def charge_card(depth: int, text: str) -> None:
    # Alternate lines, since a traceback folds a line that repeats.
    if depth % 2:
        charge_card(depth - 1, text)
    if depth:
        charge_card(depth - 1, text)
    raise PaymentDeclined(text + "\udc80" * ("odd" in text))


def begin(body: dict[str, Any], job: brimful.Job) -> None:
    fields = {name: getattr(job, name) for name in ("type", "key", "attempt", "headers", "trace", "run", "deadline")}
    say("start", job, n=body.get("n"), pid=os.getpid(), **fields)
    for progress in body.get("progress", []):
        job.progress(progress)
    if body.get("crash"):
        os.kill(os.getpid(), signal.SIGKILL)
    if "block" in body:
        # A match never gives the GIL up. Only a signal's handler can end it.
        signal.setitimer(signal.ITIMER_REAL, body["block"])
        try:
            re.match("(a+)+b", "a" * 64)
        except TimeoutError:
            pass


def on_alarm(*_: object) -> None:
    raise TimeoutError


def waits(body: dict[str, Any], job: brimful.Job) -> Iterator[None]:
    """Until the gate's file exists, or the job is cancelled and not stubborn."""
    has_said = False
    while "gate" in body and not os.path.exists(body["gate"]):
        if job.cancelled and not has_said:
            say("cancelled", job)
            has_said = True
        if has_said and not body.get("stubborn"):
            return
        yield


def end(body: dict[str, Any], job: brimful.Job) -> Any:
    say("end", job)
    if body.get("publish"):
        brimful.Client().publish(options["queue"], "Do", body["publish"])
    if job.attempt < body.get("succeed_at", sys.maxsize) and not os.path.exists(body.get("mended_by", "")):
        match body.get("fail"):
            case "error":
                charge_card(body.get("depth", 0), body["text"])
            case "permanent":
                raise brimful.Permanent(body["text"])
            case "retry_after":
                raise brimful.RetryAfter(body["seconds"])
            case "unavailable":
                raise brimful.Unavailable("the bank is down")
    if body.get("unwritable"):
        return object()
    return body["repeat"][0] * body["repeat"][1] if "repeat" in body else body.get("result")


def plain(body: dict[str, Any], job: brimful.Job) -> Any:
    begin(body, job)
    for _ in waits(body, job):
        time.sleep(POLL_INTERVAL)
    return end(body, job)


async def on_loop(body: dict[str, Any], job: brimful.Job) -> Any:
    begin(body, job)
    for _ in waits(body, job):
        try:
            await asyncio.sleep(POLL_INTERVAL)
        except asyncio.CancelledError:
            if not body.get("stubborn"):
                say("cancelled", job)
                say("end", job)
                raise
    return end(body, job)


def batch(bodies: list[dict[str, Any]], jobs: list[brimful.Job]) -> list[Any]:
    say("batch", jobs[0], ids=[job.id for job in jobs])
    if any(body.get("short") for body in bodies):
        return []
    outcomes = []
    for body, job in zip(bodies, jobs, strict=True):
        try:
            outcomes.append(end(body, job))
        except (PaymentDeclined, brimful.Permanent) as error:
            outcomes.append(error)
    return outcomes


def raw(body: bytes) -> str:
    return body.hex()


def order(body: Order) -> Order:
    return Order(id=body.id + 1)


async def refund(body: Refund) -> Refund:
    return Refund(body.id + 1)


signal.signal(signal.SIGALRM, on_alarm)
for route in options["routes"]:
    if route == "Batch":
        app.on_batch(route, process=in_process)(batch)
    else:
        scripted = on_loop if options["style"] == "async" else plain
        special: dict[str, Any] = {"Raw": raw, "Order": order, "Refund": refund}
        app.on(route, process=in_process)(special.get(route, scripted))
app.run()
