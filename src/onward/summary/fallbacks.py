"""Trying last a model that has just failed, so that each summary does not wait for it to fail again."""

from collections.abc import Iterable, Iterator

from onward.core.errors import SummaryError
from onward.models.access import Access
from onward.models.calls import CallError
from onward.models.resolver import Target
from onward.models.server import Limits

_REST_SECONDS = {"billing": 900, "authentication": 900, "outage": 300, "throttling": 60}


def healthy_first(targets: Iterable[Target], access: Access, now: float) -> Iterator[Target]:
    resting = []
    for target in targets:
        since, until = access.limits_of(target.model).rest
        if since <= now < until:  # A rest that begins in the future was set while the clock was ahead.
            resting.append(target)
        else:
            yield target
    yield from resting


def rest(limits: Limits, error: SummaryError, now: float) -> None:
    if isinstance(error, CallError) and (seconds := _REST_SECONDS.get(error.fault.kind)):
        limits.rest = (now, now + (error.fault.retry_after_seconds or seconds))
