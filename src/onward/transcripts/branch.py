"""The active branch of a session log, whose entries name their parents."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

from onward.transcripts.record import Record

Kind = Literal["message", "summary", "other"]


@dataclass(slots=True, kw_only=True, eq=False)
class Entry:
    """A line of a log.

    `follows_previous` stands in for a parent where the format names none. `first_kept_id` is the first entry that a
    summary does not replace. `after_gap` is set on an entry whose parent could not be reached.
    """

    record: Record
    kind: Kind
    id: str
    parent_id: str
    follows_previous: bool
    first_kept_id: str = ""
    after_gap: bool = False


def count_messages(entries: Iterable[Entry]) -> int:
    return sum(entry.kind == "message" for entry in entries)


def without_repeats(entries: Iterable[Entry]) -> list[Entry]:
    """Keep the first copy of an entry that was written again, as happens on resuming or compacting."""
    first_copies: dict[str, Entry] = {}
    kept = []
    for entry in entries:
        first = first_copies.setdefault(entry.id, entry) if entry.id else entry
        if first is entry or _content(first) != _content(entry):
            kept.append(entry)
    return kept


def _content(entry: Entry) -> object:
    message = entry.record.data.get("message")
    return message.get("content") if isinstance(message, dict) else None


def branch_to(tip: int, entries: Sequence[Entry], notes: list[str]) -> list[Entry]:
    """Return the path from the root to the entry at `tip`. Where a link is broken, file order takes its place."""
    parents = _parent_positions(entries)
    visited: dict[int, Entry] = {}
    broken: list[Entry] = []
    position = earliest = tip
    while position >= 0:
        entry = visited[position] = entries[position]
        earliest = min(earliest, position)
        parent = parents[position]
        if parent is None or parent in visited:
            entry.after_gap = True
            broken.append(entry)
            parent = earliest - 1
        position = parent
    if broken:
        others = f" (and {len(broken) - 1:,} more)" if len(broken) > 1 else ""
        notes.append(
            f"The entry at {broken[-1].record.place}{others} has a missing or circular parent, so history may be "
            "missing there. Any earlier entries were joined to it in file order."
        )
    return list(reversed(visited.values()))


def _parent_positions(entries: Sequence[Entry]) -> list[int | None]:
    """A root's parent is -1, and a missing one None. An id that is reused means its latest holder so far."""
    positions = {entry.id: position for position, entry in enumerate(entries)}
    parents: list[int | None] = []
    for position, entry in enumerate(entries):
        if entry.parent_id:
            parents.append(positions.get(entry.parent_id))
        else:
            parents.append(position - 1 if entry.follows_previous else -1)
        positions[entry.id] = position
    return parents


def note_other_branches(entries: Sequence[Entry], active: Sequence[Entry], notes: list[str]) -> None:
    if left_out := count_messages(entries) - count_messages(active):
        notes.append(f"Entries off the active branch were left out: {left_out:,}.")


def prefer_originals(branch: Sequence[Entry], notes: list[str]) -> list[Entry]:
    """Drop each summary whose originals are here. One that must stay moves to where they are missing."""
    starts = [position for position, entry in enumerate(branch) if entry.after_gap or position == 0]
    kept: list[Entry] = []
    for start, end in pairwise([*starts, len(branch)]):
        stretch = branch[start:end]
        # Each summary builds on the one before, so only the first of an unbroken stretch can be needed.
        first = next((position for position, entry in enumerate(stretch) if entry.kind == "summary"), None)
        if first is not None and (stretch[0].after_gap or not _holds_originals(stretch[:first], stretch[first])):
            kept.append(stretch[first])
            notes.append(f"The summary at {stretch[first].record.place} was kept: the file lacks its originals.")
        kept += (entry for entry in stretch if entry.kind != "summary")
    if skipped := len(branch) - len(kept):
        notes.append(f"Earlier summaries were skipped in favour of their original messages: {skipped:,}.")
    return kept


def _holds_originals(before: Sequence[Entry], summary: Entry) -> bool:
    return count_messages(before[: position_of(summary.first_kept_id, before)]) > 0


def position_of(entry_id: str, entries: Sequence[Entry]) -> int:
    """Return the end of the entries if none has this id."""
    return next((position for position, entry in enumerate(entries) if entry_id and entry.id == entry_id), len(entries))
