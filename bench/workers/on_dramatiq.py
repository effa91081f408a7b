import dramatiq
from common import QUEUE, URL, orders, record
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries

# Of its default middleware, only what a reliable worker cannot do without.
broker = RedisBroker(url=URL, middleware=[Retries()])
dramatiq.set_broker(broker)
actor = dramatiq.actor(record, queue_name=QUEUE)

if __name__ == "__main__":
    for order in orders():
        actor.send(order)
