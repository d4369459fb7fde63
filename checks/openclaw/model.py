"""The scripted model. Onward's housekeeping and OpenClaw's get answers of the same length, after the same delay."""

import re
import time
from datetime import date

from tests.fake import Say
from tests.support import is_summary, prose

HOUSEKEEPING_SECONDS = 4
REPLY = "Reviewed."

_CONTEXT = re.compile(r"<<<BEGIN_OPENCLAW_INTERNAL_CONTEXT>>>.*?<<<END_OPENCLAW_INTERNAL_CONTEXT>>>", re.DOTALL)
_EMPTY_HEADINGS = ("Open TODOs", "Constraints/Rules", "Pending user asks", "Exact identifiers")
_FLUSH = "Pre-compaction memory flush"


def kind(call):
    if is_summary(call) or not call.body.get("tools"):
        return "summary"
    asked = [text for is_result, text in _given(call) if not is_result]
    return "flush" if _FLUSH in asked[-1] else "turn"


def respond(call):
    is_result, text = _given(call)[-1]
    if kind(call) == "turn":
        if not is_result and (paths := re.findall(r"READ (\S+)", text)):
            return Say(calls=[("read", {"path": paths[-1]})])
        return f"{REPLY} {prose(150, call.input_tokens)}"
    if kind(call) == "flush" and is_result:
        return "NO_REPLY"
    time.sleep(HOUSEKEEPING_SECONDS)
    tickets = sorted(set(re.findall(r"T-\w+-\d+", call.text)))
    source = ' [from: "ticket {}"]' if is_summary(call) else ""
    notes = "\n".join(f"- The user's ticket is {each}.{source.format(each)}" for each in tickets)
    if kind(call) == "flush":
        return Say(calls=[("write", {"path": f"memory/{date.today()}.md", "content": notes})])
    asks = " ".join(re.findall(r"READ \S+ and review it for ticket \S+", call.text)[-2:])
    summary = f"## Decisions\n{prose(600)} Done: {asks}" + "".join(f"\n## {each}\nNone." for each in _EMPTY_HEADINGS)
    if not is_summary(call):
        return summary
    return f"<summary>{summary}</summary>\n<memory>\n{notes}\n</memory>"


def _given(call):
    """List what the user and the tools wrote, and whether each is a tool's result."""
    given = []
    for message in call.body.get("messages") or call.body["input"]:
        content = message.get("content") or ""
        blocks = [{"text": content}] if isinstance(content, str) else content
        text = _CONTEXT.sub("", "\n".join(block.get("text", "") for block in blocks)).strip()
        if message.get("role") == "tool" or message.get("type") == "function_call_output":
            given.append((True, ""))
        elif message.get("role") == "user":
            given += [(True, "") for block in blocks if block.get("type") == "tool_result"]
            given += [(False, text)] * bool(text)
    return given
