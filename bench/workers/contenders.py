"""How each contender is loaded and started, at the best settings that were found for two cores."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
REPOSITORY = HERE.parents[1]
PYTHON = str(HERE.parent / "target/python/bin/python")
ARQ_PYTHON = str(HERE.parent / "target/python-arq/bin/python")
QUEUE = "orders"

# Gives how many of a load of this size are not acknowledged yet.
CountLeft = Callable[[Any, int], int]


@dataclass
class Contender:
    # One command for each process.
    workers: list[list[str]]
    count_left: CountLeft
    # `None` for Brimful, whose stream the benchmark fills itself, and which needs a server.
    load: list[str] | None = None
    environment: dict[str, str] = field(default_factory=dict)


def left_in_stream(redis: Any, messages: int) -> int:
    [group] = redis.xinfo_groups(QUEUE)
    return int(messages - (group["entries-read"] or 0) + group["pending"])


def left_in(*commands: str) -> CountLeft:
    """The sum of these counts, read in one transaction."""

    def count(redis: Any, _: int) -> int:
        transaction = redis.pipeline()
        for command in commands:
            transaction.execute_command(*command.split())
        return int(sum(transaction.execute()))

    return count


def python(arguments: str, program: str = PYTHON) -> list[str]:
    return [program, "-B", *arguments.split()]


CELERY = "-m celery -q -A on_celery worker --without-gossip --without-mingle --without-heartbeat --loglevel ERROR"
TASKIQ = "-m taskiq worker on_taskiq:broker --no-parse --log-level ERROR --ack-type when_executed"

CONTENDERS = {
    "node": Contender([["node", str(REPOSITORY / "clients/node/test/bench-worker.js"), "1000"]], left_in_stream),
    "python-def": Contender([python("on_brimful.py def 1000")], left_in_stream),
    "python-async": Contender([python("on_brimful.py async 1000")], left_in_stream),
    "bullmq": Contender(
        [["node", str(HERE.parent / "bullmq/worker.js"), "300"]],
        left_in(f"LLEN bull:{QUEUE}:wait", f"LLEN bull:{QUEUE}:active"),
        ["node", str(HERE.parent / "bullmq/trial.js"), "load", "{url}", "{messages}"],
    ),
    "celery": Contender(
        [python(f"{CELERY} --pool solo --prefetch-multiplier 100")] * 2,
        left_in(f"LLEN {QUEUE}", "HLEN unacked"),
        python("on_celery.py"),
    ),
    "dramatiq": Contender(
        [python("-m dramatiq on_dramatiq --skip-logging --processes 2 --threads 4")],
        left_in(f"HLEN dramatiq:{QUEUE}.msgs"),
        python("on_dramatiq.py"),
        {"dramatiq_queue_prefetch": "2000"},
    ),
    "taskiq": Contender(
        [python(f"{TASKIQ} --workers 2 --max-async-tasks 10 --max-prefetch 100")],
        left_in_stream,
        python("on_taskiq.py"),
    ),
    "arq": Contender([python("on_arq.py 100", ARQ_PYTHON)], left_in(f"ZCARD {QUEUE}"), python("on_arq.py", ARQ_PYTHON)),
    "saq": Contender([python("on_saq.py 50")] * 2, left_in(f"ZCARD saq:{QUEUE}:incomplete"), python("on_saq.py")),
}
