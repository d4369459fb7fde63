"""Anthropic's Messages format."""

from collections.abc import Iterator, Sequence
from secrets import token_hex
from typing import ClassVar

from msgspec.structs import replace

from onward.core.jsontext import Json
from onward.core.message import Location, Media, Message, Part, Role, text_part
from onward.core.usage import Usage
from onward.wire import media
from onward.wire.anthropic_stream import AnthropicStream, message_events
from onward.wire.base import Reply, Slot, Stop, StreamReader, Tool, Wire, block_slots, not_a_reply
from onward.wire.parts import (
    content_parts,
    flatten,
    media_part,
    opaque_part,
    read_text,
    result_part,
    role_of,
    says_nothing,
    thinking_part,
    without_blank_text,
)
from onward.wire.sse import named_frame
from onward.wire.values import (
    arguments_object,
    arguments_text,
    as_count,
    as_object,
    as_objects,
    as_text,
    without_empty,
    without_nulls,
)

_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_STOPS: dict[str, Stop] = {
    "end_turn": "complete",
    "stop_sequence": "complete",
    "max_tokens": "cut_short",
    "model_context_window_exceeded": "cut_short",
    "server_timeout": "cut_short",
    "refusal": "refused",
    "tool_use": "tool_call",
}
# Any other type of tool is taken to run on the server.
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "browser_", "memory_", "wait_")
_ERROR_TYPES = (
    "authentication_error",
    "permission_error",
    "not_found_error",
    "request_too_large",
    "rate_limit_error",
    "billing_error",
    "api_error",
    "timeout_error",
    "overloaded_error",
)
# `thinking`, `top_k` and `cache_control` are no sign of this format: many Chat servers take them too.
_OWN_OPTIONS = ("system", "stop_sequences", "anthropic_version", "output_config", "mcp_servers")
_OWN_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "compaction", "search_result")
# The API refuses a failed result with no content.
_UNEXPLAINED_ERROR = "Error"


class AnthropicWire(Wire):
    api = "anthropic-messages"
    title = "Anthropic"
    vendor = "anthropic"
    path = "/messages"
    history_key = "messages"
    results_follow_calls = True
    starts_with_user = True
    instruction_roles = ()
    text_type = "text"
    version_headers: ClassVar = {"anthropic-version": "2023-06-01"}
    caches_only_at_marks = True
    chat_options: ClassVar = {"cache_control": {"type": "ephemeral"}}
    needs_output_cap = True

    def api_root(self, base_url: str) -> str:
        return base_url.rstrip("/").removesuffix("/v1") + "/v1"

    def key_headers(self, key: str) -> dict[str, str]:
        return {"x-api-key": key}

    def shows_in_message(self, message: Json) -> bool:
        return any(
            block.get("type") in _OWN_BLOCKS or "source" in block or isinstance(block.get("thinking"), str)
            for block in as_objects(message.get("content"))
        )

    def shows_in_envelope(self, body: Json) -> bool:
        tools = as_objects(body.get("tools"))
        return (
            any(body.get(key) is not None for key in _OWN_OPTIONS)
            or any("input_schema" in tool or ("name" in tool and tool.get("type") != "function") for tool in tools)
            or as_object(body.get("tool_choice")).get("type") in ("auto", "any", "tool", "none")
        )

    def with_appendix(self, envelope: Json, text: str) -> Json:
        return envelope | {"system": self._appended(envelope.get("system"), text)}

    def instructions(self, envelope: Json) -> list[str]:
        return [part.text for part in content_parts(envelope, _read_block, "system") if part.text]

    def tools(self, envelope: Json) -> list[Tool]:
        return [Tool.of(tool, tool, tool.get("input_schema")) for tool in as_objects(envelope.get("tools"))]

    def envelope(self, instructions: Sequence[str], tools: Sequence[Tool]) -> Json:
        written = [_write_tool(tool) for tool in tools]
        return without_empty({"system": "\n\n".join(instructions), "tools": written}) | {"messages": []}

    def read(self, payload: Json) -> Message:
        role = role_of(payload, _ROLES)
        parts = content_parts(payload, _read_block)
        if role == "system" and payload.get("output_config"):
            parts.append(opaque_part({"output_config": payload["output_config"]}))
        attached = role == "assistant" and _is_attached(payload.get("content"))
        if role == "assistant" and (waiting := _open_server_call(payload.get("content"))):
            parts = [replace(part, caller=part.caller or waiting) if part.kind == "call" else part for part in parts]
        return Message.of(role, parts, payload, attached=attached)

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        blocks = [
            *(self._write_result(part) for part in parts if part.kind == "result"),
            *self._blocks(parts, with_media=role == "user"),
            *(_write_call(part) for part in parts if part.kind == "call"),
        ]
        return [{"role": role, "content": self._content(blocks)}] if blocks else []

    def _write_result(self, part: Part) -> Json:
        block = {"type": "tool_result", "tool_use_id": part.call_id, "content": self._output(part.text, part.media)}
        state: Json = {"is_error": True} if part.is_error else {"status": "running"} if part.is_running else {}
        return _mend_block(block | state | without_empty({"toolset_name": part.toolset}))

    def media_block(self, attachment: Media) -> Json | None:
        source = {
            "data": {"type": "base64", "media_type": attachment.mime, "data": attachment.source},
            "url": {"type": "url", "url": attachment.source},
            "file_id": {"type": "file", "file_id": attachment.source},
        }[attachment.origin]
        if media.is_portable_image(attachment):
            return {"type": "image", "source": source}
        return {"type": "document", "source": source} if attachment.kind == "pdf" else None

    def mend(self, payload: Json) -> Json | None:
        mended = without_blank_text(payload)
        content = mended.get("content")
        if says_nothing(content):
            return mended if payload.get("output_config") else None
        if not isinstance(content, list):
            return mended
        blocks = sorted(map(_mend_block, as_objects(content)), key=lambda block: block.get("type") != "tool_result")
        return mended if blocks == content else {**mended, "content": blocks}

    def output_cap(self, envelope: Json) -> int | None:
        return as_count(envelope.get("max_tokens")) or None

    def _cap_fields(self, body: Json, tokens: int) -> Json:
        return {"max_tokens": tokens}

    def is_server_managed(self, body: Json) -> bool:
        edits = as_objects(as_object(body.get("context_management")).get("edits"))
        compacts = any(as_text(edit.get("type")).startswith("compact") for edit in edits)
        return compacts or bool(body.get("thread") or body.get("compaction"))

    def resumes(self, body: Json) -> bool:
        return bool(as_object(body.get("resumption")).get("token") or body.get("fallback_credit_token"))

    def _allows_plain_answer(self, envelope: Json) -> bool:
        return not (
            as_object(envelope.get("tool_choice")).get("type") in ("any", "tool")
            or as_object(envelope.get("output_config")).get("format")
            or envelope.get("output_format")
            or envelope.get("mcp_servers")
            or any(_is_server_tool(tool) for tool in as_objects(envelope.get("tools")))
        )

    def reply(self, body: Json) -> Reply:
        if not self.is_reply(body):
            raise not_a_reply(body, "an Anthropic message")
        blocks = [without_nulls(block) for block in as_objects(body["content"])]
        # Blocks of white space stay, as they do in the copy that a client sends back.
        blocks = [block for block in blocks if block.get("type") != "text" or block.get("text")]
        payload = {"role": "assistant", "content": blocks}
        reason = as_text(body.get("stop_reason"))
        stop = _STOPS.get(reason, "other")
        if stop == "complete" and any(block.get("type") == "tool_use" for block in blocks):
            stop = "tool_call"
        return Reply(
            payloads=(payload,) if self.mend(payload) else (),
            text="".join(as_text(block.get("text")) for block in blocks if block.get("type") == "text"),
            stop=stop,
            stop_reason=reason,
            usage=_usage(as_object(body.get("usage"))),
            model=as_text(body.get("model")),
        )

    def is_reply(self, body: object) -> bool:
        fields = as_object(body)
        return isinstance(fields.get("content"), list) and (fields.get("type") == "message" or "stop_reason" in fields)

    def stream_reader(self) -> StreamReader:
        return AnthropicStream()

    def output_formats(self, body: Json) -> list[object]:
        return [as_object(body.get("output_config")).get("format"), body.get("output_format")]

    def reply_slots(self, body: Json) -> Iterator[Slot]:
        return block_slots(body.get("content"))

    def event_slots(self, event: Json) -> Iterator[Slot]:
        return block_slots([event.get("content_block"), event.get("delta")])

    def own_body(self, request: Json, text: str, usage: Usage, now: int) -> Json:
        read, written = usage.cache_read_tokens, usage.cache_write_tokens
        counts = {"input_tokens": usage.input_tokens - read - written, "output_tokens": usage.output_tokens}
        return {
            "id": f"msg_{token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": as_text(request.get("model")),
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": counts | {"cache_creation_input_tokens": written, "cache_read_input_tokens": read},
        }

    def own_frames(self, body: Json, request: Json) -> Iterator[bytes]:
        return map(named_frame, message_events(body))

    def error_body(self, message: str, code: str) -> Json:
        # The format has no field for a code, and clients know only its own types.
        kind = code if code in _ERROR_TYPES else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}


def _read_block(block: Json, location: Location) -> Part:
    match block.get("type"):
        case "text":
            return read_text(block)
        case "tool_use":
            return Part(
                kind="call",
                text=arguments_text(block.get("input")),
                call_id=as_text(block.get("id")),
                tool=as_text(block.get("name")),
                location=(*location, "input"),
                toolset=as_text(block.get("toolset_name")),
                caller=_caller(block),
            )
        case "tool_result":
            failed = bool(block.get("is_error")) or block.get("status") == "failed"
            output = content_parts(block, _read_block)
            part = result_part(output, as_text(block.get("tool_use_id")), (*location, "content"), is_error=failed)
            return replace(
                part, is_running=block.get("status") == "running", toolset=as_text(block.get("toolset_name"))
            )
        case "thinking":
            return thinking_part(as_text(block.get("thinking")), as_text(block.get("signature")), location)
        case "redacted_thinking":
            return thinking_part("", as_text(block.get("data")), location)
        case "image" | "document":
            return _read_attachment(block, location)
        case "compaction" if as_text(block.get("content")):
            return text_part(block["content"])
    return opaque_part(block)


def _read_attachment(block: Json, location: Location) -> Part:
    source = as_object(block.get("source"))
    kind: media.Kind = "image" if block["type"] == "image" else "pdf"
    match source.get("type"):
        case "base64":
            data, mime = as_text(source.get("data")), as_text(source.get("media_type"))
            return media_part(media.from_data(data, mime, kind=kind), location)
        case "url":
            return media_part(media.from_url(as_text(source.get("url")), kind), location)
        case "file":
            return media_part(media.from_file_id(as_text(source.get("file_id")), kind), location)
        # A document of text counts as text, but its words are not the user's.
        case "text":
            return Part(kind="opaque", text=as_text(source.get("data")))
        case "content":
            text, attachments = flatten(content_parts(source, _read_block))
            return Part(kind="opaque", text=text, media=attachments)
    return opaque_part(block)


def _is_attached(content: object) -> bool:
    """Whether the blocks hold a compaction, or the work of a server tool that an earlier message called."""
    if not isinstance(content, list):
        return False
    called = []
    for block in content:
        if block.get("type") == "compaction":
            return True
        if (source := block.get("tool_use_id") or _caller(block)) and source not in called:
            return True
        called.append(block.get("id"))
    return False


def _caller(block: Json) -> str:
    return as_text(as_object(block.get("caller")).get("tool_id"))


def _open_server_call(content: object) -> str:
    blocks = as_objects(content)
    calls = [block.get("id") for block in blocks if block.get("type") in ("server_tool_use", "mcp_tool_use")]
    return next((as_text(call) for call in calls if all(block.get("tool_use_id") != call for block in blocks)), "")


def _write_tool(tool: Tool) -> Json:
    if tool.schema is None:
        return tool.payload
    return tool.heading() | {"input_schema": {"type": "object"} | tool.schema}


def _write_call(part: Part) -> Json:
    call = {"type": "tool_use", "id": part.call_id, "name": part.tool, "input": arguments_object(part.text)}
    return call | without_empty({"toolset_name": part.toolset})


def _mend_block(block: Json) -> Json:
    if block.get("type") == "tool_use" and not isinstance(block.get("input"), dict):
        return {**block, "input": arguments_object(arguments_text(block.get("input")))}
    if block.get("type") != "tool_result":
        return block
    block = without_blank_text(block)
    if (block.get("is_error") or block.get("status") == "failed") and says_nothing(block.get("content")):
        return {**block, "content": _UNEXPLAINED_ERROR}
    return block


def _is_server_tool(tool: Json) -> bool:
    return not (as_text(tool.get("type")) or "custom").startswith(_CLIENT_TOOLS)


def _usage(total: Json) -> Usage | None:
    # The totals add up every model call of the turn. Only the last call shows the size of the context.
    calls = [
        call for call in as_objects(total.get("iterations")) if call.get("type") in ("message", "fallback_message")
    ]
    last = calls[-1] if calls else total
    read, written = as_count(last.get("cache_read_input_tokens")), as_count(last.get("cache_creation_input_tokens"))
    usage = Usage(
        input_tokens=as_count(last.get("input_tokens")) + read + written,
        output_tokens=as_count(total.get("output_tokens")),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    return usage if usage != Usage() else None
