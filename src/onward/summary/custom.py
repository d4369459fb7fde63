"""The interface for a summariser of one's own."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct

from onward.core.jsontext import Json


class SummaryRequest(Struct, frozen=True, kw_only=True):
    """What to summarise: `messages` in the conversation's own format, and the same as text in `transcript`."""

    messages: tuple[Json, ...]
    transcript: str
    previous_summary: str
    instructions: str
    focus: str
    max_tokens: int


class Summariser(Protocol):
    def summarise(self, request: SummaryRequest) -> str | Awaitable[str]:
        """Return one summary that replaces the previous one and the messages, or raise. It may be `async`."""


SummariserSource = Summariser | Callable[[SummaryRequest], str | Awaitable[str]]
