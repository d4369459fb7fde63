"""pi. OpenClaw is built on it, and compacts in the same way."""

from onward.clients.base import Call, Client

_SUMMARISER = "You are a context summarization assistant."


def _is_summary_call(call: Call) -> bool:
    return not call.body.get("tools") and any(text.startswith(_SUMMARISER) for text in call.instructions)


CLIENT = Client(
    name="pi",
    is_chore=_is_summary_call,
    summary_opening="The conversation history before this point was compacted into",
)
