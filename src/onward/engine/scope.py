"""What a door may read of a session, and how it says which line it means."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from onward.config import AgentSettings
from onward.core.budget import Budget
from onward.core.errors import InputError
from onward.core.frames import position_of
from onward.core.jsontext import Json
from onward.engine.measure import Reading
from onward.engine.resets import TimedResets
from onward.history.envelope import Envelope
from onward.history.line import Line
from onward.history.lines import Lines
from onward.models.access import Access
from onward.store.directory import Owner
from onward.workspace.workspace import Workspace


class Scope(NamedTuple):
    """What an action works on. By default that is the main line, with the access of its last request.

    `Engine.present` gives a chat command its request's `line` and `access`, and an agent's handle gives a `lane`.
    `user` must be the session's end user. What the owner asks for may spend the keys in the settings.
    A `budget` replaces the model's.
    """

    line: Line | None = None
    access: Access | None = None
    lane: int = 0
    user: str | None = None
    is_owner: bool = False
    budget: Budget | None = None


MAIN = Scope()


class Overview(NamedTuple):
    """A session as its last step left it. Any thread may read this."""

    owner: Owner | None
    workspace: Workspace | None
    flushes: bool
    is_flush_pending: bool
    envelope: Envelope
    is_new: bool
    is_established: bool
    has_endpoint: bool
    weight_bytes: int


class History:
    """A session, lent to a reader for one step. The reader must change nothing, and keep nothing that can change."""

    def __init__(
        self, lines: Lines, settings: AgentSettings, resets: TimedResets, measure: Callable[[], Reading]
    ) -> None:
        self.settings = settings
        self.log, self.main = lines.journal.log, lines.main_line
        self.stored, self.loader = lines.journal.stored, lines.journal.loader
        self.shared_branch = lines.shared_branch
        self.may_reset_be_due = resets.may_be_due
        self._original = lines.journal.original
        self._measure = cache(measure)

    @property
    def reading(self) -> Reading:
        return self._measure()

    def original(self, handle: str) -> Json:
        """Return a message of the branch, as it was received."""
        position, ids = position_of(handle), self.reading.view.branch.ids
        if position is None or position >= len(ids):
            raise InputError(f'This conversation has no message "{handle}". Handles look like m12.')
        return self._original(ids[position])

    def unanswered(self) -> list[Json]:
        """Return the messages at the end of the context that the model has yet to answer."""
        view = self.reading.view
        messages, start = view.branch.messages, len(view.branch)
        while start > view.state.floor and messages[start - 1].role != "assistant":
            start -= 1
        return [message.payload for message in messages[start:] if message.payload]
