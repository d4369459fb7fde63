"""The line that a session shows and compacts when no request says which is meant."""

from collections.abc import Sequence
from itertools import islice
from math import inf

from onward.core.jsontext import Json
from onward.core.matching.place import Past
from onward.core.matching.runs import Run
from onward.core.message import Message
from onward.history.envelope import Envelope
from onward.history.journal import Journal
from onward.models.access import Access, Grant
from onward.models.http import Endpoint
from onward.wire.detect import CHAT, WIRES

_ABANDONED_SECONDS = 600
_FIRST_EXCHANGE_MESSAGES = 2
_SHORTEST_QUOTE, _QUOTE_CHARACTERS = 16, 80


class MainLine:
    """Which line is the main one, as the store records it, and the rules by which another takes its place."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.endpoint: Endpoint | None = None
        """That of its last request, for work that comes with none. Its credential is kept nowhere else."""
        self.grant: Grant | None = None
        self._at: float | None = None
        self._adopt(None)

    def reload(self) -> None:
        """Take over whatever another process has made the main line."""
        if (stored := self._journal.store.main_line(self._journal.id)) != self._stored:
            before = (self.server, self.envelope.wire)
            self._adopt(stored)
            if before != (self.server, self.envelope.wire):
                self.endpoint = None
        log = self._journal.log
        if self._at is None:
            self._at = log.calls[-1].at if log.calls else self._journal.clock()
        elif self.head:
            self._at = max(self._at, log.nodes[self.head].at)

    def _adopt(self, stored: Json | None) -> None:
        self._stored = stored
        stored = stored or {"api": CHAT.api, "body": {}, "root": 0}
        self.envelope = Envelope(WIRES[stored["api"]], stored["body"])
        self.root: int = stored["root"]
        self.server: str = stored.get("server", "")
        """Where its requests go, if Onward sends them."""

    @property
    def is_new(self) -> bool:
        return self._stored is None

    @property
    def head(self) -> int:
        return self._journal.log.heads.get(self.root, 0)

    @property
    def past(self) -> Past:
        return Past(self.head, self._journal.log.last_call(self.root))

    @property
    def is_established(self) -> bool:
        """One exchange may itself have been a side call."""
        return self._journal.log.depths.get(self.head, 0) > _FIRST_EXCHANGE_MESSAGES

    @property
    def displaced_head(self) -> int:
        """Return the end of the line that this one has only just replaced, to which the client may yet return."""
        log = self._journal.log
        roots = (log.roots[call.head] for call in reversed(log.latest_calls()) if not log.nodes[call.head].is_side)
        return 0 if self.is_established else next((log.heads[root] for root in roots if root != self.root), 0)

    def is_quoted_by(self, messages: Sequence[Message]) -> bool:
        """Whether a new history speaks of this line's first or last exchange, as a request for a title does."""
        if not self.head:
            return False
        log = self._journal.log
        ends = {self.root, *log.children.get(self.root, ())[-1:], *islice(log.ancestry(self.head), 2)}
        return _quotes(messages, list(map(self._load, ends)))

    def _load(self, node: int) -> Message:
        return self._journal.loader(self.envelope.wire)(node)

    def yields_to(
        self, envelope: Envelope, root: int | None, length: int, runs: list[Run], *, has_stored: bool
    ) -> bool:
        """Whether a request continues or replaces the main line, which a side call does not."""
        if not self.root:
            return True
        if root != self.root and not has_stored:
            replies = [run.messages[-1] for run in runs if run.is_reply]
            if not replies:
                messages = [message for run in runs for message in run.messages]
                if not self.is_established and _quotes([self._load(self.root)], messages):
                    return True  # A side call came first, such as the request for its title.
                # A new conversation looks like a side call, unless it has the main line's own instructions.
                is_alike = envelope.instruction_tokens > 0 and envelope.resembles(self.envelope)
                is_free = not self.is_established and self._is_abandoned()
                return (is_alike or is_free) and not self.is_quoted_by(messages)
            is_known = replies[-1].fingerprint in self._journal.log.with_fingerprint
            if not (self.is_established or is_known or replies[-1].has("call")):
                return True  # A conversation from elsewhere, whose side call came first.
        is_longer = length > self._journal.log.depths.get(self.head, 0) + 2
        is_alike = envelope.is_variant_of(self.envelope) if root == self.root else envelope.resembles(self.envelope)
        return is_alike or is_longer or self._is_abandoned()

    def _is_abandoned(self) -> bool:
        self._at = min(self._at or inf, now := self._journal.clock())  # The clock may have been put back.
        return now - self._at > _ABANDONED_SECONDS

    def move(self, envelope: Envelope, root: int, access: Access) -> None:
        server = access.server
        if envelope is not self.envelope or (root, server) != (self.root, self.server):
            stored = envelope.stored() | {"root": root, "server": server}
            if stored != self._stored:
                self._journal.store.save_main_line(self._journal.id, stored)
                self._stored = stored
        self.envelope, self.root, self.server = envelope, root, server
        self.endpoint, self.grant = access.endpoint, access.grant
        self._at = self._journal.clock()


def _quotes(messages: Sequence[Message], others: Sequence[Message]) -> bool:
    quotes = [text[:_QUOTE_CHARACTERS] for each in others if len(text := each.text.strip()) >= _SHORTEST_QUOTE]
    return any(message.text.find(quote) > 0 for message in messages for quote in quotes)
