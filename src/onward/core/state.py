"""Which of the log's directives are in force on a branch."""

from collections.abc import Iterable
from math import inf

from onward.core.entries import (
    Boot,
    Checkpoint,
    Directive,
    Pin,
    PinChange,
    Prune,
    Recall,
    Reset,
    Rewrite,
    Strip,
    Summary,
    Undo,
)
from onward.core.log import Branch, Log


def applicable(log: Log, branch: Branch) -> list[Directive]:
    """Return the directives that bear on a branch."""
    found: list[Directive] = []
    cuts: list[tuple[int, int]] = []
    for entry in log.directives:
        if is_session_note(entry):
            if not branch.is_apart:
                found.append(entry)
            continue
        is_new = isinstance(entry, Reset) and not (entry.timer or entry.origin)
        if is_new and not branch.holds(entry.anchor) and entry in log.resets:
            # The session's pins belong to every branch, so a reset on any of them ends them.
            found = [each for each in found if not is_session_note(each)]
        if not branch.holds(entry.anchor):
            continue
        if isinstance(entry, Checkpoint | Reset):
            through = entry.through if isinstance(entry, Checkpoint) else entry.anchor
            # A cut made on a fork from further back must not move this branch's cut backwards.
            if cuts and through < cuts[-1][1]:
                continue
            cuts.append((entry.id, through))
        elif isinstance(entry, Undo):
            cuts = [cut for cut in cuts if cut[0] != entry.target]
        found.append(entry)
    return found


def inherited_entries(log: Log, branch: Branch, *, with_pins: bool) -> list[int]:
    """Return the ids of what a fork copies: the branch, and whatever derives from it alone.

    Of the session's own pins, it gets those that were made before the conversation went on.
    """
    attached: list[Recall | Boot] = [*log.recalls.values(), *log.boots.values()]
    held = [each.id for each in attached if branch.holds(each.anchor)]
    later = (node for node in log.children.get(branch.head, ()) if not log.nodes[node].is_side)
    until = next(later, inf) if with_pins else 0
    directives = applicable(log, branch)
    kept = (each for each in directives if not (isinstance(each, Pin) and is_session_note(each) and each.id > until))
    return [*branch.ids, *held, *(entry.id for entry in kept)]


def pinned(notes: Iterable[PinChange]) -> list[str]:
    texts: dict[str, bool] = {}
    for note in notes:
        texts.pop(note.text, None)
        texts[note.text] = isinstance(note, Pin)
    return [text for text, is_pinned in texts.items() if is_pinned]


def is_session_note(entry: Directive) -> bool:
    return isinstance(entry, PinChange) and not entry.at_anchor


def made_at(note: PinChange) -> int:
    """Return the entry by which a pin was first made or removed. It is the latest that counts."""
    return note.origin or note.id


class State:
    """What a branch's directives add up to.

    Messages before `floor` are hidden by a reset, and those from `floor` to `cut` are replaced by `checkpoint`.
    Recall reaches back to `recall_floor`. `cut_id` is the checkpoint or reset in force.
    """

    def __init__(self, directives: list[Directive], branch: Branch) -> None:
        self.directives = directives
        undone = {entry.target: entry.id for entry in directives if isinstance(entry, Undo)}
        rewrites = [entry for entry in directives if isinstance(entry, Rewrite)]
        self.rewrites = [entry for entry in rewrites if entry.id not in undone]
        self.revision = self.rewrites[-1].id if self.rewrites else 0
        self.basis = max(
            (undone.get(entry.id, entry.id) for entry in rewrites if isinstance(entry, Checkpoint | Reset)), default=0
        )

        reset = next((entry for entry in reversed(self.rewrites) if isinstance(entry, Reset)), None)
        since = reset.id if reset else 0
        self.checkpoints = [entry for entry in self.rewrites if isinstance(entry, Checkpoint) and entry.id > since]
        self.checkpoint = self.checkpoints[-1] if self.checkpoints else None
        self.summary = self.checkpoint.summary if self.checkpoint else Summary()
        self.degraded = self.checkpoint.degraded if self.checkpoint else ""
        self.lacks_summary = self.checkpoint is not None and self.checkpoint.through != self.summary.through
        self.floor = branch.end_of(reset.anchor) if reset else 0
        self.cut = branch.end_of(self.checkpoint.through) if self.checkpoint else self.floor

        self.cut_id = self.checkpoint.id if self.checkpoint else since

        new = next((each for each in reversed(self.rewrites) if isinstance(each, Reset) and not each.timer), None)
        self.recall_floor = branch.end_of(new.anchor) if new else 0
        self.notes_from = new.family if new else 0
        notes = sorted((entry for entry in directives if isinstance(entry, PinChange)), key=made_at)
        self.notes = [note for note in notes if made_at(note) > self.notes_from]
        self.pins = pinned(self.notes)

        self.edits: dict[int, dict[tuple[str, int], str]] = {}
        for prune in self.rewrites:
            for edit in prune.edits if isinstance(prune, Prune) else ():
                self.edits.setdefault(edit.message, {})[edit.kind, edit.ordinal] = edit.text

        self.thinking_refused = any(isinstance(entry, Strip) for entry in rewrites)
        self._spans = [(_first_change(entry, branch), entry.id, undone.get(entry.id, inf)) for entry in rewrites]

    def prefix_changed(self, position: int, born: int) -> bool:
        """Whether a message would now follow another prefix than the one it was written after."""
        return any(
            first_change <= position and (committed <= born < undone) != (undone == inf)
            for first_change, committed, undone in reversed(self._spans)
        )


def _first_change(rewrite: Rewrite, branch: Branch) -> int:
    if isinstance(rewrite, Prune):
        return branch.end_of(min(edit.message for edit in rewrite.edits)) - 1
    return 0
