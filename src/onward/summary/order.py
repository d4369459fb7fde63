"""What goes into the writer, and what comes out."""

from typing import Protocol, TypeVar

from msgspec import Struct

from onward.core.entries import Answer, Chunk, Draft, Housekeeping
from onward.core.errors import SummaryError
from onward.core.plan import Plan
from onward.history.request import Cached
from onward.models.access import Access
from onward.summary.prompts import Form

Paid = TypeVar("Paid", Housekeeping, Chunk)

NO_MODEL = (
    "No model is named for summaries and notes, so none is called and automatic cuts have no summary. "
    "Pass your SDK client to Session as client=, or set compaction.model."
)


class Order(Struct, frozen=True, kw_only=True):
    """A plan, with the conversation's own model, credential and cache as they were when it was made.

    The cached request shows the messages from `shown_from` on. A flush may spend `notes_tokens`, and is part of the
    call if `notes_from` says where it starts. `handover` is a plan to try first, for a reset in place of a summary.
    """

    plan: Plan
    access: Access
    cached: Cached | None = None
    warm_thinking_tokens: int = 0
    shown_from: int = 0
    focus: str = ""
    only_model: str | None = None
    is_manual: bool = False
    notes_tokens: int = 0
    notes_from: int | None = None
    handover: Plan | None = None

    @property
    def form(self) -> Form:
        if self.handover:
            return "handover"
        return "summary" if self.plan.summary_tokens else "notes"


class Written(Struct, frozen=True):
    """A draft and its notes, which are None if none were asked for."""

    draft: Draft
    notes: tuple[str, ...] | None = None


class JobStore(Protocol):
    """Where the writer saves each call that it has paid for, and finds the parts that an earlier job finished."""

    async def save(self, entry: Paid) -> Paid: ...
    async def chunk(self, digest: str) -> Answer | None: ...
    def progress(self, text: str) -> None: ...
    def warn(self, message: str) -> None: ...


class NoSummaryError(SummaryError):
    """Every model failed. None is worth asking again for `wait_seconds`."""

    def __init__(self, cause: str, wait_seconds: float) -> None:
        super().__init__(cause, wait_seconds)
        self.cause = cause
        self.wait_seconds = wait_seconds

    def __str__(self) -> str:
        return f"No summary was written, and the conversation is unchanged. {self.cause}"
