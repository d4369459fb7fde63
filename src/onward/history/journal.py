"""One session's log, kept in step with the store, which other processes may write to as well."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from onward.core.entries import AnyEntry, Boot, Call, Directive, Expiry, Flush, Node, Recall, Saved
from onward.core.frames import frame
from onward.core.held import Load
from onward.core.jsontext import Json
from onward.core.log import Log
from onward.core.message import Message, absent, text_part
from onward.store import Row, Store
from onward.store.directory import Found
from onward.store.leases import Lease
from onward.wire.base import Wire
from onward.wire.detect import wire_named

E = TypeVar("E", bound=AnyEntry)

_BATCH_MESSAGES = 100
"""Few enough to hold the store's lock for."""


class Journal:
    """The log's only writer. `announce` is told of each entry that it appends, other than a message."""

    def __init__(
        self, session: Found, store: Store, clock: Callable[[], float], announce: Callable[[AnyEntry], None]
    ) -> None:
        self.id, self.key = session.id, session.key
        self.store = store
        self.clock = clock
        self.log = Log()
        self._announce = announce
        self._loaders: dict[Wire, Load] = {}
        self.on_served_elsewhere: list[Callable[[], object]] = []
        """Called when the log shows that another process has taken a turn, to renew what is held in memory."""
        self._is_behind = False

    def catch_up(self, *, is_first: bool = False) -> list[AnyEntry]:
        """Read what other processes have written, and return it."""
        entries = list(self.store.entries(self.id, self.log.length))
        self.log.extend(entries)
        if is_first or self._is_behind or any(isinstance(entry, Node | Call) for entry in entries):
            self._is_behind = True  # Until all have been told: the store may fail halfway.
            for renew in self.on_served_elsewhere:
                renew()
            self._is_behind = False
        return entries

    def append(self, entry: E, lease: Lease | None = None) -> E:
        while not self.store.append(self.id, [(stamped := self._stamp(entry, 1), None)], lease):
            others = self.catch_up()
            # Two processes that serve the same history at once decide on the same rewrite, and one is enough.
            if isinstance(entry, Directive | Recall | Boot | Expiry):
                for other in others:
                    if (twin := replace(entry, id=other.id, at=other.at)) == other:
                        return twin
        self.log.extend([stamped])
        self._announce(stamped)
        return stamped

    def append_again(self, entry: E, since: int, lease: Lease | None) -> E:
        """Append an entry, unless an attempt that lost its connection has put it after the entry `since`."""
        for other in self.store.entries(self.id, since):
            if (twin := replace(entry, id=other.id)) == other:
                self.catch_up()
                return twin
        return self.append(entry, lease)

    def count_as_flushed(self, through: int) -> None:
        self.append(Saved(target=self.append(Flush(anchor=through)).id))

    def original(self, node: int) -> Json:
        return self.store.payload(self.id, node)

    def stored(self, node: int) -> Message:
        return wire_named(self.log.nodes[node].api).read(self.original(node))

    def message(self, node: int, wire: Wire) -> Message:
        """Read a stored message in the format that the conversation has now."""
        stored = self.stored(node)
        if self.log.nodes[node].api == wire.api:
            return stored
        # Formats split a tool round into different numbers of messages, so it goes as text.
        parts = [
            text_part(frame(f"tool-{part.kind}", part.text, tool=part.tool))
            if part.kind in ("call", "result")
            else part
            for part in stored.parts
        ]
        written = wire.write(stored.role, parts)
        return replace(wire.read(written[0]), fingerprint=stored.fingerprint) if written else absent(stored)

    def loader(self, wire: Wire) -> Load:
        """Return `message` for one format, always as the same object."""
        return self._loaders.setdefault(wire, partial(self.message, wire=wire))

    def place(
        self, wire: Wire, parent: int, messages: list[Message], *, born: int, is_side: bool, call: Call | None = None
    ) -> list[int]:
        """Find these messages below `parent`, appending those that are not there. `born` is for a leading reply."""
        ids: list[int] = []
        for start in range(0, len(messages) or 1, _BATCH_MESSAGES):
            batch = messages[start : start + _BATCH_MESSAGES]
            ids += self._place(wire, ids[-1] if ids else parent, batch, born, is_side, call)
            call = None
            if any(message.role != "assistant" for message in batch):
                born = 0
        return ids

    def _place(
        self, wire: Wire, parent: int, messages: list[Message], born: int, is_side: bool, call: Call | None
    ) -> list[int]:
        while True:
            rows: list[Row] = [(self._stamp(call, 1), None)] if call else []
            ids, answers = [parent], True
            for message in messages:
                answers = answers and message.role == "assistant"
                if not (found := self.log.child(ids[-1], message.fingerprint)):
                    found = self.log.length + len(rows) + 1
                    node = Node(
                        id=found,
                        at=self.clock(),
                        parent=ids[-1],
                        role=message.role,
                        fingerprint=message.fingerprint,
                        api=wire.api,
                        born=born if answers else 0,
                        is_side=is_side,
                    )
                    rows.append((node, message.payload))
                ids.append(found)
            if not rows or self.store.append(self.id, rows):
                self.log.extend(entry for entry, _ in rows)
                if call:
                    self._announce(rows[0][0])
                return ids[1:]
            self.catch_up()

    def _stamp(self, entry: E, offset: int) -> E:
        return replace(entry, id=self.log.length + offset, at=entry.at or self.clock())
