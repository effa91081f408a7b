"""Publishing, lookup, results and `once`."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from proxy import Proxy, refusing_url
from support import PATIENCE, World, eventually, settings


@pytest.fixture(params=["python-plain", "python-async", "node"])
def kind(request: pytest.FixtureRequest) -> str:
    return str(request.param)


def test_a_publish_carries_its_options_and_its_message_can_be_steered(world: World, kind: str) -> None:
    server = world.serve(top={"server": {"listen": "127.0.0.1:0", "token": "secret"}})
    client = world.client(kind, server.url, token="secret")
    key, headers = " ünï/50%25 ", {"Tenant (é)": "a\nb %41"}
    id = client("publish", "jobs", "Do", {"n": "é"}, key=key, priority="high", headers=headers, delay=3600)["id"]
    info = client("info", "jobs", id)
    assert [info[name] for name in ("state", "key", "priority", "body")] == ["delayed", key, "high", {"n": "é"}]
    assert info["headers"]["tenant (é)"] == "a\nb %41" and abs(info["due_at"] - time.time() - 3600) < 120
    assert client("run_now", "jobs", id)["state"] == "ready"
    assert client("cancel", "jobs", id)["state"] == "cancelled"
    assert client.attempt("result", "jobs", id, timeout=PATIENCE)["error"] == "Failed"

    id = client("publish", "jobs", "Do", {"hex": "00ff"}, at="2030-01-01T09:00:00+09:00", unique="é 1")["id"]
    info = client("info", "jobs", id)
    assert info["body"] == {"hex": "00ff"} and abs(info["due_at"] - 1893456000) < 5
    assert client("publish", "jobs", "Do", {}, unique="é 1") == {"id": id, "duplicate": True}

    first = client("publish", "jobs", "Do", {}, idempotency_key='"é"')
    assert client("publish", "jobs", "Do", {}, idempotency_key='"é"') == first
    assert client.attempt("publish", "jobs", "Do", {"n": 1}, idempotency_key='"é"')["status"] == 422
    refusal = client.attempt("publish", "jbos", "Do", {})
    assert (refusal["error"], refusal["status"]) == ("Error", 404) and 'no queue "jbos"' in refusal["text"]


def test_a_result_is_awaited(world: World, kind: str) -> None:
    both = settings()
    both["queues"]["unkept"] = {"routes": {"*": {"ignore": True}}}
    server = world.serve_with(both)
    client = world.client(kind, server.url)
    world.worker("node", server.url)

    def publish(body: object) -> str:
        return str(client("publish", "jobs", "Do", body)["id"])

    id = publish({"gate": "gate", "progress": [{"rows": 1}], "result": {"url": "é"}})
    eventually(lambda: client("info", "jobs", id)["progress"] == {"rows": 1})
    for timeout in (0, 0.1):
        assert client.attempt("result", "jobs", id, timeout=timeout)["error"] == "TimeoutError"
    world.open_gate()
    assert client("result", "jobs", id, timeout=PATIENCE) == {"url": "é"}
    assert client.attempt("cancel", "jobs", id)["status"] == 409
    assert client("result", "jobs", publish({}), timeout=PATIENCE) is None

    failed = client.attempt("result", "jobs", publish({"fail": "permanent", "text": "no"}), timeout=PATIENCE)
    assert failed["error"] == "Failed" and failed["text"].endswith("Permanent: no")
    cut = client.attempt("result", "jobs", publish({"repeat": ["x", 300_000]}), timeout=PATIENCE)
    assert "over the server's limit" in cut["text"]
    unkept = client.attempt("result", "unkept", client("publish", "unkept", "Do", {})["id"], timeout=PATIENCE)
    assert unkept["status"] == 404 and "`keep_finished`" in unkept["text"]


def test_a_publish_whose_reply_is_lost_is_sent_again_and_stored_once(world: World, kind: str) -> None:
    server = world.serve()
    proxy = Proxy(world, server.url)
    proxy.replies_to_drop = 2
    id = world.client(kind, refusing_url(world), proxy.url)("publish", "jobs", "Do", {})["id"]
    assert proxy.replies_to_drop == 0
    assert [message["id"] for message in server.get("/messages")["messages"]] == [id]

    # With no retries there is no key, so only a server that was never reached is passed over.
    proxy.replies_to_drop = 1
    lost = world.client(kind, refusing_url(world), proxy.url, server.url, retries=0).attempt(
        "publish", "jobs", "Do", {}
    )
    assert (lost["error"], lost["status"]) == ("Error", None) and "no answer" in lost["text"]
    assert server.get()["ready"] == 2


def test_on_a_queue_with_no_store_a_publish_has_no_key_and_is_not_repeated(world: World, kind: str) -> None:
    had_key: list[bool] = []

    class WithoutStore(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["status"]
            had_key.append("Idempotency-Key" in self.headers)
            status = 422 if had_key[-1] else wanted
            self.send_response(status)
            self.send_header("Content-Type", "application/json" if status == 202 else "application/problem+json")
            self.end_headers()
            self.wfile.write(b'{"id": "1", "detail": "no"}')

    server = HTTPServer(("127.0.0.1", 0), WithoutStore)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    world.cleanups += [server.server_close, server.shutdown]
    client = world.client(kind, f"http://127.0.0.1:{server.server_port}")
    assert client("publish", "jobs", "Do", {"status": 202})["id"] == "1"
    assert client.attempt("publish", "jobs", "Do", {"status": 503})["status"] == 503
    assert client.attempt("publish", "jobs", "Do", {"status": 202}, idempotency_key="mine")["status"] == 422
    assert had_key == [True, False, False, True]


def test_once_gives_every_caller_the_first_result(world: World, kind: str) -> None:
    once = {"room": {"exec": ["cat"]}, "broken": {"exec": ["sh", "-c", "echo >>calls; echo no room >&2; exit 1"]}}
    client = world.client(kind, world.serve(top={"once": once}).url)
    assert client("once", "room", "a/b é?", {"n": 1}) == {"n": 1}
    assert client("once", "room", "a/b é?", {"n": 2}) == {"n": 1}
    assert client("once", "room", "other", {"hex": "00ff"}) == {"hex": "00ff"}
    failed = client.attempt("once", "broken", "key", {})
    assert failed["status"] == 502 and "no room" in failed["text"] and (world.folder / "calls").read_text() == "\n"
