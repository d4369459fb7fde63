"""Session keys, such as `agent:main:main`."""

import re

from onward.core.errors import InputError

LONGEST_KEY = 256
TERMINAL_CHAT = "chat"
"""The program of the sessions that `onward chat` has held, which are the local user's."""
OPENCLAW_SIDE_AGENT = "openclaw-side"
"""Takes the calls in which OpenClaw names no agent, such as its recaps, so that they reach no agent's workspace."""


def full_key(key: str, agent: str | None) -> tuple[str, str]:
    """Return the whole key for a name or a key, and its agent."""
    if not isinstance(key, str) or not key.strip() or not key.isprintable() or len(key) > LONGEST_KEY:
        raise InputError(f'A session key must be a short line of text, such as "main", not {key!r:.80}.')
    prefix, _, rest = key.partition(":")
    named, _, name = rest.partition(":")
    if prefix != "agent" or not name:
        named, name = agent or "main", key
    if agent and agent.casefold() != named.casefold():
        raise InputError(f'The key "{key}" belongs to the agent "{named}", not "{agent}". Give only one of them.')
    return f"agent:{named.casefold()}:{name}", named


def agent_of(key: str) -> str:
    return key.removeprefix("agent:").partition(":")[0]


def key_prefix(agent: str | None) -> str:
    """Return how this agent's keys begin. With no agent, every key begins so."""
    return f"agent:{agent.casefold()}:" if agent else ""


def is_random(name: str) -> bool:
    """Whether a name holds a UUID or the like, which no other client will have chosen."""
    return re.search(r"(?:[0-9a-f]-?){32}", name) is not None
