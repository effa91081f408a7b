"""Workers and a client for Brimful."""

from ._client import AsyncClient, AsyncHandle, Client, Handle
from ._errors import Error, Failed, Permanent, RetryAfter, Unavailable
from ._job import Job
from ._message import Message
from ._worker import Worker

__all__ = [
    "AsyncClient",
    "AsyncHandle",
    "Client",
    "Error",
    "Failed",
    "Handle",
    "Job",
    "Message",
    "Permanent",
    "RetryAfter",
    "Unavailable",
    "Worker",
]
