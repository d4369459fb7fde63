"""Pins and resets that follow a client onto a new branch."""

from itertools import takewhile

from msgspec.structs import replace

from onward.core.commands import typed_notes
from onward.core.entries import PinChange, Reset
from onward.core.log import Branch, Log
from onward.core.matching.runs import Run
from onward.history.journal import Journal


def take_up_commands(journal: Journal, run: Run, ids: list[int], previous_head: int) -> None:
    """Log the pins and the `/new` that a run presents, unless an earlier request has done so."""
    if run.reset_at:
        # A reset hides the pins that were logged before it, so the order matters.
        anchor = ids[min(run.reset_at, len(ids)) - 1]
        take_up_notes(journal, run.notes[: run.notes_before_reset], anchor)
        if not any(isinstance(entry, Reset) and entry.anchor in ids for entry in journal.log.directives):
            earlier = _last_reset(journal.log, previous_head)
            journal.append(Reset(anchor=anchor, origin=earlier.family if earlier else 0))
    take_up_notes(journal, run.notes[run.notes_before_reset :], ids[-1])


def take_up_notes(journal: Journal, notes: list[PinChange], anchor: int) -> None:
    done = [(type(entry), entry.text) for entry in journal.log.noted.get(anchor, ())]
    for note in notes:
        if (type(note), note.text) in done:
            done.remove((type(note), note.text))
            continue
        journal.append(replace(with_origin(journal.log, note), anchor=anchor, at=0.0))


def with_origin(log: Log, note: PinChange) -> PinChange:
    same = (each for each in typed_notes(reversed(log.commands)) if (type(each), each.text) == (type(note), note.text))
    return replace(note, origin=next(same, note).origin)


def typed_after(log: Log, head: int) -> list[PinChange]:
    """Return the changes to the pins that were typed after this message, for the next one to take up."""
    later = takewhile(lambda command: command.id > head, reversed(log.commands))
    return [note for note in typed_notes(later) if note.anchor == head][::-1]


def carry_reset(journal: Journal, branch: Branch, previous_head: int) -> None:
    """Keep hidden what a reset hid when the client alters some of it and goes on. A rewind to before it is not that."""
    log = journal.log
    reset = _last_reset(log, previous_head)
    if reset and (hidden := _hidden_length(log, branch, reset, previous_head)):
        anchor = branch.ids[hidden - 1]
        if not any(
            isinstance(each, Reset) and each.anchor == anchor and each.family == reset.family for each in log.directives
        ):
            journal.append(Reset(anchor=anchor, timer=reset.timer, origin=reset.family, of_session=reset.of_session))


def _hidden_length(log: Log, branch: Branch, reset: Reset, previous_head: int) -> int:
    """Count the branch's messages that stand for what a reset hid."""
    # A client knows nothing of its owner's reset, so its next request is not meant to undo it.
    is_untried = reset.of_session and previous_head == reset.anchor
    last = log.nodes[reset.anchor]
    if is_untried and last.role == "assistant":
        repeats = (node for node in reversed(log.with_fingerprint[last.fingerprint]) if node > last.id)
        if repeat := next(filter(branch.holds, repeats), 0):
            return branch.end_of(repeat)
    if branch.holds(reset.anchor):
        return 0
    previous = Branch(log.lineage(previous_head))
    is_next_turn = is_untried and len(branch) == len(previous) + 1
    if not (previous.holds(reset.anchor) and (is_next_turn or _share_a_message(log, previous, branch))):
        return 0
    if len(branch) > log.depths[reset.anchor]:
        return log.depths[reset.anchor]
    unchanged = 0 if previous.holds(branch.head) else sum(map(previous.holds, branch.ids))
    return max(_start_of_last_turn(log, branch), unchanged) if is_untried else 0


def _last_reset(log: Log, head: int) -> Reset | None:
    on_line = (each for each in reversed(log.resets) if each.anchor and log.roots[each.anchor] == log.roots.get(head))
    return next(on_line, None)


def _start_of_last_turn(log: Log, branch: Branch) -> int:
    start = len(branch)
    while start and log.nodes[branch.ids[start - 1]].role != "assistant":
        start -= 1
    return start


def _share_a_message(log: Log, one: Branch, other: Branch) -> bool:
    pairs = zip(one.ids, other.ids, strict=False)
    return any(log.nodes[first].fingerprint == log.nodes[second].fingerprint for first, second in pairs)
