"""Chat commands, and Onward's own words to the user, as they appear in a history."""

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec.structs import replace

from onward.core.entries import Answered, Pin, PinChange, Unpin
from onward.core.ledger.voice import STAMP, may_have_escaped, voice_of
from onward.core.message import Message
from onward.core.view import Writer

Effect = Literal["", "pinned", "unpinned", "reset", "reset undone"]

NOTICE = "(Onward compacted this conversation from {before:,} to {after:,} tokens.)\n\n"
NOTICE_PATTERN = re.compile(r"\A\s*\(Onward compacted this conversation from [\d,]+ to [\d,]+ tokens\.\)\s*")

HELP = (
    "After /onward, write one of: status, compact [FOCUS], context [list|detail|summary], usage, recall QUERY, "
    "pin TEXT, unpin [TEXT], new, undo."
)

_EFFECTS = {"pin": "pinned", "unpin": "unpinned", "new": "reset", "reset": "reset", "undo": "reset undone"}
_ANSWER = re.compile(r"\s*+(?:[^\n:]{1,40}: )?Onward · agent:[^\n]*?(?: · (pinned|unpinned|reset|reset undone))?\n")
_OWN_PREFIX = re.compile(r"/onward(?::?\s+/?|\Z)", re.IGNORECASE)
_COMMAND = re.compile(
    r"/(?:(status|usage|new|reset|undo)|(compact|pin|unpin|recall)(?::?\s+(.*))?|(context)(?::?\s+(\w+))?)",
    re.IGNORECASE | re.DOTALL,
)


class Command(NamedTuple):
    name: str
    argument: str

    def can_cause(self, effect: str) -> bool:
        return _EFFECTS.get(self.name) == effect


def parse_command(text: str) -> Command | None:
    """`/onward NAME` is `/NAME`, for clients that keep such commands to themselves. Other text is for the model."""
    text = text.strip()
    prefix = _OWN_PREFIX.match(text)
    if not (match := _COMMAND.fullmatch(f"/{text[prefix.end() :]}" if prefix else text)):
        return Command("help", "") if prefix else None
    return Command((match[1] or match[2] or match[4]).lower(), (match[3] or match[5] or "").strip())


def command_in(message: Message) -> Command | None:
    """Return the command that is the last thing the user wrote in this message."""
    if (index := _last_voiced(message)) is None:
        return None
    text = message.parts[index].text
    command = parse_command(STAMP.sub("", voice_of(text), 1))
    return None if command is None or may_have_escaped(text) else command


def without_command(message: Message, writer: Writer) -> list[Message]:
    """Return whatever else a client merged into the message that holds a command."""
    last = _last_voiced(message)
    rest = [part for index, part in enumerate(message.parts) if index != last]
    if not any(part.kind in ("result", "media") or (part.kind == "text" and voice_of(part.text)) for part in rest):
        return []
    return [writer.read(payload) for payload in writer.write("user", rest)]


def write_answer(key: str, effect: Effect, text: str) -> str:
    """The first line is a stored format: it comes back in clients' histories, and says what a command did."""
    return " · ".join(filter(None, ("Onward", key, effect))) + f"\n\n{text}"


def read_answer(message: Message) -> tuple[str, str] | None:
    """Return the effect and the text of an answer of Onward's, which a client may have put a name before."""
    return _effect_and_text(message.text) if message.role == "assistant" else None


def note_of(effect: str, text: str) -> PinChange | None:
    """Return the change to the pins that an answer reports, if it reports one."""
    if effect == "pinned":
        return Pin(anchor=0, text=text, at_anchor=True)
    if effect == "unpinned":
        return Unpin(anchor=0, text=text, at_anchor=True)
    return None


def typed_notes(commands: Iterable[Answered]) -> Iterator[PinChange]:
    """Yield the changes to the pins that these commands made, each anchored at the message before it."""
    for command in commands:
        if note := note_of(*_effect_and_text(command.answer) or ("", "")):
            yield replace(note, anchor=command.anchor, origin=command.id)


def _effect_and_text(answer: str) -> tuple[str, str] | None:
    match = _ANSWER.match(answer)
    return (match[1] or "", answer[match.end() :].strip()) if match else None


def holds_answer(text: str) -> bool:
    return _ANSWER.match(text) is not None


def _last_voiced(message: Message) -> int | None:
    parts = reversed(list(enumerate(message.parts))) if message.role == "user" else ()
    return next((index for index, part in parts if part.kind == "text" and voice_of(part.text)), None)
