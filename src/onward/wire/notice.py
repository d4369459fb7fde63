"""Puts a notice in front of a relayed reply's first answer text. The notice brings its own separator."""

import re
from collections.abc import Iterable
from copy import deepcopy

from onward.core.jsontext import Json, to_bytes
from onward.wire.base import Slot, Wire
from onward.wire.openai import forces_format
from onward.wire.sse import EventDecoder
from onward.wire.values import as_count, as_object, as_objects, as_text

# A line break at the very start is the rest of a CRLF that a chunk boundary cut, or a keep-alive.
_FRAME_END = re.compile(rb"\A[\r\n]+|(?:\r\n|\n|\r(?!\n)){2}")
_LONGEST_FRAME_END = len(b"\r\n\r\n")


def takes_notice(wire: Wire, request: Json) -> bool:
    """Whether the answer is one free text. A notice would break a structured answer."""
    return as_count(request.get("n")) <= 1 and not any(map(forces_format, wire.output_formats(request)))


def with_notice(wire: Wire, body: Json, notice: str) -> Json | None:
    """Return a copy of a whole reply with the notice, or None if the reply has no answer text."""
    body = deepcopy(body)
    return body if _prepend(notice, wire.reply_slots(body)) else None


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
        if self.delivered and not self._wire.repeating_events:
            return frame
        for event in EventDecoder().feed(frame):
            kind = as_text(event.get("type"))
            # Ids and indexes are unreliable behind proxies, so the first text in each kind of event is the one.
            is_due = kind not in self._rewritten_kinds if kind in self._wire.repeating_events else not self.delivered
            if is_due and _prepend(self._notice, self._wire.event_slots(event)):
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


def _prepend(notice: str, slots: Iterable[Slot]) -> bool:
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
