"""Tolerant access to JSON that someone else wrote: a value of the wrong type reads as an empty one."""

import json
from collections.abc import Container

from onward.core.jsontext import Json, to_text

_JSON_TYPES = {
    dict: "an object",
    list: "a list",
    str: "a string",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    type(None): "missing",
}


def as_object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: object) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: object) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    return value if isinstance(value, int) and value > 0 else 0


def json_type(value: object) -> str:
    """Name a value's type for an error message."""
    return _JSON_TYPES.get(type(value), f"a Python {type(value).__name__}")


def parse(text: str | bytes) -> object:
    """Return what the text encodes, or None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def without(value: Json, keys: Container[str]) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def without_nulls(value: Json) -> Json:
    return {key: item for key, item in value.items() if item is not None}


def without_empty(value: Json) -> Json:
    return {key: item for key, item in value.items() if item}


def arguments_text(arguments: object) -> str:
    if arguments is None:
        return ""
    return arguments if isinstance(arguments, str) else to_text(arguments)


def arguments_object(arguments: str) -> Json:
    """Parse a call's arguments. Anything but a JSON object is wrapped in one."""
    parsed = parse(arguments)
    if isinstance(parsed, dict):
        return parsed
    return {"input": arguments} if arguments.strip() else {}
