"""When a presented message is a stored one, though the client has reworked it."""

import json
import re
from contextlib import suppress

from onward.core.frames import OMITTED
from onward.core.ledger.voice import STAMP, split_relayed, without_context, wrapped_blocks
from onward.core.message import Message, Part

_STUB_CHARACTERS = 200
_SHARED_CHARACTERS = 20
_INLINE_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)
_TEXT_RESULT = re.compile(r"<(?:tool_response|function_results)\b.*", re.DOTALL)


def words(message: Message) -> str:
    """Return what was said, without the layout, time stamps, context and reasoning that clients add and remove."""
    if message.role != "user":
        return " ".join(_INLINE_THINKING.sub("", message.text).split())
    # Whoever wrote it: a summary or a tool's content in the user's role tells one history from another too.
    own, relayed = split_relayed(message.all("text"))
    results = _TEXT_RESULT.findall("\n".join(block for part in own for block in wrapped_blocks(part.text)))
    said = "\n".join(filter(None, (without_context(part.text) for part in own)))
    return " ".join(" ".join([*results, *(part.text for part in relayed), STAMP.sub("", said)]).split())


def gist(message: Message) -> str:
    """Return what stays of a message whatever a client does to it: its words, and its calls less their ids."""
    calls = (f"{part.tool}{json.dumps(_arguments(part), sort_keys=True)}" for part in message.all("call"))
    return words(message) + "".join(calls)


def is_alike(presented: Message, stored: Message) -> bool:
    if presented.fingerprint == stored.fingerprint:
        return True
    if presented.role != stored.role or presented.role == "system":
        return False
    said, known = words(presented), words(stored)
    sources = [[item.source for part in each.all("media") for item in part.media] for each in (presented, stored)]
    if sources[1] and not sources[0]:
        # A client puts a short note in place of an image that a model cannot see.
        same_words = known in said and len(said) < len(known) + _STUB_CHARACTERS
    else:
        same_words = said == known and sources[0] == sources[1]
    same_blocks = presented.role == "user" or said or presented.has("call") or not stored.has("opaque")
    return bool(same_words and same_blocks and same_tools(presented.parts, stored.parts))


def same_tools(presented: tuple[Part, ...], stored: tuple[Part, ...]) -> bool:
    given, known = ([part for part in parts if part.kind in ("call", "result")] for parts in (presented, stored))
    return len(given) == len(known) and all(map(_same_tool, given, known))


def _same_tool(presented: Part, stored: Part) -> bool:
    if presented.kind != stored.kind:
        return False
    same_id = bare_id(presented.call_id) == bare_id(stored.call_id)
    if presented.kind == "call":
        is_excerpt = same_id and OMITTED in presented.text
        return presented.tool == stored.tool and (is_excerpt or _arguments(presented) == _arguments(stored))
    # Clients trim and clear old results, so a result is known by its call.
    is_stub = len(presented.text) < _STUB_CHARACTERS and presented.text.startswith(("[", "<"))
    shares_an_end = (
        presented.text[:_SHARED_CHARACTERS] in stored.text or presented.text[-_SHARED_CHARACTERS:] in stored.text
    )
    is_trimmed = len(presented.text) < len(stored.text) and shares_an_end
    return presented.text == stored.text or (same_id and (is_stub or is_trimmed))


def is_dispensable(message: Message) -> bool:
    """Whether a client may add or drop this without changing what was said."""
    if message.role == "assistant":
        return all(part.kind == "thinking" for part in message.parts)
    return message.role == "system" or not (words(message) or message.has("media"))


def bare_id(call_id: str) -> str:
    """Return a call's id without the punctuation that some clients drop."""
    return re.sub(r"[\W_]", "", call_id)


def _arguments(call: Part) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(call.text or "{}")
    return call.text
