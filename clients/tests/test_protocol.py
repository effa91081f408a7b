"""The server's side of the protocol, with workers that break its rules."""

import contextlib
import json
import threading
from collections.abc import Iterator
from typing import Any

import pytest
from support import PATIENCE, Server, World, eventually
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import ClientConnection, connect
from websockets.typing import Origin

HELLO = {"hello": {"name": "raw", "routes": [{"name": "Do"}]}}


def open_socket(server: Server, query: str = "queue=jobs&version=1", **options: Any) -> Any:
    url = f"ws{server.url.removeprefix('http')}/v1/workers?{query}"
    return connect(url, proxy=None, max_size=None, open_timeout=PATIENCE, close_timeout=0.1, **options)


def next_with(socket: ClientConnection, field: str) -> Any:
    while True:
        frame = socket.recv(PATIENCE, decode=False)
        if value := json.loads(frame.partition(b"\n")[0]).get(field):
            return value
        with contextlib.suppress(ConnectionClosed):
            socket.send("{}")


@contextlib.contextmanager
def raw_worker(server: Server, credit: int, **options: Any) -> Iterator[ClientConnection]:
    with open_socket(server, **options) as socket:
        socket.send(json.dumps(HELLO))
        next_with(socket, "welcome")
        socket.send(json.dumps({"credit": credit}))
        yield socket


def test_a_handshake_that_cannot_work_is_refused_with_its_remedy(world: World) -> None:
    server = world.serve()
    for query, options, status, words in [
        ("version=1", {}, 422, "name the queue"),
        ("queue=jobs&version=2", {}, 422, "speaks version 1"),
        ("queue=jobs&version=1", {"origin": Origin("http://example.com")}, 403, "cross-site"),
    ]:
        with pytest.raises(InvalidStatus) as refusal:
            open_socket(server, query, **options)
        assert refusal.value.response.status_code == status and words.encode() in refusal.value.response.body
    assert "pass upgrades on" in server.http.get(f"{server.url}/v1/workers?queue=jobs&version=1").text
    for first in [
        {"credit": 1},
        {"hello": {"name": "raw", "routes": []}},
        {"hello": {**HELLO["hello"], "name": "x" * 257}},
    ]:
        with open_socket(server) as socket:
            socket.send(json.dumps(first))
            assert "hello" in next_with(socket, "error")


def test_nonsense_ends_only_its_own_connection_and_gives_its_messages_back(world: World) -> None:
    server = world.serve({"Do": {"worker": True}, "Other": {"worker": True}}, retry={"attempts": 100, "backoff": "1ms"})
    neighbour = world.worker("node", server.url, routes=["Other"])
    running = server.publish({"gate": "gate"}, "Other")
    neighbour.wait_for("start")
    with raw_worker(server, 1) as holder:
        server.publish({})
        anothers = next_with(holder, "runs")[0]["ref"]
        id = server.publish({})
        for frame, words in [
            ("{", "not of the worker protocol"),
            ('{"credit": "hunter2"}', "not of the worker protocol"),
            ('{"credit": 10001}', "limit of 10000"),
            (f'{{"reports": [{{"ref": {anothers}, "done": true}}]}}', "not one of this connection's"),
            ('{"reports": [{"ref": REF, "index": 1, "done": true}]}', "index is too high"),
            ('{"reports": [{"ref": REF, "failure": {"kind": "oops"}, "done": true}]}', "not of the worker protocol"),
            (" " * (2 * 1024 * 1024) + "{}", "limit of 2 MiB"),
        ]:
            holder.send("{}")
            with raw_worker(server, 1) as socket:
                [run] = next_with(socket, "runs")
                assert run["messages"][0]["id"] == id
                with contextlib.suppress(ConnectionClosed):
                    socket.send(frame.replace("REF", str(run["ref"])))
                assert words in next_with(socket, "error")
    world.open_gate()
    server.finished(running)
    assert len(neighbour.events("start")) == 1 and "hunter2" not in "".join(server.log)


def test_a_worker_that_floods_or_reads_nothing_holds_up_no_other(world: World) -> None:
    server = world.serve()
    server.publish_all([{"pad": "x" * 1_000_000}] * 20)
    is_over = threading.Event()

    def flood(socket: ClientConnection) -> None:
        while not is_over.wait(0.001):
            socket.send('{"credit": 20, "reports": [], "unknown": 1}')

    with raw_worker(server, 20, max_queue=1) as stuck:
        flooding = threading.Thread(target=flood, args=[stuck])
        flooding.start()
        try:
            eventually(lambda: server.get("/workers")["workers"][0]["running"] == 20)
            worker = world.worker("node", server.url)
            server.finished(server.publish_all([{}] * 200)[-1])
            worker.wait_for("end", times=200)
            assert [it["running"] for it in server.get("/workers")["workers"] if it["name"] == "raw"] == [20]
        finally:
            is_over.set()
            flooding.join()


def test_a_long_reason_keeps_its_end(world: World) -> None:
    server = world.serve()
    id = server.publish({})
    with raw_worker(server, 1) as socket:
        failure = {"kind": "permanent", "reason": "é" * 100_000 + "\nError: the end"}
        socket.send(
            json.dumps({"reports": [{"ref": next_with(socket, "runs")[0]["ref"], "failure": failure, "done": True}]})
        )
        assert server.finished(id, "dead")["last_error"].endswith("é\nError: the end")
