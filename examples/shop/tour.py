"""Starts `brimful serve` on a copy of this folder, and does what the shop's web app would. `brimful` must be on the PATH."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import Any

with socket.create_server(("127.0.0.1", 0)) as free:
    PORT = free.getsockname()[1]
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
FINISHED = ("done", "cancelled", "dead")


def call(path: str, body: object = None) -> Any:
    """A GET, or a POST if there is a body."""
    data = None if body is None else json.dumps(body).encode()
    with DIRECT.open(f"http://127.0.0.1:{PORT}/v1/{path}", data, timeout=90) as reply:
        return json.load(reply)


def publish(queue: str, entries: list[dict[str, object]]) -> list[str]:
    return [result["id"] for result in call(f"queues/{queue}/batch", entries)["results"]]


def finished(queue: str, message_id: str) -> Any:
    return call(f"queues/{queue}/messages/{message_id}?wait=1m")


def nightly_report() -> None:
    print("The nightly report is next due at", call("schedules")["schedules"][0]["next_at"])
    print("Run by hand:", finished("reports", call("schedules/nightly/run", {})["id"])["result"])


def debounced_reindex() -> None:
    change: dict[str, object] = {"type": "Reindex", "unique": "product-7", "delay": "1s", "body": {"product": 7}}
    ids = publish("search", [change] * 5)
    print(f"{len(ids)} changes made {len(set(ids))} message:", finished("search", ids[0])["result"])


def exports() -> None:
    asked = [("acme", 1), ("acme", 2), ("globex", 1)]
    ids = publish("reports", [{"type": "Export", "key": tenant, "body": {"month": month}} for tenant, month in asked])
    shown, deadline = None, time.monotonic() + 60
    while time.monotonic() < deadline:
        message = call(f"queues/reports/messages/{ids[0]}?wait=100ms")
        if message["progress"] != shown:
            shown = message["progress"]
            print("Acme's export has {rows} rows of {of}".format(**shown))
        if message["state"] in FINISHED:
            break
    first, second, other = (finished("reports", message_id)["result"] for message_id in ids)
    print("The files are", first["file"], second["file"], other["file"])
    print("Acme's second export waited for its first:", second["began"] >= first["ended"])


def urgent_mail() -> None:
    publish("mail", [{"type": "Offer", "priority": "low", "body": {"customer": number}} for number in range(2000)])
    [reset] = publish("mail", [{"type": "PasswordReset", "priority": "high", "body": {"customer": 7}}])
    result = finished("mail", reset)["result"]
    left = call("queues/mail/purge", {"type": "Offer"})["count"]
    print(f"The password reset was {result} ahead of {left} offers, which are now purged")


with tempfile.TemporaryDirectory() as folder:
    for name in ("brimful.yml", "handlers.py"):
        shutil.copy(Path(__file__).with_name(name), folder)
    environment = os.environ | {"SHOP_PORT": str(PORT)}
    with subprocess.Popen(["brimful", "serve"], cwd=folder, env=environment, stderr=subprocess.PIPE) as server:
        try:
            log = b""
            while server.stderr and b"listening on" not in log:
                if not (line := server.stderr.readline()):
                    raise SystemExit(log.decode())
                log += line
            for part in (nightly_report, debounced_reindex, exports, urgent_mail):
                part()
        finally:
            server.terminate()
            server.communicate(timeout=30)
