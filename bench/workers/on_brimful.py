"""Brimful's worker, with a `def` handler or, given the argument `async`, an `async def` one."""

import sys

import brimful
from common import QUEUE, Order, record


async def record_on_loop(order: Order) -> None:
    record(order)


app = brimful.Worker(QUEUE, concurrency=int(sys.argv[2]))
app.on("OrderPlaced")(record_on_loop if sys.argv[1] == "async" else record)
app.run()
