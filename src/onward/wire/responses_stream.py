"""A Responses result as a stream: rebuilding it, and writing it."""

from collections.abc import Iterator

from onward.core.jsontext import Json
from onward.wire.base import StreamReader
from onward.wire.values import as_object, as_objects, as_text, without_nulls

_LIFECYCLE = ("response.created", "response.queued", "response.in_progress")
_TERMINAL = ("response.completed", "response.incomplete", "response.failed")
# For each kind of delta: the type of its item, the item's field that grows, and the block that holds the text, if any.
_DELTAS = {
    "response.output_text.delta": ("message", "content", ("output_text", "text")),
    "response.refusal.delta": ("message", "content", ("refusal", "refusal")),
    "response.reasoning_text.delta": ("reasoning", "content", ("reasoning_text", "text")),
    "response.reasoning_summary_text.delta": ("reasoning", "summary", ("summary_text", "text")),
    "response.function_call_arguments.delta": ("function_call", "arguments", None),
    "response.custom_tool_call_input.delta": ("custom_tool_call", "input", None),
}


class _Item:
    """An output item. Its deltas matter only if the stream never sends it whole."""

    def __init__(self, fields: Json) -> None:
        self.fields = fields
        self.is_done = False
        self.deltas: dict[str, list[str]] = {}

    def value(self) -> Json:
        if self.is_done:
            return self.fields
        # The encrypted reasoning of an unfinished item cannot be replayed.
        item = {key: value for key, value in self.fields.items() if key != "encrypted_content"}
        for kind, pieces in self.deltas.items():
            _, field, block = _DELTAS[kind]
            text = "".join(pieces)
            item[field] = [*as_objects(item.get(field)), {"type": block[0], block[1]: text}] if block else text
        return item


class ResponsesStream(StreamReader):
    def __init__(self) -> None:
        self._response: Json = {"object": "response", "status": "in_progress"}
        self._items: list[_Item] = []
        self._known_as: dict[str | int, _Item] = {}

    def feed(self, event: Json) -> None:
        kind = as_text(event.get("type"))
        if kind in _LIFECYCLE:
            self._response |= as_object(event.get("response"))
        elif kind in _TERMINAL:
            self.finished = True
            self._response |= {"status": kind.removeprefix("response.")} | as_object(event.get("response"))
            if kind == "response.failed":
                self.error = self.error or event
            else:
                self.started = True
        elif kind == "error" or event.get("error"):
            self.error = self.error or event
        elif kind.startswith("response."):
            self.started = True
            self._feed_item(kind, event)

    def _feed_item(self, kind: str, event: Json) -> None:
        fields = as_object(event.get("item"))
        # llama.cpp sends no output index, and some proxies change an item's id on every event.
        names = (fields.get("id"), event.get("item_id"), event.get("output_index"), fields.get("call_id"))
        keys = [name for name in names if isinstance(name, str | int) and name != ""]
        item = next((self._known_as[key] for key in keys if key in self._known_as), None)
        if kind == "response.output_item.added":
            self._add(fields, keys)
        elif kind == "response.output_item.done":
            item = item if item and not item.is_done else self._add(fields, keys)
            item.fields, item.is_done = fields, True
        elif kind in _DELTAS:
            item = item or self._open_item(_DELTAS[kind][0], keys)
            item.deltas.setdefault(kind, []).append(as_text(event.get("delta")))

    def _open_item(self, item_type: str, keys: list[str | int]) -> _Item:
        """Find the item for a delta that names none that is known."""
        last = self._items[-1] if self._items else None
        if last and not last.is_done and last.fields.get("type") == item_type:
            return last
        return self._add({"type": item_type} | ({"role": "assistant"} if item_type == "message" else {}), keys)

    def _add(self, fields: Json, keys: list[str | int]) -> _Item:
        item = _Item(fields)
        self._items.append(item)
        self._known_as |= dict.fromkeys(keys, item)
        return item

    def body(self) -> Json:
        output = [self._as_streamed(fields) for fields in as_objects(self._response.get("output"))]
        # Some servers leave the output out of the last event.
        return self._response | {"output": output or [item.value() for item in self._items]}

    def _as_streamed(self, fields: Json) -> Json:
        """Clients replay an item as it was when done, and the last event may lack its encrypted reasoning."""
        item = self._known_as.get(as_text(fields.get("id")))
        return fields | without_nulls(item.fields) if item and item.is_done else fields


def response_events(response: Json) -> Iterator[Json]:
    [item] = response["output"]
    [part] = item["content"]
    opening: Json = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: dict[str, Json] = {
        "created": opening,
        "in_progress": opening,
        "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
        "content_part.added": place | {"part": part | {"text": ""}},
        "output_text.delta": place | {"delta": part["text"], "logprobs": []},
        "output_text.done": place | {"text": part["text"], "logprobs": []},
        "content_part.done": place | {"part": part},
        "output_item.done": {"output_index": 0, "item": item},
        "completed": {"response": response},
    }
    for number, (kind, fields) in enumerate(events.items()):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}
