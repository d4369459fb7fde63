"""One line of a session as its client last presented it. Side calls and sub-agents each get their own."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

from onward.core.entries import PinChange
from onward.core.held import Load
from onward.core.ledger.gleanings import Gleaner
from onward.core.log import Branch, Log
from onward.core.matching.align import Match
from onward.core.matching.place import Place
from onward.core.message import Message
from onward.core.view import Audience, View
from onward.history.envelope import Envelope
from onward.history.incoming import Presented
from onward.history.request import Cached

_REMEMBERED_TURNS = 3


class Line:
    """A branch of the log, with the history and the envelope that its client last presented."""

    def __init__(self, envelope: Envelope) -> None:
        self.envelope = envelope
        self.presented = Presented(envelope.wire)
        self.branch = Branch()
        self.cached: deque[Cached] = deque(maxlen=_REMEMBERED_TURNS)
        self.is_main = True
        self.dropped = 0
        """How many of the branch's first messages the request left out."""
        self.is_one_turn = False
        self.notice = ""
        """What the next reply is to tell the user."""
        self.awaits_reply = False
        self.known_length = 0
        """The length of the log before the last request added to it."""
        self.withdrawn_head = 0
        self.asked = (0, 0)
        """The head of the last request, and the length of the log from which it was built."""
        self._replies: list[tuple[int, int]] = []
        self._stored = 0
        """How many of the branch's first messages are as stored, and not as presented."""
        self._gleaner = Gleaner()
        self._view: View | None = None
        self._changed_from = 0

    def view(self, log: Log, audience: Audience) -> View:
        if self._view:
            view = self._view.refresh(self._changed_from, audience)
        else:
            view = View(log, self.branch, audience, self._gleaner)
        if view is not self._view:
            behind = min(view.state.cut, self._stored)
            self.branch.messages.places[:behind] = self.branch.ids[:behind]
        self._view, self._changed_from = view, len(self.branch)
        return view

    def last_reply_before(self, index: int) -> tuple[int, int] | None:
        """Return where the last reply before this index begins: in the request, and on the branch."""
        count = bisect_left(self._replies, (index, 0))
        return self._replies[count - 1] if count else None

    def begin_at(self, log: Log, place: Place, load: Load) -> None:
        """Begin with what comes before a history's first run."""
        was_restored = self.branch.restored and load is self.branch.messages.load
        if place.is_restored and was_restored and self.branch.holds(place.parent):
            # Only the end changes, so the view need not be built again.
            self.truncate(self.branch.end_of(place.parent))
            self._replies.clear()
            self._changed_from = min(self._changed_from, self.branch.restored)
        else:
            self.restart(log, place.parent, load)
        length = len(self.branch)
        self.dropped = length if place.has_slid or place.is_restored else 0
        if place.has_slid:
            self.branch.slid = length
        if place.is_restored:
            self.branch.restored = length
        if place.head:
            self.branch.asides[length - 1] = list(place.head)

    def restart(self, log: Log, head: int, load: Load) -> None:
        """Begin with the messages that lead to `head`: as stored, not as once presented, as after a restart."""
        branch = self.branch
        if load is not branch.messages.load:
            branch.messages.load, self._gleaner, self._view, self._stored = load, Gleaner(), None, 0
        ids = branch.ids[: branch.end_of(head)] if branch.holds(head) else log.lineage(head)
        self.truncate(min(self._stored, len(ids)) if branch.holds(head) else 0)
        branch.messages.places += ids[len(branch) :]
        branch.ids, branch.asides, branch.slid, branch.restored = ids, {}, 0, 0
        self._replies.clear()
        self._stored, self._changed_from = len(ids), 0

    def truncate(self, length: int) -> None:
        branch = self.branch
        del branch.ids[length:], branch.messages.places[length:]
        branch.asides = {position: asides for position, asides in branch.asides.items() if position < length}
        while self._replies and self._replies[-1][1] >= length:
            self._replies.pop()
        self._changed_from, self._stored = min(self._changed_from, length), min(self._stored, length)

    def extend(self, match: Match, reply_at: int | None = None) -> None:
        branch, start = self.branch, len(self.branch)
        if reply_at is not None:
            self._replies.append((reply_at, start))
        branch.ids += match.ids
        branch.messages.places += match.messages
        for offset, asides in match.asides.items():
            branch.asides.setdefault(start + offset, []).extend(asides)

    def end_with(self, transient: Sequence[Message] = (), pending: Sequence[PinChange] = ()) -> None:
        self.branch.transient, self.branch.pending = list(transient), list(pending)
        self._changed_from = min(self._changed_from, len(self.branch))
