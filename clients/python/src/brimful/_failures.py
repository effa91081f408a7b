"""From an exception to the failure that the server is told of."""

import os
import traceback

from ._bodies import InvalidBody
from ._errors import Permanent, RetryAfter, Unavailable
from ._protocol import MAX_REASON_BYTES, Failure

# Leaves most of a reason to the traceback.
MAX_SUMMARY_BYTES = 1024
# The server's longest wait is 3,650 days.
LONGEST_WAIT = 3650 * 86400
OWN_FOLDER = os.path.dirname(__file__)


def failure_of(error: BaseException) -> Failure:
    reason = _reason(error)
    if isinstance(error, Permanent | InvalidBody):
        return Failure("permanent", reason)
    if isinstance(error, RetryAfter | Unavailable):
        wait_ms = None if error.wait is None else round(min(error.wait, LONGEST_WAIT) * 1000)
        return Failure("retry" if isinstance(error, RetryAfter) else "unavailable", reason, wait_ms)
    return Failure("retry", reason)


def _reason(error: BaseException) -> str:
    """The end of the traceback. Its last line is `Class: message`, by which the server groups dead letters."""
    try:
        message = " ".join(str(error).split())
    except Exception:  # noqa: BLE001 - a broken `__str__` must not lose the failure.
        message = "(its text cannot be shown)"
    summary = _utf8(type(error).__name__ + (f": {message}" if message else ""))
    if len(summary) > MAX_SUMMARY_BYTES:
        summary = summary[:MAX_SUMMARY_BYTES] + "…".encode()
    above = b"" if isinstance(error, InvalidBody) else _utf8(_traceback(error))
    room = MAX_REASON_BYTES - len(summary)
    if len(above) > room:
        mark = "…\n".encode()
        above = mark + above[len(mark) - room :].partition(b"\n")[2]
    return (above + summary).decode(errors="ignore")


def _traceback(error: BaseException) -> str:
    """Without this package's frames at the top, or the exception's own text at the end."""
    frames = error.__traceback__
    while frames is not None and os.path.dirname(frames.tb_frame.f_code.co_filename) == OWN_FOLDER:
        frames = frames.tb_next
    described = traceback.TracebackException(type(error), error, frames)
    text = "".join(described.format())
    own, *notes = described.format_exception_only()
    return text.removesuffix("".join([own, *notes])) + "".join(notes) if text.endswith((own, *notes[-1:])) else text


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
