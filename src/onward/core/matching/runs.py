"""Splitting a presented history into turns, less what is no part of the conversation."""

from collections.abc import Sequence
from typing import NamedTuple

from onward.core.commands import ANSWER_PREFIX, command_in, without_command
from onward.core.message import Message
from onward.core.view import ACKNOWLEDGEMENT, Writer

_TRANSIENT = ("<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>")


class Run(NamedTuple):
    """An assistant's turn, or all that lies between two of them. `start` is its index in the request."""

    start: int
    is_reply: bool
    messages: list[Message]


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


def split_runs(messages: Sequence[Message], start: int, end: int, writer: Writer) -> list[Run]:
    """Chat commands with their answers, and pins that came back in a view, are left out."""
    runs: list[Run] = []
    index = start
    while index < end:
        kept, step = [messages[index]], 1
        if kept[0].role == "user":
            following = messages[index + 1] if index + 1 < end else None
            if following and following.role == "assistant" and _answers_command(following, kept[0]):
                kept, step = without_command(kept[0], writer), 2
            elif kept[0].text.startswith("<onward-pin ") and kept[0].text.endswith("</onward-pin>"):
                kept = []
        for message in kept:
            if not runs or runs[-1].is_reply != (message.role == "assistant"):
                runs.append(Run(index, message.role == "assistant", []))
            runs[-1].messages.append(message)
        index += step
    return runs


def _answers_command(reply: Message, question: Message) -> bool:
    return reply.text.lstrip().startswith(ANSWER_PREFIX) and command_in(question) is not None
