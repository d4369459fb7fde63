"""OpenClaw. `integrations/openclaw` changes its settings, and `transcripts` reads its sessions."""

import json
import re
from contextlib import suppress

from onward.clients.base import Call, Client, Naming

_PROMPT = "running inside OpenClaw"
_RUNTIME = re.compile(r"Runtime: (agent=[^\n]{0,1000})")
_FIELD = re.compile(r"\b(agent(?==[\w-]{1,64}(?:[ |]|$))|session)=([^\s|]+)")
_GROUP = re.compile(r":(?:group|channel|room):")
_CHAT = re.compile(r'^\{\n  "schema": "openclaw\.inbound_meta\.v1",\n(?:  .*\n){0,20}\}', re.MULTILINE)
_CONTEXT_START, _CONTEXT_END = "<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>", "<<<END_OPENCLAW_INTERNAL_CONTEXT>>>"
# On a channel, the sender and any quoted message come before what the user wrote.
_LABEL_ENDS = r"(?<=⟦openclaw:ctx⟧)|(?<=untrusted metadata\):)|(?<=untrusted, for context\):)"


def _naming(call: Call) -> Naming | None:
    """Read the line that names the agent and, in later versions, the session.

    OpenClaw keeps the owner's notes from a group. As an end user, the group has a workspace of its own.
    """
    if _PROMPT not in (prompt := "\n".join(call.instructions)):
        return None
    # In OpenAI's formats the line ends the first user message instead.
    lines = _RUNTIME.findall(prompt) or _RUNTIME.findall(call.opening)
    if not (lines and (fields := dict(_FIELD.findall(lines[-1])))):
        return None
    agent, session = fields.get("agent", ""), fields.get("session", "")
    if not session:
        return Naming(agent, group=_described_group(prompt))
    return Naming(agent, session, session if _GROUP.search(session) else "")


def _described_group(prompt: str) -> str:
    with suppress(ValueError, RecursionError):
        if (found := _CHAT.search(prompt)) and (chat := json.loads(found[0])).get("chat_type", "direct") != "direct":
            return f"{chat.get('channel')}:{chat['chat_type']}:{chat.get('chat_id')}"
    return ""


CLIENT = Client(
    name="openclaw",
    naming=_naming,
    blocks=(
        rf"{_CONTEXT_START}.*?(?:{_CONTEXT_END}|\Z)",
        r"<<<EXTERNAL_UNTRUSTED_CONTENT.*?(?:<<<END_EXTERNAL_UNTRUSTED_CONTENT[^\n]*|\Z)",
        rf"[^\n]{{1,100}}+(?:{_LABEL_ENDS})\n```json\n.*?(?:\n```|\Z)",
        r"Runtime: agent=[^\n]*",
    ),
    stamps=(r"\[(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun) \d{4}-\d\d-\d\d \d\d:\d\d[^\]\n]{0,20}\] ?",),
    transient=(_CONTEXT_START, _CONTEXT_END),
)
