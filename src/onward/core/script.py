"""Messages written out as text: for a reader, or for a summariser and split to fit its window."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from onward.core.frames import excerpt, frame, handle
from onward.core.jsontext import to_text
from onward.core.ledger.facts import arguments
from onward.core.ledger.voice import user_voice, wrapped_text
from onward.core.log import Branch
from onward.core.message import Message, Part, Role
from onward.core.pruning import short_arguments
from onward.core.tokens import estimate_tokens

RESULT_EXCERPT_TOKENS = 400
ARGUMENT_EXCERPT_TOKENS = 200
_SPEAKERS = {"call": "tool call", "result": "tool result", "thinking": "thinking", "opaque": "provider"}

Speech = tuple[str, str]
"""Who spoke, and the text."""


class Piece(Struct, frozen=True):
    """One part of a message, as it is shown to a reader."""

    speaker: str
    text: str


def pieces_of(message: Message) -> list[Piece]:
    return [piece for part in message.parts if (piece := _piece(part, message.role)).text.strip()]


def _piece(part: Part, role: Role) -> Piece:
    text = part.text
    if part.kind == "call":
        given = arguments(part)
        text = f"{part.tool} {to_text(given) if given else text}"
    attachments = (f"[{item.kind}]" for item in part.media)
    return Piece(_SPEAKERS.get(part.kind, role), " ".join(filter(None, (text, *attachments))))


def script(branch: Branch, start: int, end: int, *, whole: bool) -> list[Speech]:
    """Prose is always whole. Unless `whole`, long tool results and arguments are excerpts."""
    return [
        (speaker, text)
        for position in range(start, end)
        for speaker, text in _speeches(branch.messages[position], handle(position), whole)
        if text.strip()
    ]


def _speeches(message: Message, name: str, whole: bool) -> Iterator[Speech]:
    def brief(text: str) -> str:
        return text if whole else excerpt(text, RESULT_EXCERPT_TOKENS, name)

    if message.role == "system":
        return
    for part in message.all("result"):
        yield "tool-error" if part.is_error else "tool-result", brief(part.text)
    if message.role == "assistant":
        yield "assistant", message.text
    else:
        yield "user", user_voice(message)
        yield "context", wrapped_text(message)
    for part in message.all("call"):
        yield "tool-call", f"{part.tool} {part.text if whole else short_arguments(part, ARGUMENT_EXCERPT_TOKENS, name)}"
    for part in message.all("opaque"):
        yield "context", brief(part.text)
    yield "context", " ".join(f"[{item.kind} attached]" for item in message.media)


def chunks(lines: Iterable[Speech], max_tokens: int) -> list[str]:
    """Pack lines, in order, into texts of at most `max_tokens`. One that is too long continues in the next text."""
    packed: list[list[str]] = []
    left = 0
    for speaker, text in lines:
        for piece in _pieces(speaker, text, max_tokens):
            tokens = estimate_tokens(piece) + 1
            if tokens > left or not packed:
                packed.append([])
                left = max_tokens
            packed[-1].append(piece)
            left -= tokens
    return ["\n".join(pieces) for pieces in packed]


def _pieces(speaker: str, text: str, max_tokens: int) -> Iterator[str]:
    framed = frame(speaker, text)
    parts = estimate_tokens(framed) // max_tokens + 1
    if parts == 1 or len(text) < 2 * parts:
        yield framed
        return
    step = len(text) // (parts + 1) + 1
    for begin in range(0, len(text), step):
        yield from _pieces(speaker, text[begin : begin + step], max_tokens)
