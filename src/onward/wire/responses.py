"""OpenAI's Responses format."""

from collections.abc import Iterator, Sequence
from secrets import token_hex
from typing import ClassVar

from onward.core.jsontext import Json
from onward.core.message import Media, Message, Part, Role
from onward.core.usage import Usage
from onward.wire import media, openai
from onward.wire.base import Reply, Slot, Stop, StreamReader, Tool, block_slots, not_a_reply
from onward.wire.parts import says_nothing, without_blank_text
from onward.wire.responses_items import CALLS, TEXT_TYPES, item_type, read_item
from onward.wire.responses_stream import ResponsesStream, response_events
from onward.wire.sse import named_frame
from onward.wire.values import as_count, as_object, as_objects, as_text, without, without_empty, without_nulls

_MIN_CAP_TOKENS = 16
_OWN_OPTIONS = ("input", "instructions", "previous_response_id", "conversation", "max_output_tokens")
_CLIENT_TOOLS = ("function", "custom", "namespace", "local_shell", "apply_patch", "computer", "computer_use_preview")
# A computer call can be answered only with a screenshot. This one is a single white pixel.
_BLANK_SCREENSHOT = (
    "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4//8/AAX+Av4N70a4AAAAAElFTkSuQmCC"
)


class ResponsesWire(openai.OpenAIWire):
    api = "openai-responses"
    title = "OpenAI Responses"
    path = "/responses"
    history_key = "input"
    results_follow_calls = False
    text_type = "input_text"
    repeating_events = (
        *(f"response.{part}.done" for part in ("output_text", "content_part", "output_item")),
        *(f"response.{ending}" for ending in ("completed", "incomplete", "failed")),
    )
    unstored_options: ClassVar = {"store": False}
    chat_options: ClassVar = {"store": False, "include": ["reasoning.encrypted_content"]}

    def shows_in_envelope(self, body: Json) -> bool:
        has_own_option = any(key in body for key in _OWN_OPTIONS) or isinstance(body.get("prompt"), dict)
        return body.get("messages") is None and has_own_option

    def with_appendix(self, envelope: Json, text: str) -> Json:
        # Where instructions are messages, the field would go before them and change the whole cached prefix.
        if envelope.get("instructions") or not (envelope.get("input") and envelope["input"][-1].get("content")):
            return envelope | {"instructions": self._appended(envelope.get("instructions"), text)}
        return super().with_appendix(envelope, text)

    def effort_options(self, effort: str) -> Json:
        return {"reasoning": {"effort": effort}}

    def _history(self, body: Json) -> object:
        history = body.get("input")
        if isinstance(history, str):
            return [{"role": "user", "content": history}]
        return [] if history is None else history

    def instructions(self, envelope: Json) -> list[str]:
        stated = as_text(envelope.get("instructions"))
        return ([stated] if stated else []) + super().instructions(envelope)

    def tools(self, envelope: Json) -> list[Tool]:
        # An `additional_tools` item among the leading instructions declares tools too.
        holders = [envelope, *as_objects(envelope.get("input"))]
        return [_read_tool(tool) for holder in holders for tool in as_objects(holder.get("tools"))]

    def envelope(self, instructions: Sequence[str], tools: Sequence[Tool]) -> Json:
        written = [_write_tool(tool) for tool in tools]
        return without_empty({"instructions": "\n\n".join(instructions), "tools": written}) | {"input": []}

    def read(self, payload: Json) -> Message:
        return read_item(payload)

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        items = [self._write_result(part) for part in parts if part.kind == "result"]
        if blocks := self._blocks(parts, with_media=role == "user"):
            # Blocks from the assistant would need an item id, which only the provider can issue.
            content = "\n".join(block["text"] for block in blocks) if role == "assistant" else self._content(blocks)
            # llama.cpp takes an assistant's item only with its type.
            items.append({"role": role, "content": content} | ({"type": "message"} if role == "assistant" else {}))
        return items + [_write_call(part) for part in parts if part.kind == "call"]

    def _write_result(self, result: Part) -> Json:
        call_type = result.call_type if result.call_type in CALLS else "function_call"
        item: Json = {"type": f"{call_type}_output", "call_id": result.call_id}
        if result.caller:
            item["caller"] = {"type": "program", "caller_id": result.caller}
        match call_type:
            case "shell_call":
                outcome = {"type": "exit", "exit_code": int(result.is_error)}
                stdout, stderr = ("", result.text) if result.is_error else (result.text, "")
                return item | {"output": [{"stdout": stdout, "stderr": stderr, "outcome": outcome}]}
            case "local_shell_call":
                return item | {"id": result.call_id, "output": openai.result_text(result)}
            case "apply_patch_call":
                return item | {"status": "failed" if result.is_error else "completed", "output": result.text}
            case "computer_call":
                screenshot = _image_source(result.media[0]) if result.media else {"image_url": _BLANK_SCREENSHOT}
                return item | {"output": {"type": "computer_screenshot"} | screenshot}
        return item | {"output": self._output(openai.result_text(result), result.media)}

    def media_block(self, attachment: Media) -> Json | None:
        if media.is_portable_image(attachment):
            return {"type": "input_image", "detail": attachment.detail} | _image_source(attachment)
        return {"type": "input_file"} | openai.write_file(attachment) if attachment.kind in ("pdf", "file") else None

    def mend(self, payload: Json) -> Json | None:
        kind = item_type(payload)
        if kind == "reasoning" and payload.get("summary") is None:
            return {**payload, "summary": []}
        if kind in ("function_call_output", "custom_tool_call_output") and payload.get("output") in (None, []):
            return {**payload, "output": ""}
        # A message that the provider issued stays even if it is blank: the reasoning before it needs it.
        if kind != "message" or (payload.get("id") and payload.get("role") == "assistant" and payload.get("content")):
            return payload
        mended = without_blank_text(payload, TEXT_TYPES)
        return None if says_nothing(mended.get("content")) else mended

    def output_cap(self, envelope: Json) -> int | None:
        return as_count(envelope.get("max_output_tokens")) or None

    def _cap_fields(self, body: Json, tokens: int) -> Json:
        return {"max_output_tokens": max(tokens, _MIN_CAP_TOKENS)}

    def is_server_managed(self, body: Json) -> bool:
        return (
            bool(body.get("previous_response_id") or body.get("conversation"))
            or any(edit.get("type") == "compaction" for edit in as_objects(body.get("context_management")))
            or any(
                item_type(item) in ("item_reference", "compaction_trigger") for item in as_objects(body.get("input"))
            )
        )

    def _allows_plain_answer(self, envelope: Json) -> bool:
        # A `configuration_update` item sets the format from there on.
        texts = [holder["text"] for holder in (envelope, *as_objects(envelope.get("input"))) if holder.get("text")]
        return not (
            openai.forces_tool(envelope.get("tool_choice"))
            or any(openai.forces_format(as_object(text).get("format")) for text in texts[-1:])
            or any(_is_server_tool(tool.payload) for tool in self.tools(envelope))
        )

    def is_reply(self, body: object) -> bool:
        fields = as_object(body)
        return isinstance(fields.get("output"), list) and fields.get("object") in (None, "response")

    def reply(self, body: Json) -> Reply:
        if not self.is_reply(body):
            raise not_a_reply(body, "a Responses result")
        items = [_as_history(item) for item in as_objects(body["output"])]
        status = as_text(body.get("status"))
        reason = as_text(as_object(body.get("incomplete_details")).get("reason")) or status
        answer = [_message_text(item) for item in items if item.get("phase") != "commentary"]
        return Reply(
            payloads=_replayable(items),
            text="\n".join(filter(None, answer)),
            stop=_stop(status, reason, items),
            stop_reason=reason,
            usage=openai.read_usage(as_object(body.get("usage")), "input_tokens", "output_tokens"),
            model=as_text(body.get("model")),
        )

    def stream_reader(self) -> StreamReader:
        return ResponsesStream()

    def output_formats(self, body: Json) -> list[object]:
        return [as_object(body.get("text")).get("format")]

    def reply_slots(self, body: Json) -> Iterator[Slot]:
        for item in as_objects(body.get("output")):
            if item.get("type") == "message":
                yield from block_slots(item.get("content"))

    def event_slots(self, event: Json) -> Iterator[Slot]:
        if event.get("type") == "response.output_text.delta":
            yield event, "delta"
        elif event.get("type") == "response.output_text.done":
            yield event, "text"
        elif event.get("type") in self.repeating_events:
            yield from block_slots([event.get("part")])
            yield from self.reply_slots({"output": [event.get("item")]})
            yield from self.reply_slots(as_object(event.get("response")))

    def own_body(self, request: Json, text: str, usage: Usage, now: int) -> Json:
        part = {"type": "output_text", "text": text, "annotations": [], "logprobs": []}
        # The API takes an item back only if its id starts with `msg` and has at most 64 characters.
        item = {"id": f"msg_{token_hex(25)}", "type": "message", "role": "assistant", "status": "completed"}
        defaults = {"model": "", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        return {
            "id": f"resp_{token_hex(25)}",
            "object": "response",
            "created_at": now,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            **defaults,
            **without_nulls({key: request.get(key) for key in defaults}),
            "output": [item | {"content": [part]}],
            "usage": openai.write_usage(usage, "input_tokens", "output_tokens"),
        }

    def own_frames(self, body: Json, request: Json) -> Iterator[bytes]:
        return map(named_frame, response_events(body))


def _read_tool(tool: Json) -> Tool:
    return openai.read_function(tool, tool) if tool.get("type") == "function" else Tool.of(tool, tool, None)


def _write_tool(tool: Tool) -> Json:
    if tool.schema is None:
        return tool.payload
    # Strict mode is the default here, and it refuses many ordinary schemas.
    return {"type": "function"} | tool.heading() | {"parameters": tool.schema, "strict": False}


def _write_call(part: Part) -> Json:
    call = {"call_id": part.call_id, "name": part.tool}
    if part.call_type == openai.CUSTOM_CALL:
        return {"type": openai.CUSTOM_CALL} | call | {"input": part.text}
    return {"type": "function_call"} | call | {"arguments": part.text or "{}"}


def _image_source(image: Media) -> Json:
    return {"file_id": image.source} if image.origin == "file_id" else {"image_url": media.to_url(image)}


def _is_server_tool(tool: Json) -> bool:
    if tool.get("type") == "shell":
        return as_object(tool.get("environment")).get("type") not in (None, "local")
    return tool.get("type") not in _CLIENT_TOOLS and tool.get("execution") != "client"


def _as_history(item: Json) -> Json:
    """Drop the fields that only a reply may have, and those that an SDK adds."""
    item = without_nulls(without(item, ("parsed_arguments", "created_by")))
    if item_type(item) == "message" and isinstance(item.get("content"), list):
        item["content"] = [without_nulls(without(block, ("parsed",))) for block in as_objects(item["content"])]
    return item


def _message_text(item: Json) -> str:
    if item_type(item) != "message":
        return ""
    content = item.get("content")
    return as_text(content) or "".join(as_text(block.get("text")) for block in as_objects(content))


def _refuses(item: Json) -> bool:
    return any(block.get("type") == "refusal" for block in as_objects(item.get("content")))


def _replayable(items: list[Json]) -> tuple[Json, ...]:
    """Cut off what says nothing at the end. The provider refuses reasoning that nothing follows."""
    end = len(items)
    while end and item_type(last := items[end - 1]) in ("reasoning", "message"):
        if _message_text(last).strip() or _refuses(last):
            break
        end -= 1
    return tuple(items[:end])


def _stop(status: str, reason: str, items: list[Json]) -> Stop:
    if reason == "content_filter" or any(map(_refuses, items)):
        return "refused"
    if status != "completed":
        return "cut_short" if status == "incomplete" else "other"
    # A hosted tool's output is in the same reply, and leaves nothing for the client to do.
    answered = [item.get("call_id") for item in items if item_type(item).endswith("_output")]
    waits = any(_asks_client(item) and item.get("call_id") not in answered for item in items)
    return "tool_call" if waits else "complete"


def _asks_client(item: Json) -> bool:
    kind = item_type(item)
    return kind in CALLS or kind == "mcp_approval_request" or item.get("execution") == "client"
