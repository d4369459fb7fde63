"""How long a provider asks its client to wait."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from onward.core.jsontext import Json
from onward.wire.values import as_objects, as_text

_NUMBER = re.compile(r"\d{1,12}(?:\.\d+)?")
_DURATION = re.compile(rf"({_NUMBER.pattern}) ?(ms|h|m|s)")
_ADVICE = re.compile(rf"(?:try again|retry) (?:in|after) ((?:{_DURATION.pattern})+)", re.IGNORECASE)
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


def retry_after_seconds(headers: Mapping[str, str], error: Json, message: str, is_throttled: bool) -> float | None:
    """Take the wait from the headers, whose names are in lower case, else from the error's details or message."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if number := _NUMBER.fullmatch(headers.get(name, "").strip()):
            return float(number[0]) / per_second
    # Anthropic names its next reset on every response, so it means something only when throttled.
    reset = headers.get("anthropic-ratelimit-input-tokens-reset") if is_throttled else None
    if until := _time(headers.get("retry-after")) or _time(reset):
        return max(0.0, (until - (_time(headers.get("date")) or datetime.now(UTC))).total_seconds())
    delays = [as_text(detail.get("retryDelay")) for detail in as_objects(error.get("details"))]
    delays += [advice[1] for advice in _ADVICE.finditer(message)]
    amounts = _DURATION.findall(next(filter(None, delays), "").lower())
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in amounts) if amounts else None


def _time(text: str | None) -> datetime | None:
    for read in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            time = read(text or "")
            return time.replace(tzinfo=time.tzinfo or UTC)
    return None
