"""Private copies of what a caller passes in, and a quick way to find what it has changed since."""

from collections.abc import Mapping, Sequence
from typing import Any

from onward.core.errors import InputError

MAX_NESTING = 100
_BLOCK = 256
_SCALARS = (str, int, float, bool, type(None))


def plain(value: Any, depth: int = 0) -> Any:
    """Copy a value as JSON data. The SDKs' objects become what the SDKs would send."""
    if isinstance(value, _SCALARS):
        return value
    if depth > MAX_NESTING:
        raise InputError(f"A message is nested more than {MAX_NESTING} levels deep. Flatten it.")
    if isinstance(value, Mapping):
        return {key: plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if hasattr(value, "model_dump") and not isinstance(value, type):
        exclude = getattr(value, "__api_exclude__", None)
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=exclude, warnings=False)
    raise InputError(f"A request holds a {type(value).__name__}, which is not JSON. Pass dicts, lists or SDK objects.")


def snapshot(value: Any) -> Any:
    """Copy the containers only, so that comparing with the original is mostly a matter of identity."""
    if isinstance(value, dict):
        return {key: snapshot(item) for key, item in value.items()}
    return [snapshot(item) for item in value] if isinstance(value, list) else value


def first_difference(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Return the index at which two lists begin to differ, or the length of the shorter."""
    common = min(len(first), len(second))
    for start in range(0, common, _BLOCK):
        end = min(start + _BLOCK, common)
        if first[start:end] != second[start:end]:
            return next(index for index in range(start, end) if first[index] != second[index])
    return common
