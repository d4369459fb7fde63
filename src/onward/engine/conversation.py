"""Following a client from request to request: which branch of the log it is on, and what is new."""

from collections.abc import Callable
from functools import cache, partial
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from onward.core.entries import Call, Checkpoint, Note, Reset
from onward.core.jsontext import Json
from onward.core.log import Branch
from onward.core.matching.align import Aligner, Match
from onward.core.matching.runs import Run, after_opening, durable_length, split_runs
from onward.core.message import Message
from onward.engine.envelope import Envelope
from onward.engine.journal import Journal
from onward.engine.thread import Presented, Thread
from onward.store import Store
from onward.wire.base import Wire
from onward.wire.detect import WIRES

_THREADS = 4
_ABANDONED_SECONDS = 600


class Overlap(NamedTuple):
    """The stored messages that a history matches. `is_whole` if it has the first one and no unknown reply."""

    branch: Branch
    has_slid: bool
    is_whole: bool


class _Location(NamedTuple):
    parent: int
    runs: list[Run]
    pending: list[Note]
    matches: list[Match]
    has_slid: bool


class Conversation(Journal):
    """The main line is the one that a session shows and compacts when no request says which is meant."""

    def __init__(self, key: str, store: Store, clock: Callable[[], float]) -> None:
        super().__init__(key, store, clock)
        self._threads: dict[int, Thread] = {}
        self._current: Thread | None = None
        self._stored_main = store.main_line(self.id)
        stored = self._stored_main or {"api": "openai-completions", "body": {}, "root": 0}
        self.main_envelope, self._main_root = Envelope(WIRES[stored["api"]], stored["body"]), stored["root"]
        self._main_length = len(self.log.lineage(self.log.heads.get(self._main_root, 0)))
        self._main_at = self.log.calls[-1].at if self.log.calls else clock()

    @property
    def thread(self) -> Thread:
        return self._current or self.follow_main()

    @property
    def branch(self) -> Branch:
        return self.thread.branch

    @property
    def envelope(self) -> Envelope:
        return self._current.envelope if self._current else self.main_envelope

    @property
    def is_new(self) -> bool:
        return self._stored_main is None

    @property
    def is_on_main(self) -> bool:
        return self.envelope is self.main_envelope

    def follow_main(self) -> Thread:
        self._current = self._threads.get(self._main_root)
        if self._current is None:
            self._current = self._threads[self._main_root] = Thread(self.main_envelope)
            self._restart(self._current, self.log.heads.get(self._main_root, 0), has_slid=False)
        return self._current

    def follow(self, thread: Thread) -> None:
        self._current = thread

    def overlap(self, wire: Wire, envelope: Json, history: list[Any]) -> Overlap:
        """Say how much of a history this session knows, changing nothing."""
        self.catch_up()
        presented = Presented(wire)
        presented.update(history)
        found = self._locate(presented, Envelope(wire, envelope))
        branch = Branch(self.log.lineage(found.matches[-1].ids[-1] if found.matches else 0))
        is_whole = not found.parent and not any(run.is_reply for run in found.runs[len(found.matches) :])
        return Overlap(branch, has_slid=found.has_slid, is_whole=is_whole)

    def present(self, wire: Wire, envelope: Json, history: list[Any]) -> None:
        """Move to the branch that a request holds, logging its new messages."""
        self.catch_up()
        thread = next((each for each in self._threads.values() if each.presented.begins(wire, history)), None)
        presented = thread.presented if thread else Presented(wire)
        known = (thread or self).envelope
        adopted = known if known.wire is wire and known.given == envelope else Envelope(wire, envelope)
        changed = presented.update(history)
        durable = durable_length(presented.messages)
        if thread and (resume := thread.last_reply_before(min(changed, durable))):
            runs, pending = split_runs(presented.messages, resume[0], durable, wire)
            thread.truncate(resume[1])
            matches = self._aligner(wire, runs).walk(thread.branch.head)
        else:
            parent, runs, pending, matches, has_slid = self._locate(presented, adopted)
            root = self.log.roots.get(parent or (matches[0].ids[0] if matches else 0))
            thread = thread or self._threads.get(root or -1) or Thread(adopted)
            self._restart(thread, parent, has_slid=has_slid, wire=wire)
        thread.presented, thread.envelope = presented, adopted
        try:
            self._follow(thread, runs, matches)
        except BaseException:
            thread.presented = Presented(wire)  # The branch is half built, so the next request starts afresh.
            raise
        thread.end_with(presented.messages[durable:], pending)
        self._enter(thread)

    def add_reply(self, thread: Thread, wire: Wire, messages: list[Message], born: int, call: Call) -> None:
        ids = self.place(wire, call.head, messages, born, call)
        if thread.branch.head == call.head and wire is thread.envelope.wire:
            thread.end_with()
            thread.extend(Match(ids, messages))
        self.follow(thread)

    def _aligner(self, wire: Wire, runs: list[Run]) -> Aligner:
        return Aligner(self.log, cache(partial(self.message, wire=wire)), runs)

    def _locate(self, presented: Presented, envelope: Envelope) -> _Location:
        messages, wire = presented.messages, presented.wire
        durable = durable_length(messages)
        if echoed := self._echoed_cuts(messages[0]) if messages else []:
            runs, pending = split_runs(messages, after_opening(messages), durable, wire)
            walks = ((through, self._aligner(wire, runs).walk(through)) for through in echoed)
            through, matches = max(walks, key=lambda walk: len(walk[1]))
            return _Location(through, runs, pending, matches, False)
        runs, pending = split_runs(messages, 0, durable, wire)
        aligner = self._aligner(wire, runs)
        matches = aligner.walk(0)
        # A side call that quotes the latest messages must not inherit what came before them.
        if any(run.is_reply for run in runs[len(matches) :]) and envelope.resembles(self.main_envelope):
            start, later = aligner.slide()
            if len(later) > len(matches):
                return _Location(start, runs, pending, later, True)
        return _Location(0, runs, pending, matches, False)

    def _echoed_cuts(self, first: Message) -> list[int]:
        """Recognise a view that comes back as history, from a loop that keeps what `prepare` returned."""
        if not first.text.startswith("<onward-checkpoint"):
            return []
        newest_first = reversed(self.log.directives)
        return [entry.through for entry in newest_first if isinstance(entry, Checkpoint) and entry.text == first.text]

    def _restart(self, thread: Thread, parent: int, *, has_slid: bool, wire: Wire | None = None) -> None:
        """Begin the thread's branch with the stored messages that lead to `parent`."""
        ids, old, wire = self.log.lineage(parent), thread.branch, wire or thread.envelope.wire
        shared = [
            m for m, a, b in zip(old.messages, old.ids, ids, strict=False) if a == b and wire is thread.envelope.wire
        ]
        messages = shared + [self.message(node, wire) for node in ids[len(shared) :]]
        thread.restart(ids, messages, len(ids) if has_slid else 0)

    def _follow(self, thread: Thread, runs: list[Run], matches: list[Match]) -> None:
        head = matches[-1].ids[-1] if matches else thread.branch.head
        for batch in (runs[len(matches) : len(matches) + 1], runs[len(matches) + 1 :]):
            # A reply that was never recorded answers the last request if it follows that request directly.
            born = thread.asked[1] if thread.asked[0] == head else 0
            ids = self.place(thread.envelope.wire, head, [message for run in batch for message in run.messages], born)
            head, remaining = ids[-1] if ids else head, iter(ids)
            matches = matches + [Match(list(islice(remaining, len(run.messages))), run.messages) for run in batch]
        for run, match in zip(runs, matches, strict=True):
            thread.extend(match, run.start if run.is_reply else None)
            if run.notes:
                self._take_up(run.notes, match.ids[-1])
            # A /new holds wherever it is presented, also on a branch that an edit further back has made.
            if run.reset_at and not any(isinstance(e, Reset) and e.anchor in match.ids for e in self.log.directives):
                self.append(Reset(anchor=match.ids[min(run.reset_at, len(match.ids)) - 1]))

    def _take_up(self, notes: list[Note], anchor: int) -> None:
        """Log the pins that a message follows, unless an earlier request has done so."""
        done = [(type(entry), entry.text) for entry in self.log.noted.get(anchor, ())]
        for note in notes:
            if (type(note), note.text) in done:
                done.remove((type(note), note.text))
            else:
                self.append(replace(note, anchor=anchor))

    def _enter(self, thread: Thread) -> None:
        root, now = thread.branch.ids[0] if thread.branch else 0, self.clock()
        others = [(key, each) for key, each in self._threads.items() if key != root and each is not thread]
        self._threads = dict([(root, thread), *others[: _THREADS - 1]])
        self._current, envelope = thread, thread.envelope
        is_deeper = len(thread.branch) > self._main_length + 2 or not self._main_length
        if not (is_deeper or now - self._main_at > _ABANDONED_SECONDS or envelope.resembles(self.main_envelope)):
            return
        if (envelope is not self.main_envelope or root != self._main_root) and (
            stored := envelope.stored() | {"root": root}
        ) != self._stored_main:
            self.store.save_main_line(self.id, stored)
            self._stored_main = stored
        self.main_envelope, self._main_root, self._main_length, self._main_at = envelope, root, len(thread.branch), now
