"""Private copies of what a caller passes in, and a quick way to find what it has changed since."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onward.core.errors import InputError
from onward.core.limits import MAX_NESTING, TOO_DEEP

_BLOCK = 256
_SCALARS = (str, int, float, bool, type(None))


def plain(value: Any, depth: int = 0) -> Any:
    """Copy a value as JSON data. The SDKs' objects become what the SDKs would send."""
    if isinstance(value, _SCALARS):
        return value
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    if isinstance(value, (dict, Mapping)):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump") and not isinstance(value, type):
        exclude = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    raise InputError(f"A request holds a {type(value).__name__}, which is not JSON. Pass dicts, lists or SDK objects.")


def snapshot(value: Any, depth: int = 0) -> Any:
    """Copy the containers only, so that comparing with the original is mostly a matter of identity."""
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_NESTING:
        raise InputError(TOO_DEEP)
    if isinstance(value, dict):
        return {key: snapshot(item, depth + 1) for key, item in value.items()}
    return [snapshot(item, depth + 1) for item in value]


def first_difference(first: list[Any], second: list[Any]) -> int:
    """Return the index at which two lists begin to differ, or else the length of the shorter."""
    common = min(len(first), len(second))
    for start in range(0, common, _BLOCK):
        stop = min(start + _BLOCK, common)
        if first[start:stop] != second[start:stop]:
            return next(index for index in range(start, stop) if first[index] != second[index])
    return common


def shared_length(earlier: list[Any], later: list[Any]) -> int:
    """Count the leading messages that are the same, quickly if they are the same objects."""
    # Ordering finds a prefix without a copy or a look inside. Messages that differ have no order, so that raises.
    with suppress(TypeError):
        if earlier <= later:
            return len(earlier)
    return first_difference(earlier, later)
