from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support import World


@pytest.fixture
def world(tmp_path: Path) -> Iterator[World]:
    world = World(tmp_path)
    yield world
    with ExitStack() as stack:
        for cleanup in world.cleanups:
            stack.callback(cleanup)


@pytest.fixture(params=["python-thread", "python-async", "python-process", "node"])
def flavour(request: pytest.FixtureRequest) -> str:
    """Each way to run a handler."""
    return str(request.param)


@pytest.fixture(params=["python-async", "node"])
def language(request: pytest.FixtureRequest) -> str:
    """For what does not depend on how the handler is run."""
    return str(request.param)
