import asyncio

from common import QUEUE, URL, Order, orders, record
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisStreamBroker

# Of its Redis brokers, only this one acknowledges.
broker = RedisStreamBroker(URL, queue_name=QUEUE, consumer_id="0", xread_count=500).with_serializer(ORJSONSerializer())


@broker.task(task_name="record")
async def task(order: Order) -> None:
    record(order)


async def load() -> None:
    await broker.startup()
    for order in orders():
        await task.kiq(order)
    await broker.shutdown()


if __name__ == "__main__":
    asyncio.run(load())
