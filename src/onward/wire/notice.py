"""Puts a notice in front of a relayed reply's first answer text. The notice brings its own separator."""

import re
from collections.abc import Iterable, Iterator
from copy import deepcopy

from onward.core.jsontext import Json, to_bytes
from onward.wire.base import Wire
from onward.wire.openai import forces_format
from onward.wire.sse import EventDecoder
from onward.wire.values import as_count, as_object, as_objects, as_text

# An object that may hold answer text, and the key of that text.
_Slot = tuple[Json, str]

_TEXT_TYPES = ("text", "text_delta", "output_text")
# A line break at the very start is the rest of a CRLF that a chunk boundary cut, or a keep-alive.
_FRAME_END = re.compile(rb"\A[\r\n]+|(?:\r\n|\n|\r(?!\n)){2}")
_LONGEST_FRAME_END = len(b"\r\n\r\n")
# The Responses events that carry the text again, whole.
_REPEATS = (
    "response.output_text.done",
    "response.content_part.done",
    "response.output_item.done",
    "response.completed",
    "response.incomplete",
    "response.failed",
)


def takes_notice(wire: Wire, request: Json) -> bool:
    """Whether the answer is one free text. A notice would break a structured answer."""
    match wire.api:
        case "anthropic-messages":
            formats = [as_object(request.get("output_config")).get("format"), request.get("output_format")]
        case "openai-completions":
            formats = [request.get("response_format")]
        case "openai-responses":
            formats = [as_object(request.get("text")).get("format")]
    return as_count(request.get("n")) <= 1 and not any(map(forces_format, formats))


def with_notice(wire: Wire, body: Json, notice: str) -> Json | None:
    """Return a copy of a whole reply with the notice, or None if the reply has no answer text."""
    body = deepcopy(body)
    return body if _prepend(notice, _reply_slots(wire, body)) else None


class NoticeStream:
    """Relays a stream event by event. An event that does not get the notice keeps its bytes."""

    def __init__(self, wire: Wire, notice: str) -> None:
        self._wire = wire
        self._notice = notice
        self._pending = bytearray()
        self._rewritten_kinds: set[str] = set()

    @property
    def delivered(self) -> bool:
        return bool(self._rewritten_kinds)

    def feed(self, chunk: bytes) -> bytes:
        start = max(0, len(self._pending) - _LONGEST_FRAME_END)
        self._pending += chunk
        frames = []
        while end := _FRAME_END.search(self._pending, start):
            frames.append(self._relay(self._take(end.end())))
            start = 0
        return b"".join(frames)

    def flush(self) -> bytes:
        """Return the unfinished event, if any, with which the stream ended."""
        return self._take(len(self._pending))

    def _take(self, size: int) -> bytes:
        taken = bytes(self._pending[:size])
        del self._pending[:size]
        return taken

    def _relay(self, frame: bytes) -> bytes:
        if self.delivered and self._wire.api != "openai-responses":
            return frame
        for event in EventDecoder().feed(frame):
            kind = as_text(event.get("type"))
            # Ids and indexes are unreliable behind proxies, so the first text in each kind of event is the one.
            is_due = kind not in self._rewritten_kinds if kind in _REPEATS else not self.delivered
            if is_due and _prepend(self._notice, _event_slots(self._wire, event)):
                self._rewritten_kinds.add(kind)
                return _with_data(frame, event)
        return frame


def _with_data(frame: bytes, event: Json) -> bytes:
    """Replace a frame's data, which may span lines, and keep its other fields and its line endings."""
    replacements = iter([b"data: " + to_bytes(event)])

    def replace(line: re.Match[bytes]) -> bytes:
        data = next(replacements, None)
        return data + line[1] if data else b""

    return re.sub(rb"data:[^\r\n]*(\r\n|\r|\n)", replace, frame)


def _prepend(notice: str, slots: Iterable[_Slot]) -> bool:
    for holder, key in slots:
        if as_text(holder.get(key)):
            holder[key] = notice + holder[key]
            _shift_citations(holder, len(notice))
            return True
    return False


def _shift_citations(holder: Json, characters: int) -> None:
    for annotation in as_objects(holder.get("annotations")):
        span = as_object(annotation.get("url_citation")) or annotation
        for key in ("start_index", "end_index"):
            if isinstance(span.get(key), int):
                span[key] += characters


def _reply_slots(wire: Wire, body: Json) -> Iterator[_Slot]:
    match wire.api:
        case "anthropic-messages":
            return _block_slots(body.get("content"))
        case "openai-completions":
            return _choice_slots(body, "message")
        case "openai-responses":
            return _item_slots(body.get("output"))


def _event_slots(wire: Wire, event: Json) -> Iterator[_Slot]:
    if wire.api == "anthropic-messages":
        yield from _block_slots([event.get("content_block"), event.get("delta")])
    elif wire.api == "openai-completions":
        yield from _choice_slots(event, "delta")
    elif event.get("type") == "response.output_text.delta":
        yield event, "delta"
    elif event.get("type") == "response.output_text.done":
        yield event, "text"
    elif event.get("type") in _REPEATS:
        yield from _block_slots([event.get("part")])
        yield from _item_slots([event.get("item")])
        yield from _reply_slots(wire, as_object(event.get("response")))


def _block_slots(blocks: object) -> Iterator[_Slot]:
    return ((block, "text") for block in as_objects(blocks) if block.get("type") in _TEXT_TYPES)


def _choice_slots(body: Json, key: str) -> Iterator[_Slot]:
    for choice in as_objects(body.get("choices")):
        if not choice.get("index"):
            message = as_object(choice.get(key))
            yield message, "content"
            yield from _block_slots(message.get("content"))


def _item_slots(items: object) -> Iterator[_Slot]:
    for item in as_objects(items):
        if item.get("type") == "message":
            yield from _block_slots(item.get("content"))
