"""Waiting longer after each failure, so that a model which keeps failing runs up no bill."""

from collections.abc import Sequence

from onward.core.entries import Failure

FIRST_SECONDS = 15
LONGEST_SECONDS = 3_600


def is_too_soon(failure: Failure, now: float) -> bool:
    """A failure that is dated in the future was logged while the clock was ahead, and holds nothing back."""
    return failure.at <= now < failure.retry_at


def next_failure(earlier: Sequence[Failure], cause: str, now: float, at_least_seconds: float = 0) -> Failure:
    doubled = FIRST_SECONDS * 2 ** min(len(earlier), 10)
    return Failure(cause=cause, retry_at=now + min(max(doubled, at_least_seconds), LONGEST_SECONDS))
