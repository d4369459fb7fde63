"""Splitting a presented history into turns, less what is no part of the conversation."""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from onward.core.commands import ANSWER_PREFIX, STARTED_AFRESH, UNDONE, body_of, command_in, note_in, without_command
from onward.core.entries import Note, Pin
from onward.core.jsontext import to_bytes
from onward.core.message import Message
from onward.core.view import ACKNOWLEDGEMENT, Writer

_TRANSIENT = ("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>")


class Run(Struct):
    """An assistant's turn, or all that lies between two of them. `start` is its index in the request.

    `notes` are the pins made by command before its messages, and `reset_at` counts its messages before a `/new`.
    """

    start: int
    is_reply: bool
    messages: list[Message] = []
    notes: list[Note] = []
    reset_at: int | None = None


def durable_length(messages: Sequence[Message]) -> int:
    """Leave out trailing messages that a client sends once and never again."""
    end = len(messages)
    while end > 1 and messages[end - 1].role == "user" and not messages[end - 1].has("result"):
        text = messages[end - 1].text.strip()
        if not (text.startswith(_TRANSIENT[0]) and text.endswith(_TRANSIENT[1])):
            break
        end -= 1
    return end


def after_opening(messages: Sequence[Message]) -> int:
    """Return the index after the messages with which a view presents its checkpoint."""
    index = 1
    while index < len(messages) and messages[index].role == "system":
        index += 1
    return index + (index < len(messages) and messages[index].text == ACKNOWLEDGEMENT)


def split_runs(messages: Sequence[Message], start: int, end: int, writer: Writer) -> tuple[list[Run], list[Note]]:
    """Leave out chat commands, their answers and echoed pins. Also return the pins that no message follows yet."""
    runs: list[Run] = []
    notes: list[Note] = []
    resets: list[tuple[int, int]] = []

    def add(index: int, message: Message) -> None:
        if not runs or runs[-1].is_reply != (message.role == "assistant"):
            runs.append(Run(index, message.role == "assistant"))
        runs[-1].messages.append(message)

    indexes = iter(range(start, end))
    for index in indexes:
        message = messages[index]
        if index + 1 < end and _answers_command(messages[index + 1], message):
            for rest in without_command(message, writer):
                add(index, rest)
            answer = messages[next(indexes)]
            notes += note_in(answer)
            if body_of(answer).startswith(STARTED_AFRESH) and runs:
                notes, resets = [], [*resets, (len(runs) - 1, len(runs[-1].messages))]
            elif body_of(answer).startswith(UNDONE.format("reset")):
                resets = resets[:-1]
        elif not (message.role == "user" and _is_echoed_pin(message.text)):
            add(index, _following(message, notes) if notes else message)
            runs[-1].notes += notes
            notes = []
    for number, offset in resets:
        runs[number].reset_at = offset
    return runs, notes


def _following(message: Message, notes: list[Note]) -> Message:
    """Give a message that follows a pin a place in the tree apart from the same words without one."""
    pins = to_bytes([(isinstance(note, Pin), note.text) for note in notes])
    return replace(message, fingerprint=blake2b(message.fingerprint + pins, digest_size=16).digest())


def _is_echoed_pin(text: str) -> bool:
    return text.startswith("<onward-pin ") and text.endswith("</onward-pin>")


def _answers_command(reply: Message, question: Message) -> bool:
    is_reply = reply.role == "assistant" and question.role == "user"
    return is_reply and reply.text.lstrip().startswith(ANSWER_PREFIX) and command_in(question) is not None
