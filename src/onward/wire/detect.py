"""Tells which format a request, a reply or a URL path belongs to."""

import re
from collections.abc import Iterator

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.wire.anthropic import AnthropicWire
from onward.wire.base import Api, Wire, not_a_reply
from onward.wire.chat import ChatWire
from onward.wire.responses import ResponsesWire
from onward.wire.values import as_object, as_objects, as_text, json_type

_ANTHROPIC, _CHAT, _RESPONSES = AnthropicWire(), ChatWire(), ResponsesWire()
WIRES: dict[Api, Wire] = {wire.api: wire for wire in (_ANTHROPIC, _CHAT, _RESPONSES)}

_RECENT_MESSAGES = 6
_RESPONSES_OPTIONS = ("input", "instructions", "previous_response_id", "conversation", "max_output_tokens")
# `thinking`, `top_k` and `cache_control` are no sign: many Chat servers take them too.
_ANTHROPIC_OPTIONS = ("system", "stop_sequences", "anthropic_version", "output_config", "mcp_servers")
_CHAT_OPTIONS = ("max_completion_tokens", "stream_options", "response_format", "reasoning_effort", "functions", "stop")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "server_tool_use", "redacted_thinking", "compaction", "search_result")
_CHAT_BLOCKS = ("image_url", "input_audio", "file", "refusal")
_CHAT_FIELDS = ("tool_calls", "function_call", "reasoning_content", "reasoning_details")
# The messages of a thread or of a stored completion. An agent may be named `threads`, but no id is a version.
_SUB_RESOURCE = re.compile(r"/(threads|completions|conversations|sessions)/(?!v\d+/)[^/]+/[^/]+$")


def detect_request(body: Json, known: Wire | None = None) -> Wire:
    """With `known`, look only at the envelope and the last messages, and keep it unless they clearly differ."""
    if not isinstance(body, dict):
        raise InputError(f"The request is {json_type(body)}. Pass the request body as a JSON object.")
    history = body.get("messages")
    if history is None:
        if any(key in body for key in _RESPONSES_OPTIONS) or isinstance(body.get("prompt"), dict):
            return _RESPONSES
        if known:
            return known
        raise InputError("The request has neither `messages` nor `input`. Pass the body of a conversation request.")
    history = history if isinstance(history, list) else []
    recent = as_objects(history[-_RECENT_MESSAGES:] if known else history)
    # What the messages are made of decides before options, which lenient servers accept from either format.
    signs = {wire for message in recent for wire in _message_signs(message)} or set(_envelope_signs(body, history))
    if len(signs) == 1:
        return signs.pop()
    if known and known.history_key == "messages":
        return known
    return _ANTHROPIC if as_text(body.get("model")).startswith("claude") else _CHAT


def detect_reply(body: Json) -> Wire:
    for wire in WIRES.values():
        if wire.is_reply(body):
            return wire
    raise not_a_reply(body, "an Anthropic, Chat Completions or Responses reply")


def wire_for_path(path: str) -> Wire | None:
    path = path.partition("?")[0].rstrip("/")
    if _SUB_RESOURCE.search(path):
        return None
    return next((wire for wire in WIRES.values() if path.endswith(wire.path)), None)


def _message_signs(message: Json) -> Iterator[Wire]:
    if message.get("role") in ("tool", "function", "developer") or any(message.get(key) for key in _CHAT_FIELDS):
        yield _CHAT
    for block in as_objects(message.get("content")):
        if block.get("type") in _ANTHROPIC_BLOCKS or "source" in block or isinstance(block.get("thinking"), str):
            yield _ANTHROPIC
        elif block.get("type") in _CHAT_BLOCKS:
            yield _CHAT


def _envelope_signs(body: Json, history: list[object]) -> Iterator[Wire]:
    tools, choice = as_objects(body.get("tools")), body.get("tool_choice")
    if (
        any(body.get(key) is not None for key in _ANTHROPIC_OPTIONS)
        or any("input_schema" in tool or ("name" in tool and tool.get("type") != "function") for tool in tools)
        or as_object(choice).get("type") in ("auto", "any", "tool", "none")
    ):
        yield _ANTHROPIC
    if (
        any(body.get(key) is not None for key in _CHAT_OPTIONS)
        or any("function" in tool for tool in tools)
        or isinstance(choice, str)
        or (history and as_object(history[0]).get("role") in _CHAT.instruction_roles)
    ):
        yield _CHAT


def wire_named(api: str) -> Wire:
    """Return the format that a stored message names."""
    return next(wire for wire in WIRES.values() if wire.api == api)
