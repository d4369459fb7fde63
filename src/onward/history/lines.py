"""A session's lines, and placing a request on one.

A line is one conversation that a client holds in the session: the main one, or a side call such as a request for a
title. Each has a branch of the log's message tree, the history as it was last presented, and a cached view. `place`
finds the line that a request continues and logs what is new in it. `main` gives the main line to work that comes with
no request. There is no current line: whoever needs one is handed it.

All of this is derived from the log and can be built again. It is changed only in the engine's steps, one at a time,
on a worker thread of the store.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain, islice, takewhile
from typing import Any

from msgspec.structs import replace

from onward.core.entries import Call, Checkpoint, PinChange
from onward.core.errors import InputError
from onward.core.lanes import head_of, lane_of
from onward.core.ledger.inherited import is_checkpoint
from onward.core.log import Branch
from onward.core.matching.align import Aligner, Match
from onward.core.matching.place import Past, Place, Placer, is_one_turn
from onward.core.matching.runs import Run, after_opening, durable_length, split_runs
from onward.core.message import Message
from onward.history.envelope import Envelope
from onward.history.incoming import Presented
from onward.history.journal import Journal
from onward.history.line import Line
from onward.history.main_line import MainLine
from onward.history.pins_and_resets import carry_reset, take_up_commands, take_up_notes, typed_after, with_origin
from onward.history.request import Request
from onward.models.access import Access, Grant
from onward.models.http import Endpoint
from onward.wire.base import Wire

_LINES = 4
_ENTRY_BYTES = 1_500


AccessTo = Callable[[str, Wire, Endpoint | None, Grant | None], Access]


class Lines:
    def __init__(self, journal: Journal, access_to: AccessTo) -> None:
        self.journal, self.log = journal, journal.log
        self.main_line = MainLine(journal)
        self._access_to = access_to
        self._lines: dict[int, Line] = {}
        """By their first message, the latest first."""
        self._may_lag = False
        """Whether another process has taken a turn since this one was last on the main line."""
        journal.on_served_elsewhere.append(self._served_elsewhere)

    def _served_elsewhere(self) -> None:
        self._may_lag = True
        self.main_line.reload()
        for line in self._lines.values():
            line.awaits_reply = False

    @property
    def weight_bytes(self) -> int:
        """Roughly the memory that it takes."""
        return _ENTRY_BYTES * self.log.length + sum(each.presented.size_bytes for each in self._lines.values())

    @property
    def rival_heads(self) -> list[int]:
        """The ends of lines other than the main one, with which the client may go on."""
        lines = (each for each in self._lines.values() if not each.is_main and 0 < len(each.branch) <= 2)
        # With no instructions, an edit of the first message looks like a side call until it is continued.
        heads = [each.branch.head for each in lines if each.envelope.matches(self.main_line.envelope)]
        return [head for head in (self.main_line.displaced_head, *heads) if head]

    def main(self) -> Line:
        line = self._lines.get(self.main_line.root)
        if line is None or not line.is_main or (self._may_lag and not line.branch.holds(self.main_line.head)):
            line = self._lines[self.main_line.root] = self._stored_line(self.main_line.head)
        self._may_lag = False
        if typed := typed_after(self.log, line.branch.head):
            line.branch.pending = typed
        return line

    def main_access(self, offered: Access | None = None) -> Access:
        """Return how the main line reaches its model: as a request has `offered` if that fits, or as it last did."""
        main, endpoint = self.main_line, self.main_line.endpoint
        if offered and offered.endpoint and (offered.model.id, offered.server) == (main.envelope.model, main.server):
            endpoint = offered.endpoint
        access = self._access_to(
            main.envelope.model, main.envelope.wire, endpoint, offered.grant if offered else main.grant
        )
        return replace(access, server=main.server)

    def lane(self, lane: int) -> Line:
        """Return the branch that was given an agent's handle."""
        if self.log.roots.get(lane) != self.main_line.root:
            raise InputError("This handle belongs to a conversation that another has replaced.")
        main = self.main()
        return main if lane_of(self.log, main.branch) == lane else self._stored_line(head_of(self.log, lane))

    def _stored_line(self, head: int) -> Line:
        """Return a branch of the main line as the log has it, for work that comes with no request."""
        line = Line(self.main_line.envelope)
        line.restart(self.log, head, self.journal.loader(self.main_line.envelope.wire))
        call = self.log.last_call(self.main_line.root)
        if call and not call.is_one_turn and line.branch.holds(call.head):
            line.branch.slid = call.dropped
        return line

    def shared_branch(self, envelope: Envelope, history: list[Any]) -> Branch:
        """Return the stored messages with which a history begins, changing nothing."""
        presented = Presented(envelope.wire)
        presented.update(history, is_parsed=True)
        place, _ = self._locate(presented, envelope, may_be_partial=False)
        return Branch(self.log.lineage(place.matches[-1].ids[-1] if place.matches and not place.has_slid else 0))

    def place(self, request: Request) -> Line:
        """Return the line that a request continues, moved to its branch, with its new messages logged."""
        known_length = self.log.length
        wire, envelope, line = request.wire, request.envelope, self.line_of(request)
        presented = line.presented if line else Presented(wire)
        known = (line or self.main_line).envelope
        adopted = known if known.wire is wire and known.given == envelope else Envelope(wire, envelope)
        known_count = len(presented.messages)
        changed = presented.update(request.history, is_parsed=request.is_parsed)
        durable = durable_length(presented.messages)
        if line and (resume := self._resumption(line, min(changed, durable), known_count)):
            runs, pending = split_runs(presented.messages, resume[0], durable, wire)
            line.truncate(resume[1])
            place = Place(line.branch.head, runs, self._aligner(wire, runs).walk(line.branch.head))
            line.is_one_turn = line.is_one_turn and is_one_turn(presented.messages)
        else:
            place, pending = self._locate(presented, adopted, may_be_partial=request.sender.may_be_partial)
            root = self.log.roots.get(place.parent or (place.matches[0].ids[0] if place.matches else 0))
            line = line or self._lines.get(root or -1) or Line(adopted)
            line.begin_at(self.log, place, self.journal.loader(wire))
            line.is_one_turn = place.is_restored or (not place.parent and is_one_turn(presented.messages))
        line.presented, line.envelope = presented, adopted
        try:
            self._follow(line, place, pending)
        except BaseException:
            line.presented = Presented(wire)  # The branch is half built, so the next request starts afresh.
            raise
        line.end_with(presented.messages[durable:], [with_origin(self.log, note) for note in pending])
        line.known_length = known_length
        self._enter(line, request.access)
        return line

    def add_reply(self, line: Line, wire: Wire, messages: list[Message], born: int, call: Call) -> None:
        ids = self.journal.place(wire, call.head, messages, born=born, is_side=not line.is_main, call=call)
        if line.branch.head == call.head and wire is line.envelope.wire:
            line.end_with()
            line.extend(Match(ids, messages))

    def line_of(self, request: Request) -> Line | None:
        lines = self._lines.values()
        return next((each for each in lines if each.presented.begins(request.wire, request.history)), None)

    def _aligner(self, wire: Wire, runs: list[Run]) -> Aligner:
        return Aligner(self.log, cache(self.journal.loader(wire)), runs)

    def _resumption(self, line: Line, changed: int, known_count: int) -> tuple[int, int] | None:
        """Return the reply from which a line's next request can be matched, if it begins where the last one did."""
        messages = line.presented.messages
        if line.is_one_turn and line.dropped:
            return None
        # A window that has moved on can begin with the same words, if they have been said more than once.
        is_extended = changed >= known_count and len(messages) > known_count
        if not is_extended and self._is_repeated(line, messages[0]):
            return None
        return line.last_reply_before(changed)

    def _is_repeated(self, line: Line, first: Message) -> bool:
        """A message that follows a pin is logged under another fingerprint, so a window is searched too."""
        window = line.branch.messages[line.dropped + 1 :] if line.dropped else []
        is_in_window = any(message.parts == first.parts for message in window)
        return is_in_window or len(self.log.with_fingerprint.get(first.fingerprint, ())) > 1

    def _locate(
        self, presented: Presented, envelope: Envelope, *, may_be_partial: bool
    ) -> tuple[Place, list[PinChange]]:
        """Also return the pins that no message follows yet."""
        messages, wire = presented.messages, presented.wire
        durable = durable_length(messages)
        if echoed := self._echoed_cuts(messages[0]) if messages else []:
            runs, pending = split_runs(messages, after_opening(messages), durable, wire)
            places = (Place(through, runs, self._aligner(wire, runs).walk(through)) for through in echoed)
            return max(places, key=lambda place: len(place.matches)), pending
        runs, pending = split_runs(messages, 0, durable, wire)
        past, load = self._past(presented), cache(self.journal.loader(wire))
        may_be_partial = (may_be_partial or past.was_restored) and envelope.matches(self.main_line.envelope)
        placer = Placer(self.log, load, past, messages[:durable], runs, may_be_partial=may_be_partial)
        # A side call that quotes the latest messages must not inherit what came before them.
        return placer.on_main_line() if envelope.is_variant_of(self.main_line.envelope) else placer.from_root(), pending

    def _past(self, presented: Presented) -> Past:
        """Add what the log does not show of the main line's last request, which may have had no reply."""
        past, main = self.main_line.past, self._lines.get(self.main_line.root)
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

    def _follow(self, line: Line, place: Place, pending: list[PinChange]) -> None:
        wire, log, runs, matches = line.envelope.wire, self.log, place.runs, place.matches
        head = matches[-1].ids[-1] if matches else line.branch.head
        root = log.roots.get(head or (runs and log.child(0, runs[0].messages[0].fingerprint)) or 0)
        previous_head = log.heads.get(root or 0) or self.main_line.head
        length = len(line.branch) + sum(len(run.messages) for run in runs)
        line.is_main = self.main_line.yields_to(line.envelope, root, length, runs, has_stored=bool(head))
        line.branch.is_apart = not line.is_main and root != self.main_line.root and self._is_foreign(line.envelope)
        if any(message.fingerprint not in log.with_fingerprint for message in place.head):
            self.journal.place(wire, place.parent, place.head, born=0, is_side=True)
        for batch in (runs[len(matches) : len(matches) + 1], runs[len(matches) + 1 :]):
            # A reply that was never recorded answers the last request if it follows that request directly.
            born = line.asked[1] if line.asked[0] == head else 0
            messages = [message for run in batch for message in run.messages]
            ids = self.journal.place(wire, head, messages, born=born, is_side=not line.is_main)
            head, remaining = ids[-1] if ids else head, iter(ids)
            matches = matches + [Match(list(islice(remaining, len(run.messages))), run.messages) for run in batch]
        for run, match in zip(runs, matches, strict=True):
            line.extend(match, run.start if run.is_reply else None)
            if run.notes or run.reset_at:
                take_up_commands(self.journal, run, match.ids, previous_head)
        is_from_start = len(line.branch) - sum(len(each.ids) for each in matches) == line.dropped
        if runs and is_from_start and (line.dropped or place.replaced):
            self._take_up_slid_notes(line, place, pending, matches[0].ids[-1], previous_head)
        carry_reset(self.journal, line.branch, previous_head)

    def _take_up_slid_notes(
        self, line: Line, place: Place, pending: list[PinChange], first: int, previous_head: int
    ) -> None:
        """Keep the pins whose commands slid off before a message took them up, or whose message has been edited.

        A window may be placed too far back, so it also keeps those of the messages that it has left.
        """
        log, presented = self.log, {note.text for note in chain(pending, *(run.notes for run in place.runs))}
        left = list(takewhile(lambda node: not line.branch.holds(node), log.ancestry(previous_head)))
        is_window = line.dropped and log.roots.get(previous_head) == log.roots[first]
        notes = typed_after(log, place.parent)
        notes += [note for node in (left[::-1] if is_window else place.replaced) for note in log.noted.get(node, ())]
        notes += typed_after(log, previous_head)
        unique = {(type(note), note.text): note for note in notes if note.text not in presented}
        take_up_notes(self.journal, list(unique.values()), first)

    def _is_foreign(self, envelope: Envelope) -> bool:
        return self.main_line.is_established and not envelope.is_variant_of(self.main_line.envelope)

    def _enter(self, line: Line, access: Access) -> None:
        root = line.branch.ids[0] if line.branch else 0
        others = [(key, each) for key, each in self._lines.items() if key != root and each is not line]
        self._lines = dict([(root, line), *others[: _LINES - 1]])
        if line.is_main:
            self.main_line.move(line.envelope, root, access)
            self._may_lag = False
