"""The shop's `exec` handlers. The body is on standard input, and what they print is the message's result."""

import json
import os
import sys
import time
import urllib.request

ROWS, ROWS_PER_STEP = 3000, 1000


def report_progress(progress: object) -> None:
    server = f"http://127.0.0.1:{os.environ.get('SHOP_PORT', '7700')}"
    url = f"{server}/v1/queues/{os.environ['BRIMFUL_QUEUE']}/messages/{os.environ['BRIMFUL_ID']}/progress"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(url, json.dumps(progress).encode(), timeout=30).close()


def export(month: int) -> object:
    began = time.time()
    for rows in range(ROWS_PER_STEP, ROWS + 1, ROWS_PER_STEP):
        time.sleep(0.3)  # stands for the work
        report_progress({"rows": rows, "of": ROWS})
    return {"file": f"{os.environ['BRIMFUL_KEY']}-{month}.csv", "began": began, "ended": time.time()}


def handle() -> object:
    body = json.load(sys.stdin)
    match os.environ["BRIMFUL_TYPE"]:
        case "Export":
            return export(body["month"])
        case "Reindex":
            return f"product {body['product']} is indexed"
        case _:
            return f"the {body['kind']} report is sent"


print(json.dumps(handle()))
