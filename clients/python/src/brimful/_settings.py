"""Arguments that the worker and the clients share."""

import math
import os
import random
from collections.abc import Sequence
from datetime import timedelta
from urllib.parse import urlsplit

DEFAULT_URL = "http://127.0.0.1:7700"
FIRST_BACKOFF = 0.1
LONGEST_BACKOFF = 3.0


def server_urls(given: str | Sequence[str] | None) -> list[str]:
    """Errors quote no URL, since a wrong one may hold a secret."""
    if given is None:
        given = os.environ.get("BRIMFUL_URL") or DEFAULT_URL
    urls = [url.strip().rstrip("/") for url in (given.split(",") if isinstance(given, str) else given)]
    if not urls or not all(map(_is_server_url, urls)):
        raise ValueError(f"`url` or BRIMFUL_URL must be like {DEFAULT_URL}, with no user, password or query")
    return urls


def _is_server_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return url.startswith(("http://", "https://")) and has_address and not any(mark in url for mark in "@?# ")


def authorization(token: str | None) -> dict[str, str]:
    token = (os.environ.get("BRIMFUL_TOKEN", "") if token is None else token).strip()
    if not (token.isascii() and token.isprintable()):
        raise ValueError("`token` or BRIMFUL_TOKEN may have only printable ASCII characters")
    return {"Authorization": f"Bearer {token}"} if token else {}


def seconds(name: str, span: float | timedelta) -> float:
    value = span.total_seconds() if isinstance(span, timedelta) else span
    if not isinstance(value, int | float) or not math.isfinite(value) or value < 0:
        raise ValueError(f"`{name}` must be a timedelta or a number of seconds, and not negative")
    return value


def backoff(failures: int) -> float:
    """The pause after this many failures in a row. Jitter keeps many callers from coming back together."""
    doubled = FIRST_BACKOFF * 2.0 ** min(failures - 1, 16)
    return min(doubled, LONGEST_BACKOFF) * random.uniform(0.5, 1)
