"""OpenAI's Chat Completions format, with the additions of the servers that imitate it."""

import re
from collections.abc import Iterator, Sequence
from secrets import token_hex
from typing import ClassVar

from onward.core.jsontext import Json
from onward.core.message import Location, Media, Message, Part, Role, text_part
from onward.core.usage import Usage
from onward.wire import media, openai
from onward.wire.base import Reply, Slot, Stop, StreamReader, Tool, block_slots, not_a_reply
from onward.wire.chat_stream import ChatStream, completion_frames
from onward.wire.parts import (
    blocks_of,
    content_parts,
    media_part,
    opaque_part,
    read_text,
    result_part,
    role_of,
    says_nothing,
    thinking_part,
    without_blank_text,
)
from onward.wire.values import (
    arguments_text,
    as_count,
    as_object,
    as_objects,
    as_text,
    without,
    without_empty,
    without_nulls,
)

_ROLES: dict[str, Role] = openai.ROLES | {"tool": "user", "function": "user"}
_STOPS: dict[str, Stop] = {
    "stop": "complete",
    "length": "cut_short",
    "model_length": "cut_short",
    "content_filter": "refused",
    "tool_calls": "tool_call",
    "function_call": "tool_call",
}
_OWN_OPTIONS = ("max_completion_tokens", "stream_options", "response_format", "reasoning_effort", "functions", "stop")
_OWN_BLOCKS = ("image_url", "input_audio", "file", "refusal")
_OWN_FIELDS = ("tool_calls", "function_call", "reasoning_content", "reasoning_details")
_CAP_KEYS = ("max_completion_tokens", "max_tokens")
# gpt-oss runs on other servers, some of which know only `max_tokens`.
_OPENAI_MODEL = re.compile(r"(ft:)?(gpt-(?!oss)|chatgpt-|codex-|o\d+(-|:|$))")
# Options that constrain the output or add a server tool, on OpenAI, llama.cpp and vLLM.
_NOT_PLAIN = ("audio", "web_search_options", "grammar", "json_schema", "structured_outputs", "guided_json")
_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mp3": "mp3", "audio/mpeg": "mp3"}
# Local servers without a reasoning parser leave the reasoning at the head of the answer.
_INLINE_REASONING = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
_RESULT_MEDIA_FOLLOWS = "[The attachments of this result are in the next user message.]"


class ChatWire(openai.OpenAIWire):
    api = "openai-completions"
    title = "OpenAI Chat"
    path = "/chat/completions"
    history_key = "messages"
    results_follow_calls = True
    text_type = "text"
    usage_follows_last_event = True
    chat_options: ClassVar = {"stream_options": {"include_usage": True}}

    def shows_in_message(self, message: Json) -> bool:
        if message.get("role") in ("tool", "function", "developer") or any(map(message.get, _OWN_FIELDS)):
            return True
        return any(block.get("type") in _OWN_BLOCKS for block in as_objects(message.get("content")))

    def shows_in_envelope(self, body: Json) -> bool:
        history = body.get("messages")
        first = as_object(history[0]) if isinstance(history, list) and history else {}
        return (
            any(body.get(key) is not None for key in _OWN_OPTIONS)
            or any("function" in tool for tool in as_objects(body.get("tools")))
            or isinstance(body.get("tool_choice"), str)
            or first.get("role") in self.instruction_roles
        )

    def effort_options(self, effort: str) -> Json:
        return {"reasoning_effort": effort}

    def tools(self, envelope: Json) -> list[Tool]:
        legacy = [openai.read_function(function, function) for function in as_objects(envelope.get("functions"))]
        return [*map(_read_tool, as_objects(envelope.get("tools"))), *legacy]

    def envelope(self, instructions: Sequence[str], tools: Sequence[Tool]) -> Json:
        messages = self.write("system", [text_part("\n\n".join(instructions))])
        return without_empty({"tools": [_write_tool(tool) for tool in tools]}) | {"messages": messages}

    def read(self, payload: Json) -> Message:
        role = role_of(payload, _ROLES)
        parts = content_parts(payload, _read_block)
        match payload["role"]:
            case "assistant":
                parts = [*_read_reasoning(payload), *parts, *_read_actions(payload)]
            case "tool":
                parts = [result_part(parts, as_text(payload.get("tool_call_id")), ("content",))]
            case "function":
                return Message.of(role, [opaque_part(payload)], payload, attached=True)
        return Message.of(role, parts, payload)

    def write(self, role: Role, parts: Sequence[Part]) -> list[Json]:
        if role == "user":
            return self._write_user(parts)
        # Many servers take only a string from the other roles.
        text = "\n".join(block["text"] for block in self._blocks(parts, with_media=False))
        if calls := [_write_call(part) for part in parts if part.kind == "call"]:
            return [{"role": role, "content": text or None, "tool_calls": calls}]
        return [{"role": role, "content": text}] if text else []

    def _write_user(self, parts: Sequence[Part]) -> list[Json]:
        results = [part for part in parts if part.kind == "result"]
        messages = [_write_result(result) for result in results]
        # A tool message holds only text.
        moved = Part(kind="media", media=tuple(item for result in results for item in result.media))
        if blocks := self._blocks([moved, *parts], with_media=True):
            messages.append({"role": "user", "content": self._content(blocks)})
        return messages

    def media_block(self, attachment: Media) -> Json | None:
        if media.is_portable_image(attachment) and attachment.origin != "file_id":
            detail = {"detail": attachment.detail} if attachment.detail in ("low", "high") else {}
            return {"type": "image_url", "image_url": {"url": media.to_url(attachment)} | detail}
        if attachment.origin == "data" and attachment.mime in _AUDIO_FORMATS:
            audio = {"data": attachment.source, "format": _AUDIO_FORMATS[attachment.mime]}
            return {"type": "input_audio", "input_audio": audio}
        if (attachment.kind, attachment.origin) in (("pdf", "data"), ("pdf", "file_id"), ("file", "file_id")):
            return {"type": "file", "file": openai.write_file(attachment)}
        return None

    def mend(self, payload: Json) -> Json | None:
        mended = without_blank_text(payload)
        if mended.get("tool_calls") == []:
            mended = without(mended, ("tool_calls",))
        content = mended.get("content")
        if not says_nothing(content):
            return mended
        if mended.get("role") == "tool":
            return mended if isinstance(content, str) else {**mended, "content": ""}
        if mended.get("role") == "function" or any(mended.get(key) for key in ("tool_calls", "function_call", "audio")):
            return {**mended, "content": None} if content == [] else mended
        if mended.get("refusal"):
            return without(mended, ("refusal",)) | {"content": mended["refusal"]}
        return None

    def output_cap(self, envelope: Json) -> int | None:
        return next(filter(None, (as_count(envelope.get(key)) for key in _CAP_KEYS)), None)

    def _cap_fields(self, body: Json, tokens: int) -> Json:
        default = "max_completion_tokens" if _OPENAI_MODEL.match(as_text(body.get("model"))) else "max_tokens"
        return dict.fromkeys([key for key in _CAP_KEYS if body.get(key) is not None] or [default], tokens)

    def is_server_managed(self, body: Json) -> bool:
        return False

    def _allows_plain_answer(self, envelope: Json) -> bool:
        return not (
            openai.forces_tool(envelope.get("tool_choice"))
            or openai.forces_tool(envelope.get("function_call"))
            or openai.forces_format(envelope.get("response_format"))
            or any(envelope.get(key) not in (None, "") for key in _NOT_PLAIN)
            or any(tool.get("type") not in (None, "function", "custom") for tool in as_objects(envelope.get("tools")))
        )

    def is_reply(self, body: object) -> bool:
        return isinstance(_first_choice(body).get("message"), dict)

    def reply(self, body: Json) -> Reply:
        if not self.is_reply(body):
            raise not_a_reply(body, "a chat completion")
        choice = _first_choice(body)
        message, reason = choice["message"], as_text(choice.get("finish_reason"))
        stop = "refused" if message.get("refusal") else _STOPS.get(reason, "other")
        if stop == "complete" and (message.get("tool_calls") or message.get("function_call")):
            stop = "tool_call"
        payload = self.mend(_as_history(message))
        answer = "".join(part.text for part in content_parts(message, _read_block) if part.kind == "text")
        return Reply(
            payloads=(payload,) if payload else (),
            text=_INLINE_REASONING.sub("", answer),
            stop=stop,
            stop_reason=reason,
            usage=_usage(body),
            model=as_text(body.get("model")),
        )

    def stream_reader(self) -> StreamReader:
        return ChatStream()

    def output_formats(self, body: Json) -> list[object]:
        return [body.get("response_format")]

    def reply_slots(self, body: Json) -> Iterator[Slot]:
        return _choice_slots(body, "message")

    def event_slots(self, event: Json) -> Iterator[Slot]:
        return _choice_slots(event, "delta")

    def own_body(self, request: Json, text: str, usage: Usage, now: int) -> Json:
        message = {"role": "assistant", "content": text, "refusal": None}
        return {
            "id": f"chatcmpl-{token_hex(15)}",
            "object": "chat.completion",
            "created": now,
            "model": as_text(request.get("model")),
            "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}],
            "usage": openai.write_usage(usage, "prompt_tokens", "completion_tokens"),
        }

    def own_frames(self, body: Json, request: Json) -> Iterator[bytes]:
        return completion_frames(body, request)


def _choice_slots(body: Json, key: str) -> Iterator[Slot]:
    for choice in as_objects(body.get("choices")):
        if not choice.get("index"):
            message = as_object(choice.get(key))
            yield message, "content"
            yield from block_slots(message.get("content"))


def _read_tool(tool: Json) -> Tool:
    if isinstance(tool.get("function"), dict):
        return openai.read_function(tool, tool["function"])
    return Tool.of(tool, as_object(tool.get("custom")), None)


def _read_block(block: Json, location: Location) -> Part:
    match block.get("type"):
        case "text":
            return read_text(block)
        case "refusal":
            return read_text(block, "refusal")
        case "image_url":
            image = as_object(block.get("image_url")) or {"url": block.get("image_url")}
            url, detail = as_text(image.get("url")), openai.read_detail(image)
            return media_part(media.from_url(url, "image", detail=detail), location)
        case "file":
            return media_part(openai.read_file(as_object(block.get("file"))), location)
        case "input_audio":
            return media_part(openai.read_audio(block), location)
        case "thinking":
            # Mistral nests text blocks here.
            thinking = block.get("thinking")
            text = as_text(thinking) or "".join(as_text(piece.get("text")) for piece in as_objects(thinking))
            return thinking_part(text, as_text(block.get("signature")))
    return opaque_part(block)


def _read_reasoning(payload: Json) -> list[Part]:
    """Servers repeat one reasoning under several names, so it makes one part."""
    text = as_text(payload.get("reasoning_content")) or as_text(payload.get("reasoning"))
    sealed = ""
    if details := as_objects(payload.get("reasoning_details")):
        text = text or "".join(as_text(detail.get("text") or detail.get("summary")) for detail in details)
        sealed = "".join(as_text(detail.get("data") or detail.get("signature")) for detail in details)
    return [thinking_part(text, sealed)] if text or sealed else []


def _read_actions(payload: Json) -> list[Part]:
    """Read what an assistant message holds beside its content."""
    parts = [read_text(payload, "refusal")] if payload.get("refusal") else []
    if payload.get("audio"):
        parts.append(opaque_part({"audio": as_object(payload["audio"]).get("id")}))
    if payload.get("function_call"):
        parts.append(opaque_part({"function_call": payload["function_call"]}))
    calls = blocks_of(payload.get("tool_calls"), "tool_calls")
    return parts + [_read_call(call, index) for index, call in enumerate(calls)]


def _read_call(call: Json, index: int) -> Part:
    is_custom = call.get("type") == "custom"
    holder, key = ("custom", "input") if is_custom else ("function", "arguments")
    fields = as_object(call.get(holder))
    return Part(
        kind="call",
        text=arguments_text(fields.get(key)),
        call_id=as_text(call.get("id")),
        tool=as_text(fields.get("name")),
        location=("tool_calls", index, holder, key) if fields else None,
        call_type=openai.CUSTOM_CALL if is_custom else "",
    )


def _write_tool(tool: Tool) -> Json:
    if tool.schema is None:
        return tool.payload
    return {"type": "function", "function": tool.heading() | {"parameters": tool.schema}}


def _write_call(part: Part) -> Json:
    if part.call_type == openai.CUSTOM_CALL:
        return {"id": part.call_id, "type": "custom", "custom": {"name": part.tool, "input": part.text}}
    return {"id": part.call_id, "type": "function", "function": {"name": part.tool, "arguments": part.text or "{}"}}


def _write_result(result: Part) -> Json:
    text = openai.result_text(result) or (_RESULT_MEDIA_FOLLOWS if result.media else "")
    return {"role": "tool", "tool_call_id": result.call_id, "content": text}


def _first_choice(body: object) -> Json:
    return next(iter(as_objects(as_object(body).get("choices"))), {})


def _as_history(message: Json) -> Json:
    """Drop the fields that only a reply may have, and those that an SDK adds."""
    payload = {"role": "assistant", "content": None} | without_nulls(without(message, ("annotations", "parsed")))
    if "audio" in payload:
        payload["audio"] = {"id": as_object(payload["audio"]).get("id")}
    if "tool_calls" in payload:
        payload["tool_calls"] = [_call_as_history(call) for call in as_objects(payload["tool_calls"])]
    return payload


def _call_as_history(call: Json) -> Json:
    call = without_nulls(without(call, ("index",)))
    if isinstance(call.get("function"), dict):
        call["function"] = {"arguments": ""} | without_nulls(without(call["function"], ("parsed_arguments",)))
    return call


def _usage(body: Json) -> Usage | None:
    if usage := openai.read_usage(as_object(body.get("usage")), "prompt_tokens", "completion_tokens"):
        return usage
    timings = as_object(body.get("timings"))
    cached, fresh, written = (as_count(timings.get(key)) for key in ("cache_n", "prompt_n", "predicted_n"))
    return (
        Usage(input_tokens=cached + fresh, output_tokens=written, cache_read_tokens=cached) if cached + fresh else None
    )
