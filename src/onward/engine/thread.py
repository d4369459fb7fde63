"""One line of a session as its client last presented it. Side calls and sub-agents each get their own."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onward.core.commands import NOTICE_PATTERN
from onward.core.entries import Note
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.log import Branch, Log
from onward.core.matching.align import Match
from onward.core.message import Message
from onward.core.view import Audience, View
from onward.engine.envelope import Envelope
from onward.engine.snapshots import first_difference, plain, snapshot
from onward.wire.base import Wire

if TYPE_CHECKING:
    from onward.engine.turn import Cached

_REMEMBERED_TURNS = 3


class Presented:
    """A request's history, read once for as long as it stays the same."""

    def __init__(self, wire: Wire) -> None:
        self.wire = wire
        self.messages: list[Message] = []
        self.payloads: list[Json] = []
        """As they were given, but as plain JSON."""
        self._copies: list[Any] = []

    def begins(self, wire: Wire, history: list[Any]) -> bool:
        return wire is self.wire and bool(history) and self._copies[:1] == history[:1]

    def update(self, history: list[Any]) -> int:
        """Read what has changed, and return where the changes begin."""
        start = first_difference(history, self._copies)
        read = [self._read(history, index) for index in range(start, len(history))]
        self.messages[start:] = [message for message, _, _ in read]
        self.payloads[start:] = [payload for _, payload, _ in read]
        self._copies[start:] = [copy for _, _, copy in read]
        return start

    def _read(self, history: list[Any], index: int) -> tuple[Message, Json, Any]:
        given = history[index]
        if index < len(self._copies) and given == self._copies[index]:
            return self.messages[index], self.payloads[index], self._copies[index]
        payload = plain(given)
        return read_message(self.wire, payload, index), payload, payload if payload == given else snapshot(given)


def read_message(wire: Wire, payload: Json, index: int) -> Message:
    try:
        message = wire.read(payload)
    except InputError as error:
        raise InputError(f"Message {index + 1} of the history: {error}") from None
    if message.role == "assistant" and NOTICE_PATTERN.match(message.text):
        return wire.read(payload | {"content": _without_notice(payload["content"])})
    return message


def _without_notice(content: Any) -> Any:
    if isinstance(content, str):
        return NOTICE_PATTERN.sub("", content)
    return [block | {"text": _without_notice(block["text"])} if block.get("text") else block for block in content]


class Thread:
    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self.presented = Presented(envelope.wire)
        self.branch = Branch()
        self.cached: deque[Cached] = deque(maxlen=_REMEMBERED_TURNS)
        self.is_main = True
        self.stored: dict[int, Message] = {}
        """The messages before those that are presented."""
        self.notice = ""
        self.asked = (0, 0)
        """The head of the last request, and the length of the log from which it was built."""
        self._replies: list[tuple[int, int]] = []
        self._view: View | None = None
        self._changed_from = 0

    def view(self, log: Log, audience: Audience) -> View:
        view = self._view.refresh(self._changed_from, audience) if self._view else View(log, self.branch, audience)
        self._view, self._changed_from = view, len(self.branch)
        return view

    def last_reply_before(self, index: int) -> tuple[int, int] | None:
        """Return where the last reply before this index begins: in the request, and on the branch."""
        count = bisect_left(self._replies, (index, 0))
        return self._replies[count - 1] if count else None

    def restart(self, ids: list[int], messages: list[Message], slid: int) -> None:
        self.truncate(0)
        self.branch.asides.clear()
        self.branch.slid = slid
        self.extend(Match(ids, messages))

    def truncate(self, length: int) -> None:
        branch = self.branch
        del branch.ids[length:], branch.messages[length:]
        branch.asides = {position: asides for position, asides in branch.asides.items() if position < length}
        while self._replies and self._replies[-1][1] >= length:
            self._replies.pop()
        self._changed_from = min(self._changed_from, length)

    def extend(self, match: Match, reply_at: int | None = None) -> None:
        branch, start = self.branch, len(self.branch)
        if reply_at is not None:
            self._replies.append((reply_at, start))
        branch.ids += match.ids
        branch.messages += match.messages
        for offset, asides in match.asides.items():
            branch.asides.setdefault(start + offset, []).extend(asides)

    def end_with(self, transient: Sequence[Message] = (), pending: Sequence[Note] = ()) -> None:
        self.branch.transient, self.branch.pending = list(transient), list(pending)
        self._changed_from = min(self._changed_from, len(self.branch))
