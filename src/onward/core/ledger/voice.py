"""Telling the user's own words from what clients put in their messages."""

import re
from collections.abc import Sequence

from onward.clients import CLIENTS
from onward.core.message import Media, Message, Part, text_part

TOOL_CONTENT_START, TOOL_CONTENT_END = "<tool_content>", "</tool_content>"
"""The frame that Onward's integrations put around what a tool sends in the user's role."""

_OUTPUTS = "|".join(tag for client in CLIENTS for tag in client.output_tags)
_WRAPPERS = "|".join(["onward-[a-z-]+", _OUTPUTS, *(tag for client in CLIENTS for tag in client.wrapper_tags)])
_BLOCKS = "|".join(block for client in CLIENTS for block in client.blocks)
# Only at the start of a line, so that a user who mentions one of these tags is still heard.
# A tool's output may hold its wrapper's closing tag, so only the last such tag ends it.
_WRAPPED = re.compile(
    rf"^[ \t]*(?:<(?:{_OUTPUTS})(?:\s[^<>]{{0,500}})?>.*</(?:{_OUTPUTS})>"
    rf"|<({_WRAPPERS})(?:\s[^<>]{{0,500}})?>.*?(?:</\1>|(?P<unclosed>\Z))|{_BLOCKS})",
    re.MULTILINE | re.DOTALL,
)
_RELAYS = "|".join(["tool_content", *(tag for client in CLIENTS for tag in client.relay_tags)])
_PREFACES = "|".join(preface for client in CLIENTS for preface in client.relay_prefaces)
_RELAY_START = re.compile(rf"^(?:{_PREFACES})?<(?:{_RELAYS})(?:\s[^<>]{{0,2000}})?>", re.MULTILINE)
_LAST_RELAY_END = re.compile(rf".*</(?:{_RELAYS})>", re.DOTALL)
_WHOLE_NOTE = re.compile("|".join(note for client in CLIENTS for note in client.whole_notes), re.DOTALL)
_SUMMARY_OPENINGS = tuple(client.summary_opening for client in CLIENTS if client.summary_opening)
STAMP = re.compile("|".join(f"^{stamp}" for client in CLIENTS for stamp in client.stamps), re.MULTILINE)
_SENTENCE = re.compile(r"[^\n]+?(?:[.!?…؟।][\"'”’)\]]*(?=\s|$)|[。！？]+[”」』]?|$)", re.MULTILINE)


def user_voice(message: Message) -> str:
    """Return what the user wrote in this message, or nothing."""
    if message.role != "user":
        return ""
    own, _ = split_relayed(message.parts)
    return "\n".join(filter(None, (voice_of(part.text) for part in own if part.kind == "text")))


def user_media(message: Message) -> list[Media]:
    """Return what the user attached to this message."""
    if message.role != "user" or not message.has("media"):
        return []
    own, _ = split_relayed(message.parts)
    return [item for part in own if part.kind == "media" for item in part.media]


def voice_of(text: str) -> str:
    if _is_machine_written(text):
        return ""
    if _RELAY_START.search(text):
        own, _ = split_relayed([text_part(text)])
        text = "\n".join(part.text for part in own)
    return without_context(text)


def without_context(text: str) -> str:
    """Return a text without the context that clients add to a message and later remove."""
    return _WRAPPED.sub(lambda match: "" if match["unclosed"] is None else match[0], text).strip()


def split_relayed(parts: Sequence[Part]) -> tuple[Sequence[Part], Sequence[Part]]:
    """Return the parts outside and inside a framework's frames. One may span parts, and the last end counts."""
    starts = (
        (i, found) for i, part in enumerate(parts) if part.kind == "text" and (found := _RELAY_START.search(part.text))
    )
    if (start := next(starts, None)) is None:
        return parts, ()
    first, opening = start
    for last in range(len(parts) - 1, first - 1, -1):
        since = opening.end() if last == first else 0
        if parts[last].kind == "text" and (closing := _LAST_RELAY_END.match(parts[last].text, since)):
            inside = list(parts[first : last + 1])
            inside[-1] = text_part(inside[-1].text[: closing.end()])
            inside[0] = text_part(inside[0].text[opening.start() :])
            before, after = parts[first].text[: opening.start()], parts[last].text[closing.end() :]
            return [*parts[:first], text_part(before), text_part(after), *parts[last + 1 :]], inside
    return parts, ()


def is_own_summary(text: str) -> bool:
    """Whether a block of text begins as the summary does that a known client writes of its own history."""
    return text.lstrip().startswith(_SUMMARY_OPENINGS)


def is_transient(text: str) -> bool:
    """Whether a known client sends this text once, and never again."""
    ends = (client.transient for client in CLIENTS if client.transient)
    return any(text.startswith(start) and text.endswith(end) for start, end in ends)


def _is_machine_written(text: str) -> bool:
    return is_own_summary(text) or _WHOLE_NOTE.fullmatch(text) is not None


def may_have_escaped(text: str) -> bool:
    """Whether the voice in this text could be a quoted file's, which closed the wrapper that a client put it in."""
    closed, end = set(), 0
    for match in _WRAPPED.finditer(text):
        if text[end : match.start()].strip():
            break
        closed.add(match[1])
        end = match.end()
    return not closed.isdisjoint(re.findall(r"</([\w-]+)>", text[end:]))


def wrapped_text(message: Message) -> str:
    """Return what the client, not the user, put in this message."""
    own, relayed = split_relayed(message.all("text"))
    found = [part.text for part in relayed if part.text]
    for part in own:
        if _is_machine_written(part.text):
            found.append(part.text)
        else:
            found += wrapped_blocks(part.text)
    return "\n".join(found)


def wrapped_blocks(text: str) -> list[str]:
    return [match[0].strip() for match in _WRAPPED.finditer(text) if match["unclosed"] is None]


def sentences(text: str) -> list[str]:
    return [sentence for match in _SENTENCE.finditer(text) if (sentence := match.group().strip())]
