"""The manual's code, as it is written there."""

import os
import re
import sys
from pathlib import Path

import pytest
from support import REPOSITORY, Process, Server, World

# scripts/check-packages names a folder in which it has installed the built packages.
INSTALLED = os.environ.get("BRIMFUL_INSTALLED")
PYTHON = f"{INSTALLED}/venv/bin/python" if INSTALLED else sys.executable
NODE_PACKAGE = Path(INSTALLED, "node_modules/brimful") if INSTALLED else REPOSITORY / "clients/node"
ORDERS = {"Bill": {"worker": True}, "Refund": {"worker": True, "batch": {"size": 2, "wait": "1h"}}}


def copy_files(world: World, *pages: str) -> None:
    """Each block of code whose first line is a comment with a file's name. A later page's replaces an earlier one's."""
    for page in pages:
        blocks = re.findall(
            r"^```\w+\n(?:#|//) (\S+)\n(.*?)^```", (REPOSITORY / page).read_text(), re.MULTILINE | re.DOTALL
        )
        assert blocks, page
        for name, code in blocks:
            (world.folder / name).write_text(code)
    (world.folder / "node_modules").mkdir()
    (world.folder / "node_modules/brimful").symlink_to(NODE_PACKAGE)


def start(world: World, url: str, *command: str) -> Process:
    environment = {"BRIMFUL_URL": url} | ({"PYTHONPATH": ""} if INSTALLED else {})
    return world.own(Process(command, world.folder, environment))


@pytest.mark.parametrize(
    "pages", ["docs/python.md", "README.md", "docs/python.md docs/worker-protocol.md", "docs/node.md"]
)
def test_the_first_job_gives_the_result_that_the_page_shows(world: World, pages: str) -> None:
    copy_files(world, *pages.split())
    program, suffix = ("node", "mjs") if "node" in pages else (PYTHON, "py")
    with (world.folder / "brimful.yml").open("a") as file:
        file.write("server: { listen: '127.0.0.1:0' }\n")
    server = world.own(Server(world.folder, None))
    start(world, server.url, program, f"worker.{suffix}")
    publisher = start(world, server.url, program, f"publish.{suffix}")
    assert publisher.exit_status() == 0
    [printed] = publisher.output
    assert "3.csv" in printed and (world.folder / f"publish.{suffix}").read_text().endswith(f" {printed}")


@pytest.mark.parametrize("page", ["docs/python.md", "docs/node.md"])
def test_the_orders_are_handled_and_their_unit_test_passes(world: World, page: str) -> None:
    copy_files(world, page)
    server = world.serve(ORDERS)
    if "node" in page:
        start(
            world, server.url, "node", "--input-type=module", "-e", "await (await import('./orders.mjs')).worker.run()"
        )
        unit_test = start(world, "", "node", "orders.test.mjs")
    else:
        start(world, server.url, PYTHON, "orders.py")
        unit_test = start(world, "", PYTHON, "-c", "import test_orders; test_orders.test_bill()")
    assert server.result(server.publish({"id": 7, "cents": 1}, "Bill")) == "invoice 7"
    paid, free = server.publish_all([{"id": 1, "cents": 5}, {"id": 2, "cents": 0}], "Refund")
    server.finished(paid)
    assert server.finished(free, "dead")["last_error"].endswith("Permanent: nothing to refund")
    assert unit_test.exit_status() == 0
