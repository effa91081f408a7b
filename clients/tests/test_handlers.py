"""What a handler gets, and what follows from what it does."""

import time
from base64 import b64decode
from datetime import datetime

from support import World, eventually

WORKER = {"worker": True}
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def test_a_handler_gets_its_message_and_its_result_is_kept(world: World, flavour: str) -> None:
    server = world.serve({"Do": WORKER, "mail.*": WORKER, "Raw": WORKER}, timeout="1h")
    worker = world.worker(flavour, server.url, routes=["Do", "mail.*", "Raw"])
    result = {"text": "naïve 🎉\n\u2028", "list": [1, 2.5, None]}
    [id] = server.publish_all([{"result": result}], "mail.reset", key="ünï", headers={"tenant": "a b"})
    assert server.result(id) == result
    start = worker.wait_for("start", id)
    assert [start[name] for name in ("type", "key", "attempt")] == ["mail.reset", "ünï", 1]
    assert (start["headers"], start["trace"]) == ({"tenant": "a b"}, {})
    assert abs(start["deadline"] - start["run"] / 1e6 - 3600) < 0.01 and abs(start["run"] / 1e6 - time.time()) < 600

    assert server.finished(server.publish({})).get("result") is None
    assert server.result(server.publish(b'\xef\xbb\xbf{"result": 0}')) == 0
    assert server.result(server.publish(b"\x00\n\xff", "Raw")) == "000aff"
    assert server.result(server.publish(b"", "Raw")) == ""

    server.finished(server.publish({"publish": {"n": 7}}, traceparent=TRACEPARENT))
    server.finished(server.publish({"publish": {"n": 8}}))
    for n, trace in [(7, {"traceparent": TRACEPARENT}), (8, {})]:
        [child] = eventually(lambda n=n: [it for it in worker.events("start") if it.get("n") == n])  # type: ignore[misc]
        assert child["trace"] == trace


def test_failures_retry_wait_or_make_dead_letters(world: World, flavour: str) -> None:
    server = world.serve()
    worker = world.worker(flavour, server.url)
    id = server.publish({"fail": "error", "text": "no", "succeed_at": 3, "result": "third"})
    assert server.result(id) == "third"
    starts = worker.events("start", id)
    assert [it["attempt"] for it in starts] == [1, 2, 3] and starts[0]["run"] < starts[1]["run"] < starts[2]["run"]
    worker.logged("PaymentDeclined: no")

    dead = server.finished(server.publish({"fail": "permanent", "text": "no such user"}), "dead")
    assert (dead["attempts"], dead["last_error"].splitlines()[-1]) == (1, "Permanent: no such user")
    dead = server.finished(server.publish({"unwritable": True}), "dead")
    assert dead["attempts"] == 1 and "result is not JSON" in dead["last_error"]

    id = server.publish({"fail": "retry_after", "seconds": 3600})
    delayed = eventually(lambda: (it := server.message(id))["state"] == "delayed" and it)
    assert abs(datetime.fromisoformat(delayed["due_at"]).timestamp() - time.time() - 3600) < 120

    id = server.publish({"fail": "unavailable", "mended_by": "gate"})
    outage = eventually(lambda: server.get()["consumer"]["routes"][0]["unavailable"])
    assert outage["reason"].endswith("Unavailable: the bank is down")
    world.open_gate()
    server.finished(id)
    assert {it["attempt"] for it in worker.events("start", id)} == {1}


def test_a_dead_letter_has_the_end_of_the_traceback_and_then_the_error(world: World, flavour: str) -> None:
    server = world.serve(retry={"attempts": 1})
    world.worker(flavour, server.url)

    def reason(text: str, depth: int) -> str:
        return str(
            server.finished(server.publish({"fail": "error", "text": text, "depth": depth}), "dead")["last_error"]
        )

    for depth in (0, 200):
        *above, last = reason("the card\nhas expired", depth).splitlines()
        assert last == "PaymentDeclined: the card has expired"
        assert "charge_card" in "".join(above[-3:]) and "scripted" in "".join(above[-3:])
    for text in ("é" * 100_000, "odd é"):
        assert reason(text, 200).splitlines()[-1].startswith(f"PaymentDeclined: {text[:100]}")


def test_a_body_that_does_not_fit_its_handler_is_a_dead_letter_at_once(world: World, flavour: str) -> None:
    routes = ["Do", "Order", "Refund"]
    server = world.serve(dict.fromkeys(routes, WORKER))
    world.worker(flavour, server.url, routes=routes)
    for type in ("Order", "Refund"):
        assert server.result(server.publish({"id": 7}, type)) == {"id": 8}
        dead = server.finished(server.publish({"id": "hunter2"}, type), "dead")
        assert dead["attempts"] == 1 and dead["last_error"].startswith("InvalidBody: ")
        assert "id" in dead["last_error"].removeprefix("InvalidBody") and "hunter2" not in dead["last_error"]
    for body in (b"hunter2", b'"\xff"', b"[" * 100_000):
        dead = server.finished(server.publish(body), "dead")
        assert dead["attempts"] == 1 and "not JSON" in dead["last_error"] and "hunter2" not in dead["last_error"]


def test_each_message_of_a_batch_has_its_own_outcome(world: World, flavour: str) -> None:
    server = world.serve({"Batch": {**WORKER, "batch": {"size": 4, "wait": "1h"}}}, retry={"attempts": 1})
    bodies = [{"result": 1}, b"not JSON", {"fail": "error", "text": "no"}, {"result": 4}]
    first, undecodable, failing, last = (server.publish(body, "Batch") for body in bodies)
    worker = world.worker(flavour, server.url, routes=["Batch"])
    assert worker.wait_for("batch")["ids"] == [first, failing, last]
    assert (server.result(first), server.result(last)) == (1, 4)
    assert "not JSON" in server.finished(undecodable, "dead")["last_error"]
    assert server.finished(failing, "dead")["last_error"].endswith("PaymentDeclined: no")

    for id in server.publish_all([{"short": True}] * 4, "Batch"):
        assert "for each body" in server.finished(id, "dead")["last_error"]


def test_large_bodies_and_results_cross_in_several_frames(world: World, language: str) -> None:
    server = world.serve({"Batch": {**WORKER, "batch": {"size": 12, "wait": "1h"}}, "Do": WORKER})
    ids = server.publish_all([{"repeat": ['"€', 50_000], "pad": "x" * 100_000}] * 12, "Batch")
    large = server.publish_all([{"result": n, "pad": "x" * 1_000_000} for n in range(4)])
    worker = world.worker(language, server.url, routes=["Batch", "Do"])
    assert all(server.result(id) == '"€' * 50_000 for id in ids)
    assert [server.result(id) for id in large] == [0, 1, 2, 3]
    for text in ("🎉", "x"):
        cut = server.finished(server.publish({"repeat": [text, 3_000_000]}))
        assert cut["result_cut"] and b64decode(cut["result_base64"]).decode().startswith('"' + text * 60_000)
    assert "lost the connection" not in "".join(worker.log)


def test_progress_is_shown_and_a_cancel_reaches_the_handler(world: World, flavour: str) -> None:
    server = world.serve()
    worker = world.worker(flavour, server.url, concurrency=1)
    id = server.publish({"progress": [{"rows": n} for n in range(1000)], "gate": "never"})
    eventually(lambda: server.message(id)["progress"] == {"rows": 999})
    server.post(f"/messages/{id}/cancel")
    worker.wait_for("cancelled", id)
    server.finished(id, "cancelled")

    assert server.finished(server.publish({"progress": [1, 2]}))["progress"] == 2
    assert "the limit is 4096" in server.finished(server.publish({"progress": ["x" * 5000]}), "dead")["last_error"]
    assert len(worker.events("start", id)) == 1


def test_a_run_that_times_out_keeps_its_key_until_the_handler_has_stopped(world: World, flavour: str) -> None:
    server = world.serve({"Do": {**WORKER, "timeout": "2s"}, "Other": WORKER}, ordered=True, retry={"attempts": 1})
    worker = world.worker(flavour, server.url, routes=["Do", "Other"])
    server.finished(server.publish({}, "Other"))
    slow = server.publish({"gate": "gate", "stubborn": True}, key="k")
    behind = server.publish({}, "Other", key="k")
    worker.wait_for("cancelled", slow)
    # This one comes after the second that a handler in the server's own process would get.
    server.finished(server.publish({}, "Other", delay="1500ms"))
    assert (server.message(slow)["state"], worker.events("start", behind)) == ("running", [])
    world.open_gate()
    assert "timed out" in server.finished(slow, "dead")["last_error"]
    server.finished(behind)


def test_a_handler_that_blocks_its_process_for_longer_than_a_heartbeat_keeps_its_message(
    world: World, language: str
) -> None:
    server = world.serve()
    worker = world.worker(language, server.url)
    began = time.monotonic()
    assert server.result(server.publish({"block": 10, "result": "ok"})) == "ok"
    assert time.monotonic() - began > 10
    assert len(worker.events("start")) == 1 and "lost a worker" not in "".join(server.log)


def test_a_child_process_that_dies_or_will_not_stop_fails_only_its_own_run(world: World) -> None:
    server = world.serve({"Do": WORKER, "Timed": {**WORKER, "timeout": "2s"}}, retry={"attempts": 1})
    worker = world.worker("python-process", server.url, routes=["Do", "Timed"])
    neighbour = server.publish({"gate": "gate"})
    pid = worker.wait_for("start", neighbour)["pid"]
    assert pid != worker.popen.pid
    assert "killed by signal 9" in server.finished(server.publish({"crash": True}), "dead")["last_error"]
    stubborn = server.publish({"gate": "never", "stubborn": True}, "Timed")
    assert "timed out" in server.finished(stubborn, "dead")["last_error"]
    world.open_gate()
    server.finished(neighbour)
    assert worker.wait_for("start", server.publish({}))["pid"] == pid
