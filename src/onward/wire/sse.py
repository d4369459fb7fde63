"""Server-sent events."""

from codecs import BOM_UTF8

from onward.core.jsontext import Json, to_bytes
from onward.wire.values import parse


class EventDecoder:
    """Finds the JSON objects in the `data` fields of a stream, wherever its chunks happen to end."""

    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._after_carriage_return = False

    def feed(self, chunk: bytes) -> list[Json]:
        if not chunk:
            return []
        ends_previous_line = self._after_carriage_return and chunk.startswith(b"\n")
        self._after_carriage_return = chunk.endswith(b"\r")
        events = []
        for piece in (chunk[1:] if ends_previous_line else chunk).splitlines(keepends=True):
            self._line.append(piece)
            if piece.endswith((b"\n", b"\r")) and (event := self._end_line()) is not None:
                events.append(event)
        return events

    def _end_line(self) -> Json | None:
        line = b"".join(self._line).rstrip(b"\r\n").removeprefix(BOM_UTF8)
        self._line.clear()
        if line.startswith(b"data:"):
            self._data.append(line.removeprefix(b"data:"))
        if line or not self._data:
            return None
        event = parse(b"\n".join(self._data).decode(errors="replace"))
        self._data.clear()
        return event if isinstance(event, dict) else None


def data_frame(event: Json) -> bytes:
    return b"data: " + to_bytes(event) + b"\n\n"


def named_frame(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + data_frame(event)
