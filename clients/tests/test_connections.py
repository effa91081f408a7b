"""Workers and servers that come and go."""

import json
import os
import signal
import tomllib
from typing import Any

import pytest
from proxy import Proxy, refusing_url
from support import BROKER, REPOSITORY, World, eventually, settings

WORKER = {"worker": True}
SHARED_BROKER = "sqlite://shared.db" if BROKER == "memory://" else BROKER


def package_version(language: str) -> str:
    if language == "node":
        return f"node {json.loads((REPOSITORY / 'clients/node/package.json').read_text())['version']}"
    return f"python {tomllib.loads((REPOSITORY / 'clients/python/pyproject.toml').read_text())['project']['version']}"


def test_with_no_worker_messages_wait_and_spend_no_attempts(world: World, language: str) -> None:
    routes = {"Do": WORKER, "Other": WORKER, "Ignored": {"ignore": True}}
    server = world.serve(routes, retry={"attempts": 1}, breaker=False, timeout="30s")
    waiting, others = server.publish_all([{}] * 200), server.publish_all([{}] * 5, "Other")
    server.finished(server.publish({}, "Ignored"))
    assert server.http.get(f"{server.url}/readyz").status_code == 200

    world.worker(language, server.url, routes=["Other"])
    for id in others:
        server.finished(id)
    assert [server.message(waiting[0])[name] for name in ("state", "attempts")] == ["held", 0]
    worker = world.worker(language, server.url)
    worker.wait_for("end", times=200)
    assert {it["attempt"] for it in worker.events("start")} == {1} and server.get()["dead"] == 0


def test_a_server_with_no_worker_for_a_route_leaves_it_to_one_that_has(world: World) -> None:
    routes = {"Do": WORKER, "Ignored": {"ignore": True}}
    # A receive that waited this out, and was not woken, would fail the test.
    without, with_worker = (world.serve(routes, {"broker": SHARED_BROKER}, receive={"wait": "10m"}) for _ in range(2))
    early = without.publish({})
    eventually(lambda: without.message(early)["state"] == "held")
    world.worker("node", with_worker.url)
    without.finished(early)
    for _ in range(10):
        without.finished(without.publish({}))


def test_the_slots_follow_the_workers_credit_unless_the_queue_sets_fewer(world: World, language: str) -> None:
    routes = {"Do": WORKER, "Other": WORKER}
    server = world.serve(routes)
    ids = server.publish_all([{"gate": "gate"}] * 60) + server.publish_all([{"gate": "gate"}] * 60, "Other")
    workers = [world.worker(language, server.url, routes=[*routes], concurrency=count) for count in (90, 10)]
    for worker, count in zip(workers, (90, 10), strict=True):
        worker.wait_for("start", times=count)
    queue = server.get()
    assert (queue["consumer"]["running"], queue["ready"]) == (100, 20)
    assert sorted(it["running"] for it in server.get("/workers")["workers"]) == [10, 90]
    assert [it["version"] for it in server.get("/workers")["workers"]] == [package_version(language)] * 2
    assert 'brimful_workers{queue="jobs",group="brimful"} 2' in server.http.get(f"{server.url}/metrics").text
    world.open_gate()
    for id in ids:
        server.finished(id)

    server.reload(settings(routes, concurrency=3))
    server.publish_all([{"gate": "never"}] * 20)
    eventually(lambda: sum(len(worker.events("start")) for worker in workers) == 123)
    assert server.get()["consumer"]["running"] == 3
    assert "lost a worker" not in "".join(server.log)


def test_a_killed_worker_s_messages_run_elsewhere_in_order_and_keep_their_attempts(world: World, flavour: str) -> None:
    server = world.serve(ordered=True, retry={"attempts": 1})
    first = world.worker(flavour, server.url)
    ids = server.publish_all([{"gate": "gate", "n": n} for n in range(5)], key="k")
    first.wait_for("start")
    second = world.worker(flavour, server.url)
    server.wait_for_credit(4, 4)
    first.signal(signal.SIGKILL)
    first.exit_status()
    world.open_gate()
    server.finished(ids[-1])
    assert [(it["n"], it["attempt"]) for it in second.events("start")] == [(n, 1) for n in range(5)]


def test_a_message_that_keeps_killing_workers_becomes_a_dead_letter(world: World) -> None:
    server = world.serve(retry={"attempts": 1})
    id = server.publish({"crash": True})
    for _ in range(3):
        assert world.worker("node", server.url).exit_status() == -signal.SIGKILL
    assert "crashes them" in server.finished(id, "dead")["last_error"]


@pytest.mark.parametrize("language", ["python-thread", "node"])
def test_a_suspended_worker_is_found_by_its_silence_and_comes_back(world: World, language: str) -> None:
    server = world.serve()
    first = world.worker(language, server.url)
    id = server.publish({"gate": "gate"})
    first.wait_for("start")
    first.signal(signal.SIGSTOP)
    os.waitpid(first.popen.pid, os.WUNTRACED)
    sent_meanwhile = server.publish({})
    eventually(lambda: server.get("/workers")["workers"][0]["running"] == 2)
    second = world.worker(language, server.url)
    second.wait_for("start", id)
    server.logged("lost a worker: it was silent")
    server.finished(sent_meanwhile)
    first.signal(signal.SIGCONT)
    first.wait_for("cancelled", id)
    server.wait_for_credit(4, 4)
    assert first.events("start", sent_meanwhile) == []


def test_a_worker_that_is_cut_off_cancels_its_handlers_and_reconnects(world: World, language: str) -> None:
    server = world.serve()
    proxy = Proxy(world, server.url)
    worker = world.worker(language, proxy.url)
    id = server.publish({"gate": "gate", "result": "ok"})
    worker.wait_for("start")
    proxy.silence()
    worker.wait_for("cancelled")
    worker.logged("it was silent")
    worker.wait_for("start", id, times=2)
    world.open_gate()
    assert server.result(id) == "ok"


def test_a_handler_that_outlives_its_connection_still_takes_up_credit(world: World, flavour: str) -> None:
    server = world.serve()
    proxy = Proxy(world, server.url)
    worker = world.worker(flavour, proxy.url, concurrency=2)
    id = server.publish({"gate": "gate", "stubborn": True})
    worker.wait_for("start")
    proxy.cut()
    worker.wait_for("start", id, times=2)
    server.wait_for_credit(1)
    world.open_gate()
    server.finished(id)
    server.wait_for_credit(2)


def test_a_worker_takes_the_next_server_and_waits_for_one_to_come_back(world: World, language: str) -> None:
    first, second = world.serve(top={"broker": "memory://"}), world.serve(top={"broker": "memory://"})
    proxy = Proxy(world, second.url)
    worker = world.worker(language, f"{refusing_url(world)}, {first.url},{proxy.url}/")
    id = first.publish({"gate": "gate"})
    worker.wait_for("start", id)
    first.signal(signal.SIGTERM)
    first.logged("draining")
    world.open_gate()
    assert first.exit_status() == 0 and "finished=1" in first.logged("drained.*")
    second.finished(second.publish({}))

    second.signal(signal.SIGKILL)
    worker.logged(f"cannot connect to {proxy.url}")
    third = world.serve(top={"broker": "memory://"})
    proxy.target = third.url
    third.finished(third.publish({}))


def test_sigterm_lets_running_handlers_finish_and_leaves_the_rest_to_others(world: World, flavour: str) -> None:
    server = world.serve()
    first = world.worker(flavour, server.url, concurrency=2)
    running = server.publish_all([{"gate": "gate"}] * 2)
    first.wait_for("start", times=2)
    first.signal(signal.SIGTERM)
    server.wait_for_credit(0)
    world.worker("node", server.url, concurrency=1)
    server.finished(server.publish({}))
    world.open_gate()
    assert first.exit_status() == 0
    for id in running:
        server.finished(id)
    assert (len(first.events("start")), first.events("cancelled")) == (2, [])
    server.logged("a worker has disconnected.*returned=0")


@pytest.mark.parametrize("ended_by", ["timeout", "second signal"])
def test_a_drain_that_is_cut_short_gives_its_messages_back(world: World, flavour: str, ended_by: str) -> None:
    server = world.serve(retry={"attempts": 1})
    first = world.worker(flavour, server.url, shutdown_timeout=0.2 if ended_by == "timeout" else 3600)
    ids = server.publish_all([{"gate": "gate"}, {"gate": "gate", "stubborn": flavour != "python-async"}])
    first.wait_for("start", times=2)
    first.signal(signal.SIGINT)
    if ended_by == "second signal":
        first.logged("draining")
        first.signal(signal.SIGINT)
    assert first.exit_status() == 0
    world.open_gate()
    second = world.worker("node", server.url)
    assert [second.wait_for("start", id)["attempt"] for id in ids] == [1, 1]


def test_under_ack_before_a_drain_under_load_drops_no_message(world: World, language: str) -> None:
    queue = settings(ack="before")
    del queue["queues"]["jobs"]["retry"], queue["queues"]["jobs"]["keep_finished"]
    server = world.serve_with(queue)
    ids = server.publish_all([{}] * 1500)
    first = world.worker(language, server.url, concurrency=20)
    first.wait_for("start")
    first.signal(signal.SIGTERM)
    assert first.exit_status() == 0
    second = world.worker(language, server.url, concurrency=200)
    second.until(lambda: len(first.output) + len(second.output) >= 2 * len(ids))
    assert sorted(it["id"] for it in first.events("end") + second.events("end")) == sorted(ids)


def test_a_run_that_a_reload_gives_up_on_holds_its_key_while_it_goes_on(world: World, language: str) -> None:
    top = {"shutdown_timeout": "1s"}
    server = world.serve(top=top, ordered=True)
    worker = world.worker(language, server.url)
    stubborn, behind = server.publish_all([{"gate": "gate", "stubborn": True}, {}], key="k")
    worker.wait_for("start")
    server.reload(settings(top=top, ordered=True, timeout="1h"))
    worker.wait_for("cancelled")
    server.finished(server.publish({}, delay="1500ms"))
    assert (len(worker.events("start", stubborn)), worker.events("start", behind)) == (1, [])
    world.open_gate()
    server.finished(behind)
    assert [it["attempt"] for it in worker.events("start", stubborn)] == [1, 1]


def test_a_route_that_the_server_lacks_is_a_warning_until_a_reload_adds_it(world: World, language: str) -> None:
    server = world.serve()
    worker = world.worker(language, server.url, routes=["Do", "New"])
    worker.logged('no route "New" with `worker: true`')
    server.reload(settings({"Do": WORKER, "New": WORKER}))
    server.finished(server.publish({}, "New"))


def test_a_worker_that_is_refused_at_the_start_exits_and_says_why(world: World, language: str) -> None:
    routes = {"Do": WORKER, "Many": {**WORKER, "batch": {}}}
    server = world.serve(routes, {"server": {"listen": "127.0.0.1:0", "token": "right-secret"}})
    workers = {
        "Authorization: Bearer": world.worker(language, server.url, "wrong-secret"),
        'no queue "jbos"': world.worker(language, server.url, "right-secret", queue="jbos"),
        'no route "Typo"': world.worker(language, server.url, "right-secret", routes=["Typo"]),
        "make it a batch handler": world.worker(language, server.url, "right-secret", routes=["Many"]),
        "no user, password or query": world.worker(language, server.url.replace("//", "//me:a-secret@")),
    }
    for words, worker in workers.items():
        assert worker.exit_status() == 1
        assert words in "".join(worker.log) and "-secret" not in "".join(worker.log)
    world.worker(language, server.url, "right-secret")
    server.finished(server.publish({}))


def test_a_reload_that_takes_a_token_s_scope_away_disconnects_its_worker(world: World, language: str) -> None:
    def with_tokens(*workers: str) -> Any:
        tokens = [{"token": token, "can": ["work"], "queues": ["jobs"]} for token in workers]
        return settings(top={"server": {"listen": "127.0.0.1:0", "token": "admin", "tokens": tokens}})

    server = world.serve_with(with_tokens("old", "new"))
    old = world.worker(language, server.url, "old")
    id = server.publish({"gate": "gate"})
    old.wait_for("start", id)
    new = world.worker(language, server.url, "new")
    server.wait_for_credit(4, 4)
    server.reload(with_tokens("new"))
    old.logged("lacks the scope `work`")
    assert new.wait_for("start", id)["attempt"] == 1


def test_a_worker_that_was_held_up_still_says_why_it_was_disconnected(world: World, language: str) -> None:
    def with_token(token: str) -> Any:
        tokens = [{"token": token, "can": ["work"], "queues": ["jobs"]}]
        return settings(top={"server": {"listen": "127.0.0.1:0", "token": "admin", "tokens": tokens}})

    server = world.serve_with(with_token("old"))
    worker = world.worker(language, server.url, "old")
    # The server's last frame and the connection's end both arrive while the event loop is blocked.
    worker.wait_for("start", server.publish({"block": 4}))
    server.reload(with_token("new"))
    worker.logged("lacks the scope `work`")
