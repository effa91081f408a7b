"""A message as the server shows it."""

from base64 import b64decode
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ._json import decode_or


@dataclass(frozen=True, kw_only=True)
class Message:
    """A message at one moment. `body` and `result` are decoded if they are JSON, and are otherwise text or bytes."""

    id: str
    type: str | None
    key: str | None
    priority: str
    state: str
    """`ready`, `delayed`, `blocked`, `held`, `running`, `done`, `cancelled` or `dead`."""
    attempts: int
    published_at: datetime | None
    due_at: datetime | None
    finished_at: datetime | None
    last_error: str | None
    progress: Any
    headers: dict[str, str]
    body: Any
    result: Any
    result_cut: bool
    """Whether the result was over the server's limit, so that only its start was kept."""


def read_message(shown: dict[str, Any]) -> Message:
    def time(name: str) -> datetime | None:
        return datetime.fromisoformat(shown[name]) if shown.get(name) else None

    result, is_cut = shown.get("result"), bool(shown.get("result_cut"))
    if shown.get("result_base64") is not None:
        result = b64decode(shown["result_base64"])
    elif result is not None and not is_cut:
        result = decode_or(result, result)
    return Message(
        id=shown["id"],
        type=shown.get("type"),
        key=shown.get("key"),
        priority=shown["priority"],
        state=shown["state"],
        attempts=shown["attempts"],
        published_at=time("published_at"),
        due_at=time("due_at"),
        finished_at=time("finished_at"),
        last_error=shown.get("last_error"),
        progress=shown.get("progress"),
        headers=shown.get("headers") or {},
        body=shown.get("body") if shown.get("body_base64") is None else b64decode(shown["body_base64"]),
        result=result,
        result_cut=is_cut,
    )
