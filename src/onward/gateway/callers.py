"""What a request says about whose conversation it is."""

import re
from collections.abc import Mapping

from onward.config import Config
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.keys import LONGEST_KEY, OPENCLAW_SIDE_AGENT, full_key
from onward.gateway.guard import Visitor
from onward.gateway.visit import Visit
from onward.session.callers import Caller
from onward.wire.base import Wire
from onward.wire.end_user import account_and_session, end_user
from onward.wire.values import as_object, parse

SESSION_KEY_HEADER = "x-session-key"

NOT_FORWARDED = (SESSION_KEY_HEADER, "x-openwebui-user-name", "x-openwebui-user-email")
"""Open WebUI sends a person's name and address along with the ids that Onward asks its users to turn on."""

# The first that is present wins. `prompt_cache_key` is absent because apps share one between chats.
_SESSION_HEADERS = {
    "x-claude-code-session-id": "claude-code",
    "x-openwebui-chat-id": "open-webui",
    "x-opencode-session": "opencode",
    "x-session-affinity": "client",
    "x-session-id": "client",
    "thread-id": "codex",
    "thread_id": "codex",
    "session-id": "codex",
    "session_id": "codex",
    "conversation_id": "codex",
}
_SUB_AGENT_HEADERS = ("x-claude-code-agent-id", "x-openai-subagent")
_OPENCLAW, _RUN = "openclaw", "run"
_RANDOM_ID = re.compile(r"[0-9a-f]{32}")
_OPENCLAW_PROMPT = "running inside OpenClaw"
_OPENCLAW_RUNTIME = re.compile(r"Runtime: (agent=[^\n]{0,1000})")
_OPENCLAW_GROUP = re.compile(r":(?:group|channel|room):")
_OPENCLAW_CHAT = re.compile(r'^\{\n  "schema": "openclaw\.inbound_meta\.v1",\n(?:  .*\n){0,20}\}', re.MULTILINE)
_OPENCLAW_FIELD = re.compile(r"\b(agent(?==[\w-]{1,64}(?:[ |]|$))|session)=([^\s|]+)")


def caller_of(visitor: Visitor, visit: Visit, body: Json, config: Config) -> Caller:
    wire, agent, from_openclaw = visit.wire, visit.agent, visit.provider is not None
    program = _OPENCLAW if from_openclaw and config.serves(_OPENCLAW) else ""
    headers = visitor.headers
    group = ""
    if not (key := headers.get(SESSION_KEY_HEADER)):
        runtime = _openclaw_runtime(wire, body)
        session = runtime.get("session", "")
        if not session.startswith("agent:"):
            agent = agent or runtime.get("agent") or (OPENCLAW_SIDE_AGENT if from_openclaw else None)
        key = _openclaw_key(session, agent)
        # OpenClaw keeps the owner's notes from a group. As an end user, the group has a workspace of its own.
        if session:
            group = session if _OPENCLAW_GROUP.search(session) else ""
        elif runtime:
            group = _openclaw_group(wire, body)
    if key:
        _, key_agent = full_key(key, agent)
        agent = key_agent if key.startswith("agent:") else agent
    return Caller(
        credential=visitor.credential,
        end_user=end_user(body) or headers.get("x-openwebui-user-id") or group,
        key=key,
        hint=_hint({"x-claude-code-session-id": account_and_session(body)[1], **headers}),
        agent=agent,
        account_id=program or _own_account_id(body) or (_RUN if visit.run.trusted else ""),
        is_vouched_for=visit.run.trusted,
        program=program,
        may_be_partial=_may_be_partial(headers),
        trusted=visitor.trusted,
    )


def _may_be_partial(headers: Mapping[str, str]) -> bool:
    """The clients that Onward knows always send the history that they have. Any other app may not."""
    is_opencode = headers.get("user-agent", "").startswith("opencode")
    return SESSION_KEY_HEADER in headers or ("x-session-id" in headers and not is_opencode)


def _own_account_id(body: Json) -> str:
    """Return Claude Code's id for its installation and login, which nobody could guess."""
    account, session = account_and_session(body)
    return account if session and _RANDOM_ID.search(account) else ""


def _hint(headers: Mapping[str, str]) -> str | None:
    sub_agent = [headers[name] for name in _SUB_AGENT_HEADERS if headers.get(name)]
    for name, client in _SESSION_HEADERS.items():
        if headers.get(name):
            hint = ":".join([client, headers[name], *sub_agent])
            # A hint becomes part of a key, and an odd one is no reason to refuse the request.
            return hint if hint.isprintable() and len(hint) <= LONGEST_KEY else None
    return None


def _openclaw_runtime(wire: Wire, body: Json) -> dict[str, str]:
    """Return the fields of the line in which OpenClaw names its agent and, in later versions, its session."""
    try:
        envelope, history = wire.split(body)
        prompt = "\n".join(wire.instructions(envelope))
        if _OPENCLAW_PROMPT not in prompt:
            return {}
        # In OpenAI's formats the line ends the first user message instead.
        opening = next((each for each in history if as_object(each).get("role") == "user"), None)
        lines: list[str] = _OPENCLAW_RUNTIME.findall(prompt)
        if not lines and opening:
            lines = _OPENCLAW_RUNTIME.findall(wire.read(opening).text)
    except InputError:
        return {}  # Whether the request is usable is for the engine to say.
    return dict(_OPENCLAW_FIELD.findall(lines[-1])) if lines else {}


def _openclaw_group(wire: Wire, body: Json) -> str:
    """Name the group that a version with no session key describes in its instructions, or nothing."""
    found = _OPENCLAW_CHAT.search("\n".join(wire.instructions(wire.split(body)[0])))
    chat = as_object(parse(found[0])) if found else {}
    if chat.get("chat_type", "direct") == "direct":
        return ""
    return f"{chat.get('channel')}:{chat['chat_type']}:{chat.get('chat_id')}"


def _openclaw_key(session: str, agent: str | None) -> str | None:
    try:
        key, own_agent = full_key(session, None if session.startswith("agent:") else agent)
    except InputError:
        return None
    if agent and agent.casefold() != own_agent.casefold():
        return f"agent:{agent}:{key.removeprefix('agent:')}"[:LONGEST_KEY]
    return key
