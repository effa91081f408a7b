"""Real servers, workers and clients, each a process that ends with its test."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import httpx

T = TypeVar("T")

REPOSITORY = Path(__file__).resolve().parents[2]
BINARY = os.environ.get("BRIMFUL_BINARY", str(REPOSITORY / "target/debug/brimful"))
# SQLite's file is in each test's own folder. On Redis, the tests of one process take turns with a port.
with socket.create_server(("127.0.0.1", 0)) as _free:
    REDIS_PORT = _free.getsockname()[1]
BROKERS = {"sqlite": "sqlite://brimful.db", "memory": "memory://", "redis": f"redis://127.0.0.1:{REDIS_PORT}"}
BROKER = BROKERS[os.environ.get("BRIMFUL_TEST_BROKER", "sqlite")]
# Only a failing test waits this long.
PATIENCE = 60
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("BRIMFUL_", "OTEL_"))} | {
    "PYTHONPATH": str(REPOSITORY / "clients/python/src"),
    "PYTHONDONTWRITEBYTECODE": "1",
}


def eventually(check: Callable[[], T | None]) -> T:
    """Asks until the answer is true, for what a process shows only when it is asked."""
    gives_up_at = time.monotonic() + PATIENCE
    while not (found := check()):
        assert time.monotonic() < gives_up_at, "waited in vain"
        time.sleep(0.02)
    return found


class Process:
    def __init__(self, command: Sequence[str], folder: Path, environment: Mapping[str, str]) -> None:
        pipe = subprocess.PIPE
        self.popen = subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT | dict(environment), stdin=pipe, stdout=pipe, stderr=pipe, text=True
        )
        self.output: list[str] = []
        self.log: list[str] = []
        self._changed = threading.Condition()
        streams = [(self.popen.stdout, self.output), (self.popen.stderr, self.log)]
        self._readers = [threading.Thread(target=self._read, args=stream, daemon=True) for stream in streams]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: IO[str], lines: list[str]) -> None:
        with stream:
            for line in stream:
                with self._changed:
                    lines.append(line)
                    self._changed.notify_all()

    def until(self, check: Callable[[], T | None]) -> T:
        """Waits for a line that makes `check` true."""
        with self._changed:
            found = self._changed.wait_for(check, PATIENCE)
        assert found, "waited in vain"
        return found

    def logged(self, pattern: str, times: int = 1) -> Any:
        """What the pattern matched the last of these times."""
        return self.until(lambda: re.findall(pattern, "".join(self.log))[times - 1 :])[0]

    def signal(self, number: signal.Signals) -> None:
        self.popen.send_signal(number)

    def exit_status(self) -> int:
        """It also waits for whatever shares the process's output, so a child that is left behind fails the test."""
        status = self.popen.wait(PATIENCE)
        for reader in self._readers:
            reader.join(PATIENCE)
            assert not reader.is_alive(), "a child of the process has outlived it"
        return status

    def end(self) -> None:
        self.popen.kill()
        # pytest shows this if the test has failed.
        print(self.popen.args, *self.output[-40:], *self.log[-60:], sep="")
        self.exit_status()
        assert self.popen.stdin is not None
        self.popen.stdin.close()


class Server(Process):
    def __init__(self, folder: Path, token: str | None) -> None:
        super().__init__([BINARY, "serve"], folder, {})
        self.folder = folder
        self.http = httpx.Client(trust_env=False, verify=False, timeout=2 * PATIENCE)
        if token:
            self.http.headers["Authorization"] = f"Bearer {token}"

    @property
    def url(self) -> str:
        return str(self.logged(r"listening on (http://\S+)"))

    def get(self, path: str = "") -> Any:
        return self.http.get(f"{self.url}/v1/queues/jobs{path}").raise_for_status().json()

    def post(self, path: str, **request: Any) -> Any:
        return self.http.post(f"{self.url}/v1/queues/jobs{path}", **request).raise_for_status().json()

    def publish(self, body: object, type: str = "Do", **headers: str) -> str:
        content = body if isinstance(body, bytes) else json.dumps(body)
        named = {name if name == "traceparent" else f"brimful-{name}": value for name, value in headers.items()}
        return str(self.post("/messages", content=content, headers={"brimful-type": type, **named})["id"])

    def publish_all(self, bodies: Sequence[object], type: str = "Do", **fields: object) -> list[str]:
        results = self.post("/batch", json=[{"type": type, "body": body, **fields} for body in bodies])["results"]
        return [result["id"] for result in results]

    def message(self, id: str) -> Any:
        return self.get(f"/messages/{id}")

    def finished(self, id: str, state: str = "done") -> Any:
        message = self.get(f"/messages/{id}?wait={PATIENCE}s")
        assert message["state"] == state, message
        return message

    def result(self, id: str) -> Any:
        return self.finished(id)["result"]

    def wait_for_credit(self, *credits: int) -> None:
        eventually(lambda: sorted(it["credit"] for it in self.get("/workers")["workers"]) == sorted(credits))

    def reload(self, settings: Mapping[str, Any]) -> None:
        count = "".join(self.log).count("reloaded")
        (self.folder / "brimful.yml").write_text(json.dumps(settings))
        self.signal(signal.SIGHUP)
        self.logged("reloaded", count + 1)


class Worker(Process):
    def events(self, event: str, id: str | None = None) -> list[Any]:
        parsed = map(json.loads, list(self.output))
        return [it for it in parsed if it["event"] == event and id in (None, it["id"])]

    def wait_for(self, event: str, id: str | None = None, times: int = 1) -> Any:
        return self.until(lambda: self.events(event, id)[times - 1 :])[0]


class Client(Process):
    def attempt(self, *arguments: object, **named: object) -> Any:
        count = len(self.output)
        print(json.dumps({"arguments": arguments, "named": named}), file=self.popen.stdin, flush=True)
        return json.loads(self.until(lambda: self.output[count:])[0])

    def __call__(self, *arguments: object, **named: object) -> Any:
        answer = self.attempt(*arguments, **named)
        assert "value" in answer, answer
        return answer["value"]


def settings(routes: Mapping[str, Any] | None = None, top: Mapping[str, Any] | None = None, **queue: Any) -> Any:
    """Of a queue `jobs` whose retries come at once."""
    queue = {"keep_finished": "1h", "retry": {"attempts": 3, "backoff": "10ms"}, **queue}
    queue["routes"] = routes or {"Do": {"worker": True}}
    return {"broker": BROKER, "server": {"listen": "127.0.0.1:0"}, "queues": {"jobs": queue}, **(top or {})}


def command_of(flavour: str, program: str, options: Mapping[str, Any]) -> list[str]:
    language, _, style = flavour.partition("-")
    argument = json.dumps({"style": style, **options})
    if language == "node":
        return ["node", str(REPOSITORY / f"clients/node/test/scripted-{program}.js"), argument]
    return [sys.executable, str(REPOSITORY / f"clients/python/tests/scripted_{program}.py"), argument]


class World:
    """One test's folder and processes."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.cleanups: list[Callable[[], None]] = []
        if BROKER == BROKERS["redis"]:
            program = os.environ.get("BRIMFUL_REDIS_SERVER", "redis-server")
            redis = self.own(Process([program, "--bind", "127.0.0.1", "--port", str(REDIS_PORT)], folder, {}))
            redis.until(lambda: any("Ready to accept" in line for line in redis.output))

    def own(self, process: T) -> T:
        assert isinstance(process, Process)
        self.cleanups.append(process.end)
        return process

    def serve(
        self, routes: Mapping[str, Any] | None = None, top: Mapping[str, Any] | None = None, **queue: Any
    ) -> Server:
        return self.serve_with(settings(routes, top, **queue))

    def serve_with(self, settings: Mapping[str, Any]) -> Server:
        (self.folder / "brimful.yml").write_text(json.dumps(settings))
        server = self.own(Server(self.folder, settings["server"].get("token")))
        server.logged("listening on")
        return server

    def worker(self, flavour: str, url: str, token: str = "", **options: Any) -> Worker:
        options = {"queue": "jobs", "concurrency": 4, "routes": ["Do"], "shutdown_timeout": PATIENCE, **options}
        environment = {"BRIMFUL_URL": url, "BRIMFUL_TOKEN": token}
        return self.own(Worker(command_of(flavour, "worker", options), self.folder, environment))

    def client(self, flavour: str, *urls: str, token: str = "", retries: int = 6) -> Client:
        command = command_of(flavour, "client", {"urls": urls, "retries": retries})
        return self.own(Client(command, self.folder, {"BRIMFUL_TOKEN": token}))

    def open_gate(self, name: str = "gate") -> None:
        (self.folder / name).touch()
