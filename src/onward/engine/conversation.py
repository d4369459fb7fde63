"""Following a client from request to request: which branch of the log it is on, and what is new."""

from collections.abc import Callable
from functools import cache
from itertools import islice, takewhile
from typing import Any

from msgspec.structs import replace

from onward.core.entries import Call, Checkpoint, Note
from onward.core.ledger.inherited import is_checkpoint
from onward.core.log import Branch
from onward.core.matching.align import Aligner, Match
from onward.core.matching.place import Past, Place, Placer, is_one_turn
from onward.core.matching.runs import Run, after_opening, durable_length, split_runs
from onward.core.message import Message
from onward.engine.carrying import carry_reset, take_up_commands, take_up_notes, typed_after, with_origin
from onward.engine.envelope import Envelope
from onward.engine.journal import Journal
from onward.engine.main_line import MainLine
from onward.engine.thread import Presented, Thread
from onward.engine.turn import Request
from onward.models.http import Endpoint
from onward.store import Store
from onward.wire.base import Wire

_THREADS = 4
_ENTRY_BYTES = 1_500


class Conversation(Journal):
    def __init__(self, key: str, store: Store, clock: Callable[[], float]) -> None:
        super().__init__(key, store, clock)
        self.main = MainLine(self)
        self.known_length = 0
        """The length of the log before the last request added to it."""
        self._threads: dict[int, Thread] = {}
        self._current: Thread | None = None
        self._may_lag = False
        """Whether another process has taken a turn since this one was last on the main line."""
        self.on_served_elsewhere.append(self._served_elsewhere)

    def _served_elsewhere(self) -> None:
        self._may_lag = True
        self.main.reload()

    @property
    def thread(self) -> Thread:
        return self._current or self.follow_main()

    @property
    def branch(self) -> Branch:
        return self.thread.branch

    @property
    def envelope(self) -> Envelope:
        return self._current.envelope if self._current else self.main.envelope

    @property
    def weight_bytes(self) -> int:
        """Roughly the memory that it takes."""
        return _ENTRY_BYTES * self.log.length + sum(each.presented.size_bytes for each in [*self._threads.values()])

    @property
    def rival_heads(self) -> list[int]:
        """The ends of lines other than the main one, with which the client may go on."""
        threads = (each for each in self._threads.values() if not each.is_main and 0 < len(each.branch) <= 2)
        # With no instructions, an edit of the first message looks like a side call until it is continued.
        heads = [each.branch.head for each in threads if each.envelope.matches(self.main.envelope)]
        return [head for head in (self.main.displaced_head, *heads) if head]

    def follow_main(self) -> Thread:
        thread = self._threads.get(self.main.root)
        if thread is None or not thread.is_main or (self._may_lag and not thread.branch.holds(self.main.head)):
            thread = self._threads[self.main.root] = self.stored_thread(self.main.head)
        if typed := typed_after(self.log, thread.branch.head):
            thread.branch.pending = typed
        self._current = thread
        return thread

    def stored_thread(self, head: int) -> Thread:
        """Return a branch of the main line as the log has it, for work that comes with no request."""
        thread = Thread(self.main.envelope)
        thread.restart(self.log, head, self.loader(self.main.envelope.wire))
        call = self.log.last_call(self.main.root)
        if call and not call.is_one_turn and thread.branch.holds(call.head):
            thread.branch.slid = call.dropped
        return thread

    def follow(self, thread: Thread) -> None:
        self._current = thread

    def shared_branch(self, envelope: Envelope, history: list[Any]) -> Branch:
        """Return the stored messages with which a history begins, changing nothing."""
        presented = Presented(envelope.wire)
        presented.update(history, is_parsed=True)
        place, _ = self._locate(presented, envelope, may_be_partial=False)
        return Branch(self.log.lineage(place.matches[-1].ids[-1] if place.matches and not place.has_slid else 0))

    def unread(self, request: Request) -> int:
        """Count the messages of a parsed request that `present` would have to go through."""
        thread = self._thread_of(request)
        return thread.presented.unread(request.history) if thread else len(request.history)

    def present(self, request: Request) -> None:
        """Move to the branch that a request holds, logging its new messages."""
        self.catch_up()
        self.known_length = self.log.length
        wire, envelope, thread = request.wire, request.envelope, self._thread_of(request)
        presented = thread.presented if thread else Presented(wire)
        known = (thread or self).envelope
        adopted = known if known.wire is wire and known.given == envelope else Envelope(wire, envelope)
        known_count = len(presented.messages)
        changed = presented.update(request.history, is_parsed=request.is_parsed)
        durable = durable_length(presented.messages)
        if thread and (resume := self._resumption(thread, min(changed, durable), known_count)):
            runs, pending = split_runs(presented.messages, resume[0], durable, wire)
            thread.truncate(resume[1])
            place = Place(thread.branch.head, runs, self._aligner(wire, runs).walk(thread.branch.head))
            thread.is_one_turn = thread.is_one_turn and is_one_turn(presented.messages)
        else:
            place, pending = self._locate(presented, adopted, may_be_partial=request.sender.may_be_partial)
            root = self.log.roots.get(place.parent or (place.matches[0].ids[0] if place.matches else 0))
            thread = thread or self._threads.get(root or -1) or Thread(adopted)
            thread.begin_at(self.log, place, self.loader(wire))
            thread.is_one_turn = place.is_restored or (not place.parent and is_one_turn(presented.messages))
        thread.presented, thread.envelope = presented, adopted
        try:
            self._follow(thread, place)
        except BaseException:
            thread.presented = Presented(wire)  # The branch is half built, so the next request starts afresh.
            raise
        thread.end_with(presented.messages[durable:], [with_origin(self.log, note) for note in pending])
        self._enter(thread, request.client)

    def add_reply(self, thread: Thread, wire: Wire, messages: list[Message], born: int, call: Call) -> None:
        ids = self.place(wire, call.head, messages, born=born, is_side=not thread.is_main, call=call)
        if thread.branch.head == call.head and wire is thread.envelope.wire:
            thread.end_with()
            thread.extend(Match(ids, messages))
        self.follow(thread)

    def _thread_of(self, request: Request) -> Thread | None:
        threads = self._threads.values()
        return next((each for each in threads if each.presented.begins(request.wire, request.history)), None)

    def _aligner(self, wire: Wire, runs: list[Run]) -> Aligner:
        return Aligner(self.log, cache(self.loader(wire)), runs)

    def _resumption(self, thread: Thread, changed: int, known_count: int) -> tuple[int, int] | None:
        """Return the reply from which a thread's next request can be matched, if it begins where the last one did."""
        messages = thread.presented.messages
        if thread.is_one_turn and thread.dropped:
            return None
        # A window that has moved on can begin with the same words, if they have been said more than once.
        is_extended = changed >= known_count and len(messages) > known_count
        if not is_extended and self._is_repeated(thread, messages[0]):
            return None
        return thread.last_reply_before(changed)

    def _is_repeated(self, thread: Thread, first: Message) -> bool:
        """A message that follows a pin is logged under another fingerprint, so a window is searched too."""
        window = thread.branch.messages[thread.dropped + 1 :] if thread.dropped else []
        is_in_window = any(message.parts == first.parts for message in window)
        return is_in_window or len(self.log.with_fingerprint.get(first.fingerprint, ())) > 1

    def _locate(self, presented: Presented, envelope: Envelope, *, may_be_partial: bool) -> tuple[Place, list[Note]]:
        """Also return the pins that no message follows yet."""
        messages, wire = presented.messages, presented.wire
        durable = durable_length(messages)
        if echoed := self._echoed_cuts(messages[0]) if messages else []:
            runs, pending = split_runs(messages, after_opening(messages), durable, wire)
            places = (Place(through, runs, self._aligner(wire, runs).walk(through)) for through in echoed)
            return max(places, key=lambda place: len(place.matches)), pending
        runs, pending = split_runs(messages, 0, durable, wire)
        past, load = self._past(presented), cache(self.loader(wire))
        may_be_partial = (may_be_partial or past.was_restored) and envelope.matches(self.main.envelope)
        placer = Placer(self.log, load, past, messages[:durable], runs, may_be_partial=may_be_partial)
        # A side call that quotes the latest messages must not inherit what came before them.
        return placer.on_main_line() if envelope.is_variant_of(self.main.envelope) else placer.from_root(), pending

    def _past(self, presented: Presented) -> Past:
        """Add what the log does not show of the main line's last request, which may have had no reply."""
        past, main = self.main.past, self._threads.get(self.main.root)
        if main is None or not main.presented.messages:
            return past
        call = past.call
        if call and main.branch.head == past.head and self.log.nodes[past.head].role != "assistant":
            call = replace(call, is_one_turn=main.is_one_turn)
        return Past(past.head, call, has_same_start=main.presented is presented)

    def _echoed_cuts(self, first: Message) -> list[int]:
        """Recognise a view that comes back as history, from a loop that keeps what `prepare` returned."""
        if not is_checkpoint(first):
            return []
        newest_first = reversed(self.log.directives)
        return [entry.through for entry in newest_first if isinstance(entry, Checkpoint) and entry.text == first.text]

    def _follow(self, thread: Thread, place: Place) -> None:
        wire, log, runs, matches = thread.envelope.wire, self.log, place.runs, place.matches
        head = matches[-1].ids[-1] if matches else thread.branch.head
        root = log.roots.get(head or (runs and log.child(0, runs[0].messages[0].fingerprint)) or 0)
        previous_head = log.heads.get(root or 0) or self.main.head
        length = len(thread.branch) + sum(len(run.messages) for run in runs)
        thread.is_main = self.main.yields_to(thread.envelope, root, length, runs, has_stored=bool(head))
        thread.branch.is_apart = not thread.is_main and root != self.main.root and self._is_foreign(thread.envelope)
        if any(message.fingerprint not in log.with_fingerprint for message in place.head):
            self.place(wire, place.parent, place.head, born=0, is_side=True)
        for batch in (runs[len(matches) : len(matches) + 1], runs[len(matches) + 1 :]):
            # A reply that was never recorded answers the last request if it follows that request directly.
            born = thread.asked[1] if thread.asked[0] == head else 0
            messages = [message for run in batch for message in run.messages]
            ids = self.place(wire, head, messages, born=born, is_side=not thread.is_main)
            head, remaining = ids[-1] if ids else head, iter(ids)
            matches = matches + [Match(list(islice(remaining, len(run.messages))), run.messages) for run in batch]
        for run, match in zip(runs, matches, strict=True):
            thread.extend(match, run.start if run.is_reply else None)
            if run.notes or run.reset_at:
                take_up_commands(self, run, match.ids, previous_head)
        is_from_start = len(thread.branch) - sum(len(each.ids) for each in matches) == thread.dropped
        if runs and is_from_start and (thread.dropped or place.replaced):
            self._take_up_slid_notes(thread, place, matches[0].ids[-1], previous_head)
        carry_reset(self, thread.branch, previous_head)

    def _take_up_slid_notes(self, thread: Thread, place: Place, first: int, previous_head: int) -> None:
        """Keep the pins whose commands slid off before a message took them up, or whose message has been edited.

        A window may be placed too far back, so it also keeps those of the messages that it has left.
        """
        log, presented = self.log, {note.text for run in place.runs for note in run.notes}
        left = list(takewhile(lambda node: not thread.branch.holds(node), log.ancestry(previous_head)))
        is_window = thread.dropped and log.roots.get(previous_head) == log.roots[first]
        notes = typed_after(log, place.parent)
        notes += [note for node in (left[::-1] if is_window else place.replaced) for note in log.noted.get(node, ())]
        notes += typed_after(log, previous_head)
        unique = {(type(note), note.text): note for note in notes if note.text not in presented}
        take_up_notes(self, list(unique.values()), first)

    def _is_foreign(self, envelope: Envelope) -> bool:
        return self.main.is_established and not envelope.is_variant_of(self.main.envelope)

    def _enter(self, thread: Thread, client: Endpoint | None) -> None:
        root = thread.branch.ids[0] if thread.branch else 0
        others = [(key, each) for key, each in self._threads.items() if key != root and each is not thread]
        self._threads = dict([(root, thread), *others[: _THREADS - 1]])
        self._current = thread
        if thread.is_main:
            self.main.move(thread.envelope, root, client)
            self._may_lag = False
