"""Cutting messages and notes into passages."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from onward.core.jsontext import to_text
from onward.core.ledger.facts import arguments
from onward.core.ledger.voice import user_voice, wrapped_text
from onward.core.message import Message, Part
from onward.core.recall.terms import terms
from onward.core.script import Speech

PASSAGE_CHARACTERS = 500
ORDINAL_BITS = 14
"""A passage's key is its message's id, followed by this many bits for its place in the message."""

_BREAKS = [re.compile(rf".*{end}", re.DOTALL) for end in (r"\n", r"(?:[.!?]\s|[。！？])", r"\s", r"[^\w./-]")]
_OWN_FRAME = re.compile(r"^<(onward-[a-z-]+)[ >].*?(?:^</\1>|(?P<unclosed>\Z))", re.MULTILINE | re.DOTALL)
_OWN_TOOL = re.compile(r"(?:^|[\W_])onward_")  # An MCP client puts the server's name in front.
_NOTE_START = re.compile(r"^(?=[-*+] |\d+\. |#)|\n\n", re.MULTILINE)


class Passage(NamedTuple):
    """`terms` are joined by spaces. A note has no `speaker`."""

    key: int
    speaker: str
    text: str
    terms: str

    @property
    def is_dialogue(self) -> bool:
        return self.speaker in ("user", "assistant")

    @property
    def is_from_tool(self) -> bool:
        return bool(self.speaker) and not self.is_dialogue


def node_of(key: int) -> int:
    return key >> ORDINAL_BITS


def first_key(node: int) -> int:
    return node << ORDINAL_BITS


def passages(node: int, lines: Iterable[Speech]) -> Iterator[Passage]:
    cut = ((speaker, piece) for speaker, text in lines for piece in pieces(text))
    for key, (speaker, piece) in enumerate(islice(cut, 1 << ORDINAL_BITS), first_key(node)):
        yield Passage(key, speaker, piece, " ".join(terms(piece)))


def pieces(text: str) -> Iterator[str]:
    """Cut at the best break in the second half of each stretch, so that an identifier stays in one piece."""
    start, previous = 0, ""
    while start < len(text):
        end = start + PASSAGE_CHARACTERS
        if end < len(text):
            breaks = (each.match(text, end - PASSAGE_CHARACTERS // 2, end) for each in _BREAKS)
            end = next((found.end() for found in breaks if found), end)
        if (piece := text[start:end].strip()) and piece != previous:
            yield piece
        start, previous = end, piece


def message_lines(message: Message, tool_of: Callable[[Part], str]) -> Iterator[Speech]:
    """Yield what is worth finding again. What Onward itself wrote is a copy of something that is indexed already."""
    if message.role == "system":
        return
    yield message.role, _unframed(message.text) if message.role == "assistant" else user_voice(message)
    if message.role == "user":
        yield "context", _unframed(wrapped_text(message))
    for part in message.parts:
        if part.kind == "opaque":
            yield "context", part.text
        elif part.kind in ("call", "result") and not _OWN_TOOL.search(tool := part.tool or tool_of(part)):
            name = re.sub(r"[^\w.-]", "", tool)[:40] or "tool"
            yield f"{name} {part.kind}", _unframed(_readable(part))


def note_lines(text: str) -> Iterator[Speech]:
    """Keep notes apart, since each stands alone and may be in the context without the next."""
    return (("", note) for note in _NOTE_START.split(text))


def _readable(part: Part) -> str:
    """In JSON, an escaped line break would join the word after it."""
    given = arguments(part) if part.kind == "call" else {}
    values = (f"{key}: {value if isinstance(value, str) else to_text(value)}" for key, value in given.items())
    return "\n".join(values) or part.text


def _unframed(text: str) -> str:
    return _OWN_FRAME.sub(lambda match: "" if match["unclosed"] is None else match[0], text)
