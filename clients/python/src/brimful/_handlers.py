"""Calls a user's function for a run, and turns what it does into reports."""

import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _json
from ._bodies import decoder_for
from ._failures import failure_of
from ._job import Job, Run, current_trace
from ._protocol import MAX_RESULT_BYTES, Failure, Report

log = logging.getLogger("brimful")

LONGEST_CHARACTER_BYTES = 4


@dataclass(frozen=True)
class Registration:
    function: Callable[..., Any]
    is_batch: bool
    in_process: bool


def takes_job(function: Callable[..., Any]) -> bool:
    signature = inspect.signature(function)
    for arguments in (2, 1):
        try:
            signature.bind(*range(arguments))
        except TypeError:
            continue
        return arguments == 2
    raise TypeError(f"{function!r} must take `(body)` or `(body, job)`")


class Handler:
    """Neither `call` raises. Each gives the run's reports, of which the last ends it."""

    def __init__(self, registration: Registration) -> None:
        function = registration.function
        self.is_batch = registration.is_batch
        self.in_process = registration.in_process
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        self._function = function
        self._takes_job = takes_job(function)
        self._decode = decoder_for(function, self.is_batch)

    def call(self, run: Run) -> list[Report]:
        reports: list[Report] = []
        current_trace.set(run.head.trace)
        try:
            if arguments := self._arguments(run, reports):
                returned = self._function(*arguments)
                if inspect.iscoroutine(returned):
                    returned.close()
                    raise TypeError("the handler returned a coroutine; make it, and any wrapper of it, an `async def`")
                return self._succeeded(run, returned, reports)
        except BaseException as error:  # noqa: BLE001 - even `sys.exit` only fails its message.
            return [*reports, _failed(run, None, error)]
        return [*reports, Report(run.head.ref, True)]

    async def call_async(self, run: Run) -> list[Report]:
        reports: list[Report] = []
        current_trace.set(run.head.trace)
        try:
            if arguments := self._arguments(run, reports):
                return self._succeeded(run, await self._function(*arguments), reports)
        except BaseException as error:  # noqa: BLE001 - a cancellation ends the run too.
            return [*reports, _failed(run, None, error)]
        return [*reports, Report(run.head.ref, True)]

    def _arguments(self, run: Run, reports: list[Report]) -> tuple[Any, ...]:
        """A body of a batch that does not decode fails alone. There are no arguments if that leaves none."""
        if not self.is_batch:
            body = self._decode(run.bodies[0])
            return (body, Job(run, 0)) if self._takes_job else (body,)
        bodies, jobs = [], []
        for index, encoded in enumerate(run.bodies):
            try:
                bodies.append(self._decode(encoded))
            except Exception as error:  # noqa: BLE001 - a validator is the user's code.
                reports.append(_failed(run, index, error))
            else:
                jobs.append(Job(run, index))
        return (bodies, jobs)[: 1 + self._takes_job] if bodies else ()

    def _succeeded(self, run: Run, returned: Any, reports: list[Report]) -> list[Report]:
        last = Report(run.head.ref, True)
        if returned is None:
            return [*reports, last]
        if not self.is_batch:
            return [_with_result(last, returned) if run.head.keeps_result else last]
        undecodable = {report.index for report in reports}
        indexes = [index for index in range(len(run.bodies)) if index not in undecodable]
        if not isinstance(returned, list | tuple) or len(returned) != len(indexes):
            raise TypeError("a batch handler must return None, or a list with a result or an exception for each body")
        for index, outcome in zip(indexes, returned, strict=True):
            if isinstance(outcome, BaseException):
                reports.append(_failed(run, index, outcome))
            elif outcome is not None and run.head.keeps_result:
                reports.append(_with_result(Report(run.head.ref, index=index), outcome))
        return [*reports, last]


def _with_result(report: Report, result: object) -> Report:
    try:
        encoded = _json.encode(result)
    except Exception as error:  # noqa: BLE001 - a serializer is the user's code.
        # The work is done, and a retry would only repeat it.
        report.failure = Failure("permanent", "the handler's result is not JSON: " + failure_of(error).reason[-1024:])
    else:
        # A little over the limit is sent, so that the server marks the result as cut.
        report.result = encoded[: MAX_RESULT_BYTES + LONGEST_CHARACTER_BYTES].decode(errors="ignore")
    return report


def _failed(run: Run, index: int | None, error: BaseException) -> Report:
    """With no index, it fails the whole run and ends it."""
    failure = failure_of(error)
    if not run.is_cancelled():
        message = run.head.messages[index or 0]
        log.warning(
            "%r failed on message %r, attempt %d:\n%s", run.head.route, message.id, message.attempt, failure.reason
        )
    return Report(run.head.ref, index is None, index, failure=failure)
