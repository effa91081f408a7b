from celery import Celery
from common import QUEUE, URL, orders, record

app = Celery(broker=URL)
app.conf.update(
    task_acks_late=True, task_ignore_result=True, task_default_queue=QUEUE, worker_enable_remote_control=False
)
task = app.task(name="record")(record)

if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        for order in orders():
            task.apply_async([order], producer=producer)
