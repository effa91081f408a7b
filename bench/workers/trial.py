"""trial.py load|run CONTENDER PORT MESSAGES [SERVER…]: one trial of a worker, on the Redis at this loopback port.

`load` reads one JSON body from each line of its input. `run` times every contender alike and from outside, by what Redis still
has unacknowledged. SERVER is the command that stands for `brimful`.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil
from contenders import CONTENDERS, HERE, QUEUE, REPOSITORY, Contender
from redis import Redis

# The clock starts after this part of the load, so that no start-up counts.
WARM_UP = 0.1
POLL_SECONDS = 0.005
GIVE_UP_SECONDS = 300
# A Node.js worker writes its ledger when it is told to stop.
STOP_SECONDS = 3


@contextmanager
def running(commands: list[list[str]], environment: dict[str, str]) -> Iterator[list[subprocess.Popen[bytes]]]:
    started = [subprocess.Popen(command, cwd=HERE, env=environment, stdout=subprocess.DEVNULL) for command in commands]
    try:
        yield started
    finally:
        everyone = psutil.Process().children(recursive=True)
        for process in started:
            process.terminate()
        for survivor in psutil.wait_procs(everyone, STOP_SECONDS)[1]:
            survivor.kill()


def cpu_seconds() -> float:
    """Of every process of the contender, Brimful's server included."""
    return float(sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True)))


def peak_mb() -> float:
    statuses = (
        Path(f"/proc/{process.pid}/status").read_text() for process in psutil.Process().children(recursive=True)
    )
    return sum(int(peak) for status in statuses for peak in re.findall(r"VmHWM:\s*(\d+)", status)) * 1024 / 1e6


def server_settings(folder: Path, redis_url: str) -> tuple[Path, str]:
    """Gives the file, and the server's URL. The peers delete what has finished, so Brimful trims."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        listen = f"127.0.0.1:{free.getsockname()[1]}"
    queue = {"trim": True, "routes": {"OrderPlaced": {"worker": True}}}
    file = folder / "brimful.yml"
    file.write_text(json.dumps({"broker": redis_url, "server": {"listen": listen}, "queues": {QUEUE: queue}}))
    return file, f"http://{listen}"


def measure(contender: Contender, port: int, messages: int, started: list[subprocess.Popen[bytes]]) -> dict[str, float]:
    redis, gives_up_at = Redis("127.0.0.1", port), time.monotonic() + GIVE_UP_SECONDS

    def wait_until_left(most: float) -> int:
        while (left := contender.count_left(redis, messages)) > most:
            if time.monotonic() > gives_up_at or any(process.poll() is not None for process in started):
                raise SystemExit(f"it stalled or ended, with {left} messages left")
            time.sleep(POLL_SECONDS)
        return left

    timed = wait_until_left(messages * (1 - WARM_UP))
    began, cpu_before = time.monotonic(), cpu_seconds()
    wait_until_left(0)
    return {
        "messages_per_second": timed / (time.monotonic() - began),
        "cpu_micros_per_message": (cpu_seconds() - cpu_before) * 1e6 / timed,
        "peak_mb": peak_mb(),
    }


def trial(step: str, contender: Contender, port: int, messages: int, server: list[str]) -> dict[str, float] | None:
    with tempfile.TemporaryDirectory() as folder:
        ledger, url = Path(folder, "ledger"), f"redis://127.0.0.1:{port}"
        ledger.write_bytes(bytes(messages))
        own = {"REDIS_PORT": str(port), "LEDGER": str(ledger), "PYTHONPATH": str(REPOSITORY / "clients/python/src")}
        environment = os.environ | own | contender.environment | {"C_FORCE_ROOT": "1", "RUST_LOG": "error"}
        if step == "load":
            command = [word.format(url=url, messages=messages) for word in contender.load or []]
            subprocess.run(command, cwd=HERE, env=environment, check=True)
            return None
        commands = contender.workers
        if contender.load is None:
            settings, environment["BRIMFUL_URL"] = server_settings(Path(folder), url)
            commands = [[*server, "serve", "-c", str(settings)], *commands]
        with running(commands, environment) as started:
            sample = measure(contender, port, messages, started)
        if wrong := messages - ledger.read_bytes().count(1):
            raise SystemExit(f"{wrong} of {messages} messages were not handled exactly once")
        return sample


if __name__ == "__main__":
    print(json.dumps(trial(sys.argv[1], CONTENDERS[sys.argv[2]], int(sys.argv[3]), int(sys.argv[4]), sys.argv[5:])))
