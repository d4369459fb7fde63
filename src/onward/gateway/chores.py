"""One-off calls that coding agents make for themselves, such as for a title or for their own summary.

They can arrive before the conversation does, or with its instructions, and would be taken for it.
"""

import re
from collections.abc import Mapping

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.wire.base import Wire
from onward.wire.values import as_object, as_objects

_PI_SUMMARISER = "You are a context summarization assistant."
_CODEX_TITLE = re.compile(r'"thread_source":\s*"thread_title"')


def is_chore(headers: Mapping[str, str], wire: Wire, body: Json) -> bool:
    history = as_objects(body.get(wire.history_key))
    if any(each.get("role") == "assistant" for each in history):
        return False  # Whatever it is called, it may hold what a reset has hidden.
    if not body.get("tools") and _asks_for_own_summary(wire, body):
        return True
    if "x-claude-code-session-id" in headers and not body.get("tools"):
        return bool(as_object(body.get("output_config")).get("format")) and len(history) == 1
    return bool(_CODEX_TITLE.search(headers.get("x-codex-turn-metadata", "")))


def _asks_for_own_summary(wire: Wire, body: Json) -> bool:
    try:
        return any(text.startswith(_PI_SUMMARISER) for text in wire.instructions(wire.split(body)[0]))
    except InputError:
        return False  # Whether the request is usable is for the engine to say.
