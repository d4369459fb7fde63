"""Tells which format a request, a reply or a URL path belongs to."""

import re
from collections.abc import Mapping

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.wire.anthropic import AnthropicWire
from onward.wire.base import Api, Wire, not_a_reply
from onward.wire.chat import ChatWire
from onward.wire.responses import ResponsesWire
from onward.wire.values import as_objects, as_text, json_type

ANTHROPIC, CHAT, RESPONSES = AnthropicWire(), ChatWire(), ResponsesWire()
WIRES: dict[Api, Wire] = {wire.api: wire for wire in (ANTHROPIC, CHAT, RESPONSES)}

_RECENT_MESSAGES = 6
# The messages of a thread or of a stored completion. An agent may be named `threads`, but no id is a version.
_SUB_RESOURCE = re.compile(r"/(threads|completions|conversations|sessions)/(?!v\d+/)[^/]+/[^/]+$")


def detect_request(body: Json, known: Wire | None = None) -> Wire:
    """With `known`, look only at the envelope and the last messages, and keep it unless they clearly differ."""
    if not isinstance(body, dict):
        raise InputError(f"The request is {json_type(body)}. Pass the request body as a JSON object.")
    if (history := body.get("messages")) is None:
        others = (wire for wire in WIRES.values() if wire.history_key != "messages" and wire.shows_in_envelope(body))
        if found := next(others, known):
            return found
        raise InputError("The request has neither `messages` nor `input`. Pass the body of a conversation request.")
    history = history if isinstance(history, list) else []
    recent = as_objects(history[-_RECENT_MESSAGES:] if known else history)
    # What the messages are made of decides before options, which lenient servers accept from either format.
    signs = [wire for wire in WIRES.values() if any(map(wire.shows_in_message, recent))]
    if len(signs := signs or [wire for wire in WIRES.values() if wire.shows_in_envelope(body)]) == 1:
        return signs[0]
    if known and known.history_key == "messages":
        return known
    return ANTHROPIC if as_text(body.get("model")).startswith("claude") else CHAT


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


def wire_for_headers(headers: Mapping[str, str]) -> Wire:
    """Return the format of a request whose path does not tell."""
    return next((wire for wire in WIRES.values() if any(name in headers for name in wire.version_headers)), CHAT)


def wire_named(api: str) -> Wire:
    """Return the format that a stored message names."""
    return next(wire for wire in WIRES.values() if wire.api == api)
