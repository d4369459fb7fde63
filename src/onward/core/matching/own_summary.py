"""The summary that a client puts in the user's role after compacting its own history."""

_OPENINGS = (
    "The conversation history before this point was compacted into",  # pi and OpenClaw
    "This session is being continued from a previous conversation",  # Claude Code
    "Another language model started to solve this problem",  # Codex
    "I spoke to you previously about a number of things.",  # aider
    "Here is a summary of the conversation to date:",  # LangChain
)


def is_own_summary(text: str) -> bool:
    """Whether a block of text begins as a known client's summary does."""
    return text.lstrip().startswith(_OPENINGS)
