"""The marks by which a request asks for caching. Routers accept one vendor's marks in the other's format."""

import re
from collections.abc import Iterator

from onward.core.jsontext import Json
from onward.wire.values import as_object, as_objects, as_text

MARKS = ("cache_control", "prompt_cache_breakpoint")

_DEFAULT_TTL = "5m"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}
_TTL = re.compile(r"(\d{1,6})([smh])")
# Clients move their marks to the end of the history, so older messages need no look.
_RECENT_MESSAGES = 6


def lifetime_seconds(body: Json, history_key: str) -> int | None:
    """Return the shortest lifetime named: long ones must come first, so it is the one that covers the history."""
    matches = [_TTL.fullmatch(as_text(ttl)) for ttl in _ttls(body, history_key)]
    return min((int(match[1]) * _UNIT_SECONDS[match[2]] for match in matches if match), default=None)


def without_marks(holder: Json) -> Json:
    """Return the same object if neither it nor any of its blocks is marked."""
    bare = {key: value for key, value in holder.items() if key not in MARKS}
    for key in ("content", "output"):
        if isinstance(blocks := bare.get(key), list):
            bare[key] = [without_marks(block) if isinstance(block, dict) else block for block in blocks]
    return holder if bare == holder else bare


def _ttls(body: Json, history_key: str) -> Iterator[object]:
    retention = body.get("prompt_cache_retention")
    yield _DEFAULT_TTL if retention == "in_memory" else retention
    yield as_object(body.get("prompt_cache_options")).get("ttl")
    for holder in _markable(body, history_key):
        yield as_object(holder.get("prompt_cache_breakpoint")).get("ttl")
        if mark := as_object(holder.get("cache_control")):
            yield mark.get("ttl") or _DEFAULT_TTL


def _markable(body: Json, history_key: str) -> Iterator[Json]:
    yield body
    yield from as_objects(body.get("tools"))
    yield from as_objects(body.get("system"))
    history = body.get(history_key)
    if isinstance(history, list):
        for message in as_objects(history[:1] + history[-_RECENT_MESSAGES:]):
            yield message
            for block in as_objects(message.get("content")) or as_objects(message.get("output")):
                yield block
                yield from as_objects(block.get("content"))
