"""What every Python contender shares. Run as a program, each loads its queue with the bodies on standard input."""

import json
import mmap
import os
import sys
from collections.abc import Iterator
from typing import Any

QUEUE = "orders"
PORT = int(os.environ["REDIS_PORT"])
URL = f"redis://127.0.0.1:{PORT}"

Order = dict[str, Any]

# One byte for each message, which all of a contender's processes share.
with open(os.environ["LEDGER"], "r+b") as _file:
    _ledger = mmap.mmap(_file.fileno(), 0)


def record(order: Order) -> None:
    _ledger[order["number"]] += 1


def orders() -> Iterator[Order]:
    return map(json.loads, sys.stdin)
