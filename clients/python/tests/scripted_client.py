"""The scenarios' client. It answers each line of JSON on standard input with one on standard output.

clients/node/test/scripted-client.js does the same.
"""

import asyncio
import inspect
import json
import sys
from datetime import datetime
from typing import Any

import brimful

options = json.loads(sys.argv[1])
kind = brimful.AsyncClient if options["style"] == "async" else brimful.Client
client: Any = kind(options["urls"], retries=options["retries"])


def begin(call: str, *arguments: Any, **named: Any) -> Any:
    if call in ("publish", "once"):
        body = arguments[-1]
        if "at" in named:
            named["at"] = datetime.fromisoformat(named["at"])
        return getattr(client, call)(*arguments[:-1], bytes.fromhex(body["hex"]) if "hex" in body else body, **named)
    return getattr(client.job(*arguments), call)(**named)


def shown(value: Any) -> Any:
    if isinstance(value, brimful.Message):
        return {name: getattr(value, name) for name in ("state", "key", "priority", "headers", "body", "progress")} | {
            "due_at": value.due_at and value.due_at.timestamp()
        }
    return {"hex": value.hex()} if isinstance(value, bytes) else {"id": value.id, "duplicate": value.duplicate}


with asyncio.Runner() as runner:
    for line in sys.stdin:
        order = json.loads(line)
        answer: dict[str, Any]
        try:
            value = begin(*order["arguments"], **order["named"])
            answer = {"value": runner.run(value) if inspect.iscoroutine(value) else value}
        except (brimful.Error, brimful.Failed, TimeoutError) as error:
            answer = {"error": type(error).__name__, "text": str(error), "status": getattr(error, "status", None)}
        print(json.dumps(answer, default=shown), flush=True)
