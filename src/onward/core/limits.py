"""Bounds on what Onward takes in. Each is far above real use, and keeps one request from taking the whole machine."""

import re

from onward.core.errors import InputError, OnwardError
from onward.core.jsontext import Json, from_bytes

MAX_NESTING = 100
MAX_MESSAGES = 500_000
MAX_PARTS = 10_000
MAX_VALUES = 5_000_000
MAX_ANSWER_BYTES = 128 * 2**20

TOO_DEEP = f"The request is nested more than {MAX_NESTING} levels deep. Flatten it."

_PART_LISTS = ("content", "tool_calls", "output")
_TO_NEXT_VALUE = rb'(?:[^"\[{,]++|"(?:[^"\\]++|\\.)*+")*+[\[{,]'


class AnswerTooLargeError(OnwardError, ConnectionError):
    """A provider's answer was given up, as if its connection had broken."""


def check_answer_size(size_bytes: int) -> None:
    if size_bytes > MAX_ANSWER_BYTES:
        raise AnswerTooLargeError(
            f"The provider's answer is over the limit of {MAX_ANSWER_BYTES >> 20} MB. "
            "Set a lower output cap, or check the provider."
        )


def check_message_count(count: int) -> None:
    if count > MAX_MESSAGES:
        raise InputError(
            f"The history has {count:,} messages, over the limit of {MAX_MESSAGES:,}. Send only its later messages."
        )


def check_part_count(message: Json) -> None:
    """Count blocks and calls, and the blocks inside a tool's result."""
    parts = _parts(message)
    if len(parts) > MAX_PARTS or len(parts) + sum(len(_parts(part)) for part in parts) > MAX_PARTS:
        raise InputError(f"It has more parts than the limit of {MAX_PARTS:,}. Join them, or split the message.")


def _parts(holder: object) -> list[object]:
    lists = map(holder.get, _PART_LISTS) if isinstance(holder, dict) else ()
    return [part for each in lists if isinstance(each, list) for part in each]


def values_at_most(content: bytes) -> int:
    """Count quickly, as if the commas and brackets inside strings began values too."""
    return sum(map(content.count, b",[{"))


def has_more_values(content: bytes, limit: int) -> bool:
    """Judge JSON before it is parsed, since an empty object takes 25 times its text in memory."""
    if len(content) <= limit or values_at_most(content) <= limit:
        return False
    is_utf8 = b"\0" not in content
    return not is_utf8 or re.match(rb"(?:%b){%d}+" % (_TO_NEXT_VALUE, limit + 1), content) is not None


def parse_body(content: bytes) -> Json:
    if has_more_values(content, MAX_VALUES):
        raise InputError(f"The body holds more JSON values than the limit of {MAX_VALUES:,}. Send a shorter history.")
    try:
        body = from_bytes(content)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"The body is not usable JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError("The body must be a JSON object.")
    return body
