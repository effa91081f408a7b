"""A message as the server shows it."""

from base64 import b64decode
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Message:
    """A message at one moment. `body` and `result` are decoded if they are JSON, and are otherwise bytes."""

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

    def content(name: str) -> Any:
        encoded = shown.get(f"{name}_base64")
        return shown.get(name) if encoded is None else b64decode(encoded)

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
        body=content("body"),
        result=content("result"),
        result_cut=bool(shown.get("result_cut")),
    )
