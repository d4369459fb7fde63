"""One session's log and the branch that its client is on, kept in step with the store."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from onward.core.entries import AnyEntry, Node
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.core.log import Branch, Log
from onward.core.message import Message
from onward.core.view import Audience, View
from onward.engine.echo import Echo
from onward.engine.envelope import Envelope
from onward.engine.snapshots import differences, plain, snapshot
from onward.store.sqlite import Row, Store
from onward.wire.base import Wire
from onward.wire.detect import WIRES

E = TypeVar("E", bound=AnyEntry)


class Conversation:
    def __init__(self, key: str, store: Store, clock: Callable[[], float]) -> None:
        self.key = key
        self.clock = clock
        self.log = Log()
        self.branch = Branch()
        self._store = store
        self._id, self._stored_envelope = store.open_session(key)
        self._presented: list[Any] = []
        self._view: View | None = None
        self._changed_from = 0
        self.echo: Echo | None = None
        self._asked = (0, 0)
        self.envelope = Envelope(WIRES["openai-completions"], {})
        self.is_new = self._stored_envelope is None
        self.catch_up()
        if self._stored_envelope:
            self.envelope = Envelope(WIRES[self._stored_envelope["api"]], self._stored_envelope["body"])
            self._restore()

    def catch_up(self) -> None:
        """Read what other processes have appended."""
        self.log.extend(self._store.entries(self._id, self.log.length))

    def append(self, entry: E) -> E:
        while not self._write([(stamped := self._stamp(entry, 1), None)]):
            pass
        return stamped

    def original(self, message_id: int) -> Json:
        return self._store.payloads(self._id, [message_id])[0]

    def view(self, audience: Audience) -> View:
        view = self._view
        view = view.refresh(self._changed_from, audience) if view else View(self.log, self.branch, audience)
        self._view, self._changed_from = view, len(self.branch)
        return view

    def present(self, wire: Wire, envelope: Json, history: list[Any]) -> None:
        """Move to the branch that a request holds, logging its new messages."""
        self.catch_up()
        if wire is not self.envelope.wire:
            self._truncate(0)
        if self.is_new or wire is not self.envelope.wire or envelope != self.envelope.given:
            self._adopt(Envelope(wire, envelope))
        shared = min(len(history), len(self.branch))
        for index in differences(history, self._presented):
            message, copy = self._read(wire, history, index)
            if message.fingerprint != self.branch.messages[index].fingerprint:
                shared = index
                break
            self.branch.messages[index], self._presented[index] = message, copy
            self._changed_from = min(self._changed_from, index)
        new = [self._read(wire, history, index) for index in range(shared, len(history))]
        self._truncate(shared)
        # A reply that was never recorded answers the last request if it follows that request directly.
        born = self._asked[1] if self._asked[0] == self.branch.head else 0
        self._extend(self._place(wire, self.branch.head, [message for message, _ in new], born), new)

    def sending(self, view: View) -> None:
        """Note the view that is about to be sent."""
        self._asked = (self.branch.head, self.log.length)
        self.remember(view)

    def remember(self, view: View) -> None:
        if view.totals.altered:
            self.echo = Echo(view, self._presented)

    def add_reply(self, wire: Wire, head: int, messages: list[Message], born: int, call: AnyEntry) -> None:
        ids = self._place(wire, head, messages, born, call)
        if self.branch.head == head and wire is self.envelope.wire:
            self._extend(ids, [(message, message.payload) for message in messages])

    def _restore(self) -> None:
        wire = self.envelope.wire
        ids = self.log.lineage(self.log.head)
        messages = []
        for message_id, payload in zip(ids, self._store.payloads(self._id, ids), strict=True):
            stored = WIRES[self.log.nodes[message_id].api].read(payload)  # type: ignore[index]
            if self.log.nodes[message_id].api != wire.api:
                written = wire.write(stored.role, stored.parts)
                stored = replace(wire.read(written[0]) if written else stored, fingerprint=stored.fingerprint)
            messages.append((stored, stored.payload))
        self._extend(ids, messages)

    def _adopt(self, envelope: Envelope) -> None:
        if (stored := envelope.stored()) != self._stored_envelope:
            self._store.save_envelope(self._id, stored)
        self.envelope, self._stored_envelope, self.is_new = envelope, stored, False

    @staticmethod
    def _read(wire: Wire, history: list[Any], index: int) -> tuple[Message, Any]:
        """Return a message, and a copy of what was given to compare with the next request."""
        try:
            payload = plain(history[index])
            return wire.read(payload), payload if payload == history[index] else snapshot(history[index])
        except InputError as error:
            raise InputError(f"Message {index + 1} of the history: {error}") from None

    def _place(self, wire: Wire, parent: int, messages: list[Message], born: int, *first: AnyEntry) -> list[int]:
        """Find these messages in the tree, appending those that are not there."""
        while True:
            rows: list[Row] = [(self._stamp(entry, offset), None) for offset, entry in enumerate(first, 1)]
            ids = [parent]
            now, answers = self.clock(), True
            for message in messages:
                answers = answers and message.role == "assistant"
                if not (found := self.log.child(ids[-1], message.fingerprint)):
                    found = self.log.length + len(rows) + 1
                    node = Node(
                        id=found,
                        at=now,
                        parent=ids[-1],
                        fingerprint=message.fingerprint,
                        api=wire.api,
                        born=born * answers,
                    )
                    rows.append((node, message.payload))
                ids.append(found)
            if not rows or self._write(rows):
                return ids[1:]

    def _stamp(self, entry: E, offset: int) -> E:
        return replace(entry, id=self.log.length + offset, at=entry.at or self.clock())

    def _write(self, rows: list[Row]) -> bool:
        if not self._store.append(self._id, rows):
            self.catch_up()
            return False
        self.log.extend(entry for entry, _ in rows)
        return True

    def _truncate(self, length: int) -> None:
        del self.branch.ids[length:], self.branch.messages[length:], self._presented[length:]
        self._changed_from = min(self._changed_from, length)

    def _extend(self, ids: list[int], messages: list[tuple[Message, Any]]) -> None:
        self.branch.ids += ids
        self.branch.messages += [message for message, _ in messages]
        self._presented += [copy for _, copy in messages]
