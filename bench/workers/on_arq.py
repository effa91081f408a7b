"""Given a number, it works with that many jobs at once."""

import sys

import uvloop
from arq import Worker, create_pool
from arq.connections import RedisSettings
from common import PORT, QUEUE, Order, orders, record

SETTINGS = RedisSettings(host="127.0.0.1", port=PORT)


async def task(_: object, order: Order) -> None:
    record(order)


async def load() -> None:
    pool = await create_pool(SETTINGS, default_queue_name=QUEUE)
    for order in orders():
        await pool.enqueue_job("task", order)


async def work(jobs: int) -> None:
    options = {"poll_delay": 0, "queue_read_limit": 1000, "keep_result": 0, "log_results": False}
    await Worker(
        [task], queue_name=QUEUE, redis_settings=SETTINGS, max_jobs=jobs, handle_signals=False, **options
    ).main()


uvloop.run(work(int(sys.argv[1])) if sys.argv[1:] else load())
