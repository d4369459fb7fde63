"""The differences between two versions of a configuration, in a form that can be shown and taken back."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct

from onward.core.jsontext import Json


class Row(Struct, frozen=True):
    """A step into a list. It goes by id, so that it holds when the list is reordered."""

    id: str


Place = tuple[str | Row, ...]


class Change(Struct, frozen=True):
    path: Place
    old: Any = UNSET
    new: Any = UNSET

    @property
    def place(self) -> str:
        return "".join(f"[{step.id}]" if isinstance(step, Row) else f".{step}" for step in self.path).lstrip(".")

    def __str__(self) -> str:
        old, new = (json.dumps(each, ensure_ascii=False) if each is not UNSET else "" for each in (self.old, self.new))
        if old and new:
            return f"~ {self.place}: {old} -> {new}"
        return f"{'+' if new else '-'} {self.place}: {old or new}"

    def take_back(self, document: Any) -> bool:
        """Return False, and do nothing, if the setting has been given another value since."""
        holders = [document]
        for step in self.path:
            holders.append(_members(holders[-1]).get(step, UNSET))
        if (current := holders.pop()) != self.new:
            return bool(current == self.old)
        if self.old is not UNSET:
            if not isinstance(holders[-1], dict):
                return False
            holders[-1][self.path[-1]] = self.old
            return True
        for holder, step in zip(reversed(holders), reversed(self.path), strict=True):
            if isinstance(holder, list):
                holder.remove(_members(holder)[step])
                break
            del holder[step]
            if holder:
                break
        return True


class Edit(Struct, frozen=True):
    """What a set-up did to one file. A list of these is its record, which is a stored format.

    `backup` is None for a file that the set-up made. `digest` is that of the file as the set-up left it.
    """

    file: str
    backup: str | None
    digest: str
    changes: list[Change]


def setting_at(document: Any, place: Place) -> Any:
    """Return UNSET where the place leads nowhere."""
    for step in place:
        document = _members(document).get(step, UNSET)
    return document


def differences(old: Any, new: Any, path: Place = ()) -> Iterator[Change]:
    """A new row or provider is one change. Any other setting is its own, since more may later be put beside it."""
    if old == new:
        return
    before, after = _members(old), _members(new)
    is_whole = old is UNSET and (isinstance(path[-1], Row) or "baseUrl" in after)
    if is_whole or (not after and not before):
        yield Change(path, old, new)
        return
    for step in before | after:
        yield from differences(before.get(step, UNSET), after.get(step, UNSET), (*path, step))


def add_missing(document: Json, additions: Json) -> list[str]:
    """Add what the document lacks, and return the places where it keeps another value."""
    return [Change(path).place for path in _fill(document, additions, ())]


def _fill(held: Any, given: Any, path: Place) -> Iterator[Place]:
    if type(held) is not type(given) or not _members(given):
        if held != given and given not in ({}, []):
            yield path
        return
    for step, value in _members(given).items():
        if step in (members := _members(held)):
            yield from _fill(members[step], value, (*path, step))
        elif isinstance(step, Row):
            held.append(value)
        else:
            held[step] = value


def _members(value: Any) -> dict[str | Row, Any]:
    if isinstance(value, list):
        return {Row(str(row["id"])): row for row in value if isinstance(row, dict) and "id" in row}
    return dict(value) if isinstance(value, dict) else {}
