"""Given a number, it works with that many jobs at once."""

import sys

import orjson
import uvloop
from common import QUEUE, URL, Order, orders, record
from saq import Queue, Worker


async def task(_: object, *, order: Order) -> None:
    record(order)


async def main() -> None:
    queue = Queue.from_url(URL, name=QUEUE, dump=orjson.dumps, load=orjson.loads)
    if sys.argv[1:]:
        await Worker(queue, [task], concurrency=int(sys.argv[1]), dequeue_timeout=1).start()
        return
    for order in orders():
        # A finished job is deleted.
        await queue.enqueue("task", order=order, ttl=-1)


uvloop.run(main())
