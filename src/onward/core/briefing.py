"""The project instructions that coding agents put in a user message. Like system messages, they outlast a cut."""

import re
from collections.abc import Sequence

from onward.clients import CLIENTS
from onward.core.message import Message, Part

OPENING_MESSAGES = 4

_BRIEFING = re.compile(r"\s*({})".format("|".join(start for client in CLIENTS for start in client.briefings)))
_ENDINGS = tuple(ending for client in CLIENTS for ending in client.briefings.values())


def briefing_parts(message: Message) -> list[tuple[str, Part]]:
    """Return the blocks that are nothing but such instructions, each with its kind."""
    if message.role != "user":
        return []
    found = ((_BRIEFING.match(part.text), part) for part in message.all("text"))
    return [(match[1], part) for match, part in found if match and part.text.rstrip().endswith(_ENDINGS)]


def is_briefed(messages: Sequence[Message]) -> bool:
    """Whether the client is one that does this. The histories of others need not be searched."""
    return any(map(briefing_parts, messages[:OPENING_MESSAGES]))


def briefing_of(messages: Sequence[Message]) -> list[Part]:
    """Keep the first of each kind, and the latest, which may give only what has changed."""
    first: dict[str, Part] = {}
    latest: dict[str, Part] = {}
    for message in messages:
        for kind, part in briefing_parts(message):
            first.setdefault(kind, part)
            latest[kind] = part
    return list({part.text: part for part in (*first.values(), *latest.values())}.values())
