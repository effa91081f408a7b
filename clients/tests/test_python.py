"""What only the Python package has."""

import asyncio
import functools
import subprocess
import sys
from typing import TYPE_CHECKING, Any

import brimful
import pytest
from brimful.testing import FakeJob
from support import ENVIRONMENT, PATIENCE, World

if TYPE_CHECKING:
    from decimal import Decimal


def test_a_worker_runs_on_the_caller_s_loop_until_it_is_stopped(world: World) -> None:
    server = world.serve({"Do": {"worker": True}, "Wrapped": {"worker": True}}, retry={"attempts": 1})
    app = brimful.Worker("jobs", url=server.url)

    async def main() -> None:
        loop = asyncio.get_running_loop()

        @app.on("Do")
        async def handler(body: int, job: "Decimal") -> Any:
            return [body, asyncio.get_running_loop() is loop]

        # It must not be acknowledged, since its code has never run.
        app.on("Wrapped")(functools.wraps(handler)(lambda body, job: handler(body, job)))
        serving = asyncio.create_task(app.serve())
        async with brimful.AsyncClient(server.url) as client:
            assert await (await client.publish("jobs", "Do", 7)).result(PATIENCE) == [7, True]
            with pytest.raises(brimful.Failed, match="returned a coroutine"):
                await (await client.publish("jobs", "Wrapped", 7)).result(PATIENCE)
        app.stop()
        await asyncio.wait_for(serving, PATIENCE)

    asyncio.run(main())
    server.wait_for_credit()


def test_mistakes_in_setting_up_name_their_remedies() -> None:
    def priced(body: "Decimal") -> None: ...

    app = brimful.Worker("jobs", url="http://127.0.0.1:1")
    with pytest.raises(RuntimeError, match="no handler"):
        asyncio.run(app.serve())
    with pytest.raises(TypeError, match="name the route"):
        app.on(priced)  # type: ignore[arg-type]
    with pytest.raises(TypeError, match=r"must take `\(body\)`"):
        app.on("Do")(lambda: None)
    app.on("Do")(priced)
    with pytest.raises(ValueError, match="two handlers"):
        app.on("Do")(priced)
    with pytest.raises(TypeError, match="import it at the top level"):
        asyncio.run(app.serve())
    with pytest.raises(TypeError, match="no option 'prioirty'"):
        brimful.Client("http://127.0.0.1:1").publish("jobs", "Do", {}, prioirty="high")  # type: ignore[call-arg]


def test_a_fake_job_can_be_cancelled() -> None:
    job = FakeJob()
    before = job.cancelled
    job.cancel()
    assert (before, job.cancelled) == (False, True)


def test_importing_the_package_loads_no_network_library() -> None:
    program = "import brimful, sys; assert not {'httpx', 'websockets', 'multiprocessing'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], env=ENVIRONMENT, check=True)
