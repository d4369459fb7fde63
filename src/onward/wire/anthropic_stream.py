"""An Anthropic message as a stream: rebuilding it, and writing it."""

from collections.abc import Iterator

from onward.core.jsontext import Json
from onward.wire.base import StreamReader
from onward.wire.draft import Draft
from onward.wire.values import arguments_object, as_count, as_object, as_objects, as_text, without, without_nulls

_GROWING = ("text", "thinking", "partial_json")


class AnthropicStream(StreamReader):
    def __init__(self) -> None:
        self._message: Json = {"type": "message", "role": "assistant"}
        self._blocks: dict[int, Draft] = {}

    def feed(self, event: Json) -> None:
        kind = as_text(event.get("type"))
        if kind == "error" or event.get("error"):
            self.error = self.error or event
        elif kind == "message_start":
            self._message |= as_object(event.get("message"))
            opening = as_objects(self._message.get("content"))
            self._blocks = {index: Draft(_GROWING, block) for index, block in enumerate(opening)}
        elif kind.startswith("content_block_"):
            self.started = True
            self._feed_block(kind, as_count(event.get("index")), event)
        elif kind == "message_delta":
            self.started = True
            # The counts are running totals, and those that are left out keep their value.
            usage = as_object(self._message.get("usage")) | without_nulls(as_object(event.get("usage")))
            changes = without(event, ("type", "delta")) | as_object(event.get("delta"))
            self._message |= without_nulls(changes) | {"usage": usage}
        elif kind == "message_stop":
            self.started = self.finished = True

    def _feed_block(self, kind: str, index: int, event: Json) -> None:
        if kind == "content_block_start":
            block = as_object(event.get("content_block"))
            self._blocks[index] = Draft(_GROWING, block)
            if block.get("type") == "fallback" and (model := as_object(block.get("to")).get("model")):
                self._message["model"] = model
        elif kind == "content_block_delta" and index in self._blocks:
            delta = without(as_object(event.get("delta")), ("type", "estimated_tokens"))
            self._blocks[index].merge({"citations": [delta["citation"]]} if "citation" in delta else delta)
        elif event.get("incomplete"):
            self._blocks.pop(index, None)

    def body(self) -> Json:
        return self._message | {"content": [_finish(self._blocks[index].value()) for index in sorted(self._blocks)]}


def _finish(block: Json) -> Json:
    if arguments := as_text(block.pop("partial_json", None)):
        block["input"] = arguments_object(arguments)
    return block


def message_events(message: Json) -> Iterator[Json]:
    [block] = message["content"]
    stop = {key: message[key] for key in ("stop_reason", "stop_sequence")}
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    yield {"type": "content_block_start", "index": 0, "content_block": block | {"text": ""}}
    yield {"type": "content_block_delta", "index": 0, "delta": block | {"type": "text_delta"}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}
