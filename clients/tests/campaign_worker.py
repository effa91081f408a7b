"""campaign_worker.py URL SERVER: a worker for the fault campaigns, which passes each message on to their handler."""

import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import brimful

app = brimful.Worker("events", concurrency=8)


@app.on("Work")
def work(number: int, job: brimful.Job) -> None:
    url = urlsplit(sys.argv[1])
    connection = HTTPConnection(url.netloc, timeout=10)
    try:
        connection.request("POST", url.path, str(number), {"webhook-id": job.id, "x-server": sys.argv[2]})
        status = connection.getresponse().status
    finally:
        connection.close()
    if status != 200:
        raise RuntimeError(f"the handler answered {status}")


app.run()
