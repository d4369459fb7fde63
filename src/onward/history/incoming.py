"""Reading a request's history: private copies of it, and a quick way to find what has changed since the last."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onward.core.commands import NOTICE_PATTERN
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.limits import MAX_NESTING, TOO_DEEP, check_part_count
from onward.core.message import Message
from onward.wire.base import Wire

_BLOCK = 256
_SCALARS = (str, int, float, bool, type(None))


class Presented:
    """A request's history, read once for as long as it stays the same."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.messages: list[Message] = []
        self.payloads: list[Json] = []
        """As they were given, but as plain JSON."""
        self.size_bytes = 0
        self._copies: list[Any] = []

    def begins(self, wire: Wire, history: list[Any]) -> bool:
        return wire is self.wire and bool(history) and self._copies[:1] == history[:1]

    def update(self, history: list[Any], *, is_parsed: bool) -> int:
        """Read what has changed, and return where the changes begin."""
        copies = self._copies
        start = shared_length(copies, history) if is_parsed else first_difference(history, copies)
        read = [self._read(history[index], index, is_parsed) for index in range(start, len(history))]
        self.size_bytes -= sum(message.size_bytes for message in self.messages[start:])
        self.size_bytes += sum(message.size_bytes for message, _, _ in read)
        self.messages[start:] = [message for message, _, _ in read]
        self.payloads[start:] = [payload for _, payload, _ in read]
        copies[start:] = [copy for _, _, copy in read]
        if is_parsed:
            copies[:] = history  # Equal either way, but the next comparison is quick only with these very objects.
        return start

    def _read(self, given: Any, index: int, is_parsed: bool) -> tuple[Message, Json, Any]:
        if index < len(self._copies) and given == self._copies[index]:
            return self.messages[index], self.payloads[index], self._copies[index]
        payload = plain(given)  # This also refuses what is nested too deeply.
        if is_parsed:
            return read_message(self.wire, given, index), given, given
        return read_message(self.wire, payload, index), payload, payload if payload == given else snapshot(given)


def read_message(wire: Wire, payload: Json, index: int) -> Message:
    try:
        check_part_count(payload)
        message = wire.read(payload)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except InputError as error:
        raise InputError(f"Message {index + 1} of the history: {error}") from None
    if message.role == "assistant" and NOTICE_PATTERN.match(message.text):
        return wire.read(payload | {"content": _without_notice(payload["content"])})
    return message


def _without_notice(content: Any) -> Any:
    if isinstance(content, str):
        return NOTICE_PATTERN.sub("", content)
    return [block | {"text": _without_notice(block["text"])} if block.get("text") else block for block in content]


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
