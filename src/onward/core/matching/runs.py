"""Splitting a presented history into turns, less what is no part of the conversation."""

from collections.abc import Sequence
from hashlib import blake2b

from msgspec import Struct
from msgspec.structs import replace

from onward.core.commands import Command, command_in, note_of, read_answer, without_command
from onward.core.entries import Pin, PinChange
from onward.core.jsontext import to_bytes
from onward.core.ledger.voice import is_transient, user_voice
from onward.core.message import Message
from onward.core.view import ACKNOWLEDGEMENT, Writer


class Run(Struct):
    """An assistant's turn, or all that lies between two of them. `start` is its index in the request.

    `notes` are the pins made by command before its messages, and `reset_at` counts its messages before a `/new`.
    """

    start: int
    is_reply: bool
    messages: list[Message] = []
    notes: list[PinChange] = []
    reset_at: int | None = None
    notes_before_reset: int = 0


def durable_length(messages: Sequence[Message]) -> int:
    """Leave out trailing messages that a client sends once and never again."""
    end = len(messages)
    while end > 1 and messages[end - 1].role == "user" and not messages[end - 1].has("result"):
        if not is_transient(messages[end - 1].text.strip()):
            break
        end -= 1
    return end


def after_opening(messages: Sequence[Message]) -> int:
    """Return the index after the messages with which a view presents its checkpoint."""
    index = 1
    while index < len(messages) and messages[index].role == "system":
        index += 1
    return index + (index < len(messages) and messages[index].text == ACKNOWLEDGEMENT)


def split_runs(messages: Sequence[Message], start: int, end: int, writer: Writer) -> tuple[list[Run], list[PinChange]]:
    """Leave out chat commands, their answers and echoed notes. Also return the pins that no message follows yet."""
    runs: list[Run] = []
    notes: list[PinChange] = []
    resets: list[tuple[int, int, int]] = []

    def add(index: int, message: Message) -> None:
        if not runs or runs[-1].is_reply != (message.role == "assistant"):
            runs.append(Run(index, message.role == "assistant"))
        runs[-1].messages.append(message)

    for index in range(start, end):
        message = messages[index]
        if answer := _answer_at(messages, index):
            effect, text = answer
            if note := note_of(effect, text):
                notes.append(note)
            elif effect == "reset" and runs:
                notes, resets = [], [*resets, (len(runs) - 1, len(runs[-1].messages), len(runs[-1].notes))]
            elif effect == "reset undone":
                resets = resets[:-1]
        elif message.role == "user" and _answer_at(messages, _next_spoken(messages, index, 1)):
            for rest in without_command(message, writer):
                add(index, rest)
        elif message.role == "system":
            add(index, message)
        elif not (message.role == "user" and _is_echoed_note(message)):
            add(index, _following(message, notes) if notes else message)
            runs[-1].notes += notes
            notes = []
    for number, offset, noted in resets:
        runs[number].reset_at, runs[number].notes_before_reset = offset, noted
    return runs, notes


def newest_command(messages: Sequence[Message]) -> tuple[int, Command] | None:
    """Find a command that is the last thing the user wrote, whatever notes or opening words a client adds after it."""
    index = _next_spoken(messages, durable_length(messages), -1)
    if (
        index > 0
        and messages[index].role == "assistant"
        and not (read_answer(messages[index]) or messages[index].has("call"))
    ):
        index = _next_spoken(messages, index, -1)
    command = command_in(messages[index]) if index >= 0 else None
    return (index, command) if command else None


def _next_spoken(messages: Sequence[Message], index: int, step: int) -> int:
    index += step
    while 0 <= index < len(messages) and messages[index].role == "system":
        index += step
    return index


def _answer_at(messages: Sequence[Message], index: int) -> tuple[str, str] | None:
    """An answer counts only after its command, or first in a history from which the command has slid off."""
    if index >= len(messages) or not (answer := read_answer(messages[index])):
        return None
    if (asked := _next_spoken(messages, index, -1)) < 0:
        return answer
    if (command := command_in(messages[asked])) is None:
        return None
    return answer if command.can_cause(answer[0]) else ("", answer[1])


def _following(message: Message, notes: list[PinChange]) -> Message:
    """Give a message that follows a pin a place in the tree apart from the same words without one."""
    pins = to_bytes([(isinstance(note, Pin), note.text) for note in notes])
    return replace(message, fingerprint=blake2b(message.fingerprint + pins, digest_size=16).digest())


def _is_echoed_note(message: Message) -> bool:
    is_note = message.text.startswith(("<onward-pin ", "<onward-recall")) and not user_voice(message)
    return is_note and all(part.kind == "text" for part in message.parts)
