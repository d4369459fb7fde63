"""Request bodies and bare message lists, which are already in a provider's format."""

from collections.abc import Sequence

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.transcripts.record import Record, damage
from onward.wire.base import Wire
from onward.wire.detect import WIRES, detect_request
from onward.wire.values import as_objects, as_text

_RESPONSES_ITEM_ENDINGS = ("_call", "_output", "reasoning", "item_reference")
_RESPONSES_BLOCKS = ("input_text", "input_image", "input_file", "output_text")


def is_request(line: Json) -> bool:
    return "role" not in line and (line.get("messages") is not None or isinstance(line.get("input"), list | str))


def from_request(request: Record) -> tuple[Wire, Json, str | None]:
    """Return the format, the body as it was given, and its model."""
    wire = detect_request(request.data)
    history = request.data.get(wire.history_key)
    if isinstance(history, list):
        _check(wire, [Record.of(item, f"{wire.history_key}[{index}]") for index, item in enumerate(history)])
    return wire, request.data, as_text(request.data.get("model")) or None


def from_messages(records: Sequence[Record]) -> tuple[Wire, Json, str | None]:
    """Return the format, a body with only the history, and the last model that a message names."""
    messages = [record.data for record in records]
    if any(map(_is_responses_item, messages)):
        wire = WIRES["openai-responses"]
    elif any("role" in message for message in messages):
        wire = detect_request({"messages": messages})
    else:
        raise _not_a_transcript(messages[0])
    _check(wire, records)
    models = (as_text(message.get("model")) for message in reversed(messages))
    return wire, {wire.history_key: messages}, next(filter(None, models), None)


def _is_responses_item(item: Json) -> bool:
    if "role" not in item:
        return as_text(item.get("type")).endswith(_RESPONSES_ITEM_ENDINGS)
    content = item.get("content")
    # Anthropic's replies have the type `message` too, but never plain text as content.
    is_typed_text = item.get("type") == "message" and isinstance(content, str)
    return is_typed_text or any(block.get("type") in _RESPONSES_BLOCKS for block in as_objects(content))


def _check(wire: Wire, messages: Sequence[Record]) -> None:
    for message in messages:
        try:
            wire.read(message.data)
        except InputError as error:
            raise InputError(f"{message.place}: {error}") from None
        if message.data.get("role") == "user" and "content" not in message.data:
            raise damage(message.place, "this user message has no `content`")


def _not_a_transcript(first: Json) -> InputError:
    if is_request(first):
        return InputError("this holds several requests, not one conversation. Save the one you want as its own file.")
    if "body" in first:
        return InputError("this is a capture of HTTP requests, not a transcript. Save one `body` as its own file.")
    return InputError(
        "this is not a transcript. Give a list of OpenAI or Anthropic messages, a request body with `messages` or "
        "`input`, or a session log of pi, OpenClaw or Claude Code."
    )
