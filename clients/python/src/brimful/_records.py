"""What a worker and its connection process say to each other, over a socket pair."""

import enum
import struct

# The kind, the number of the connection that it is about, and the length of the rest.
HEADER = struct.Struct("!BII")


class Kind(enum.IntEnum):
    # Both ways: a frame of the protocol.
    FRAME = enum.auto()
    # From the worker.
    SETTINGS = enum.auto()
    CLOSE = enum.auto()
    # To the worker, each with a JSON value.
    CONNECTED = enum.auto()
    DISCONNECTED = enum.auto()
    UNREACHABLE = enum.auto()
    REFUSED = enum.auto()


def record(kind: Kind, connection: int, payload: bytes) -> bytes:
    return HEADER.pack(kind, connection, len(payload)) + payload
