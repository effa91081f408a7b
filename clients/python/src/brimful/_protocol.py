"""The frames of the worker protocol, as docs/worker-protocol.md describes them."""

from collections.abc import Iterator
from typing import Literal

import msgspec

# Half of the server's limit. A single report is always smaller.
MAX_FRAME_BYTES = 1024 * 1024
MAX_RESULT_BYTES = 256 * 1024
MAX_PROGRESS_BYTES = 4096
MAX_REASON_BYTES = 4096
MAX_CREDIT = 10_000
# What the dashboard shows as a worker's version.
CLIENT = "python 0.1.1"


class MessageHead(msgspec.Struct, gc=False):
    id: str
    attempt: int
    size: int
    type: str | None = None
    key: str | None = None
    headers: dict[str, str] | None = None


class RunHead(msgspec.Struct, gc=False):
    ref: int
    route: str
    run: int
    deadline: int
    messages: list[MessageHead]
    trace: dict[str, str] | None = None
    keeps_result: bool = False


class ServerHead(msgspec.Struct):
    runs: list[RunHead] = []
    cancel: list[int] = []
    credit: int | None = None
    error: str | None = None


class Failure(msgspec.Struct, omit_defaults=True, frozen=True):
    kind: Literal["retry", "permanent", "unavailable", "release"]
    reason: str = ""
    wait_ms: int | None = None


class Report(msgspec.Struct, omit_defaults=True, gc=False):
    ref: int
    done: bool = False
    index: int | None = None
    result: str | None = None
    failure: Failure | None = None
    progress: msgspec.Raw | None = None


_decode_head = msgspec.json.Decoder(ServerHead).decode


def read_frame(frame: bytes) -> tuple[ServerHead, int]:
    """A frame's head, and where its bodies start."""
    end = frame.index(b"\n")
    return _decode_head(frame[:end]), end + 1


def credit_frame(credit: int) -> bytes:
    return msgspec.json.encode({"credit": credit})


def report_frames(reports: list[Report]) -> Iterator[bytes]:
    frame = msgspec.json.encode({"reports": reports})
    if len(frame) <= MAX_FRAME_BYTES or len(reports) == 1:
        yield frame
        return
    per_frame = max(1, len(reports) * MAX_FRAME_BYTES // len(frame) // 2)
    del frame
    for start in range(0, len(reports), per_frame):
        yield from report_frames(reports[start : start + per_frame])
