"""What a request says about whose conversation it is, and whether it belongs to one at all."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

from onward.clients import CLIENTS
from onward.clients.base import Naming
from onward.config import Config
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.keys import LONGEST_KEY, OPENCLAW_SIDE_AGENT, full_key
from onward.gateway.guard import Visitor
from onward.gateway.visit import Visit
from onward.session.callers import Caller
from onward.wire.base import Wire
from onward.wire.end_user import end_user, split_user_id
from onward.wire.values import as_objects

SESSION_KEY_HEADER = "x-session-key"
NOT_FORWARDED = (SESSION_KEY_HEADER, *(name for client in CLIENTS for name in client.private_headers))

_OPENCLAW, _RUN = "openclaw", "run"
_RANDOM_ID = re.compile(r"[0-9a-f]{32}")


class Call:
    """A request, as the clients' modules see it. What is unreadable is empty, and is left for the engine to refuse."""

    def __init__(self, headers: Mapping[str, str], wire: Wire, body: Json) -> None:
        self.headers = headers
        self.body = body
        self._wire = wire
        given = body.get(wire.history_key)
        self.history: list[Json] = given if isinstance(given, list) else []

    @cached_property
    def instructions(self) -> list[str]:
        with suppress(InputError):
            return self._wire.instructions(self._wire.split(self.body)[0])
        return []

    @property
    def opening(self) -> str:
        with suppress(InputError, StopIteration):
            return self._wire.read(next(each for each in as_objects(self.history) if each.get("role") == "user")).text
        return ""

    @property
    def is_chore(self) -> bool:
        """A client's own call can come before the conversation, or with its instructions, and would be taken for it."""
        if any(isinstance(each, dict) and each.get("role") == "assistant" for each in self.history):
            return False  # Whatever it is called, it may hold what a reset has hidden.
        return any(client.is_chore(self) for client in CLIENTS)


def caller_of(visitor: Visitor, visit: Visit, call: Call, config: Config) -> Caller:
    headers, agent, from_openclaw = visitor.headers, visit.agent, visit.provider is not None
    program = _OPENCLAW if from_openclaw and config.serves(_OPENCLAW) else ""
    naming = Naming()
    if not (key := headers.get(SESSION_KEY_HEADER)):
        naming = next(filter(None, (client.naming(call) for client in CLIENTS)), naming)
        if not naming.session.startswith("agent:"):
            agent = agent or naming.agent or (OPENCLAW_SIDE_AGENT if from_openclaw else None)
        key = _key_of(naming.session, agent)
    if key:
        _, key_agent = full_key(key, agent)
        agent = key_agent if key.startswith("agent:") else agent
    user_id = split_user_id(call.body)
    # Nobody could guess a client's own id for its installation and login.
    own_account_id = user_id.account if user_id.session and _RANDOM_ID.search(user_id.account) else ""
    header_user = next(filter(None, (headers.get(client.user_header) for client in CLIENTS)), "")
    return Caller(
        credential=visitor.credential,
        end_user=end_user(call.body) or header_user or naming.group,
        key=key,
        hint=_hint({user_id.header: user_id.session, **headers}),
        agent=agent,
        account_id=program or own_account_id or (_RUN if visit.run.trusted else ""),
        is_vouched_for=visit.run.trusted,
        program=program,
        may_be_partial=_may_be_partial(headers),
        trusted=visitor.trusted,
    )


def _may_be_partial(headers: Mapping[str, str]) -> bool:
    """The clients that Onward knows always send the history that they have. Any other app may not."""
    is_known = headers.get("user-agent", "").startswith(tuple(each.user_agent for each in CLIENTS if each.user_agent))
    return SESSION_KEY_HEADER in headers or ("x-session-id" in headers and not is_known)


def _hint(headers: Mapping[str, str]) -> str | None:
    sub_agent = [value for client in CLIENTS if (value := headers.get(client.sub_agent_header))]
    for client in CLIENTS:
        for session in filter(None, map(headers.get, client.session_headers)):
            hint = ":".join([client.name, session, *sub_agent])
            # A hint becomes part of a key, and an odd one is no reason to refuse the request.
            return hint if hint.isprintable() and len(hint) <= LONGEST_KEY else None
    return None


def _key_of(session: str, agent: str | None) -> str | None:
    try:
        key, own_agent = full_key(session, None if session.startswith("agent:") else agent)
    except InputError:
        return None
    if agent and agent.casefold() != own_agent.casefold():
        return f"agent:{agent}:{key.removeprefix('agent:')}"[:LONGEST_KEY]
    return key
