"""Files in which `onward setup openclaw` mixed OpenClaw's agents with the owner's, as its first release did.

Such a file is read as if OpenClaw's part stood under `agents.openclaw`. The set-up's record says which part that is.
Without the record, it is whatever the set-up could have added since its backup: in doubt, a setting is OpenClaw's.
"""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import msgspec
from msgspec import UNSET

from onward.config.changes import Change, Edit, Place, Row, add_missing, differences, setting_at
from onward.config.home import setup_records
from onward.config.syntax import parse
from onward.core.errors import ConfigError
from onward.core.jsontext import Json
from onward.core.keys import OPENCLAW_SIDE_AGENT

_DEFAULTS: Place = ("agents", "defaults")
_LIST: Place = ("agents", "list")
_SIDE_ROW = Row(OPENCLAW_SIDE_AGENT)
_CARRIED_DEFAULTS = ("model", "models", "contextTokens", "compaction", "contextPruning")
_INSTRUCTIONS = ("customInstructions", "prompt")


def openclaw_places(document: Any, file: Path | None) -> list[Place]:
    """Return the places under `agents.defaults` and `agents.list` that hold OpenClaw's settings."""
    recorded = list(_recorded(document, file))
    is_mixed = _has_side_row(document) or ((*_LIST, _SIDE_ROW) in recorded and not _has_own_roster(document))
    backups = _backups(file, "before-onward")
    places = []
    if is_mixed and recorded:
        places = [*recorded, *_added_by_hand(document, _original(backups), recorded)]
    elif is_mixed:
        places = [place for place in _added(_original(backups), document) if _could_be_carried(place, document)]
    # `--undo` left edited settings behind, and the next set-up took them for the owner's.
    for undone, added in _undone_setups(file, backups):
        places += [place for place in added if _is_left_behind(place, undone, document, recorded)]
        if is_mixed:
            places += [place for place in added if place[:2] == _DEFAULTS and place[-1] in _INSTRUCTIONS]
    # Fallbacks cannot stand without their primary model.
    places = [place[:-1] if place[-2:] == ("model", "primary") else place for place in places]
    return [place for place in dict.fromkeys(places) if setting_at(document, place) is not UNSET]


def separated(document: Any, places: list[Place]) -> Json:
    """Return a copy in which OpenClaw keeps every setting that it had, and other clients lose those at `places`."""
    result: Json = deepcopy(document)
    had = {key: deepcopy(value) for key, value in result["agents"].items() if key != "openclaw"}
    move_to_openclaw(result, places)
    if not _has_own_roster(document):
        add_missing(result["agents"]["openclaw"], had)
    return result


def move_to_openclaw(document: Json, places: list[Place]) -> None:
    """Move what is at `places` to `agents.openclaw`, where a value that is already there is kept."""
    for place in places:
        if (value := setting_at(document, place)) is UNSET:
            continue
        copied = place[:-1] if place[-2:] == ("model", "fallbacks") else place
        moved = deepcopy(setting_at(document, copied))
        for step in reversed(copied[1:]):
            moved = [{"id": step.id} | moved] if isinstance(step, Row) else {step: moved}
        if document["agents"].get("openclaw") is None:
            document["agents"]["openclaw"] = {}
        add_missing(document["agents"]["openclaw"], moved)
        Change(place, new=value).take_back(document)


def _has_side_row(document: Any) -> bool:
    """Every set-up added this row, after those of OpenClaw's agents."""
    return setting_at(document, (*_LIST, _SIDE_ROW)) is not UNSET


def _has_own_roster(document: Any) -> bool:
    return setting_at(document, ("agents", "openclaw", "list", _SIDE_ROW)) is not UNSET


def _recorded(document: Any, file: Path | None) -> Iterator[Place]:
    if file is None:
        return
    edits: list[Edit] = []
    for record in setup_records():
        with suppress(OSError, msgspec.DecodeError):
            edits += msgspec.json.decode(record.read_bytes(), type=list[Edit])
    for change in (change for edit in edits if Path(edit.file) == file.resolve() for change in edit.changes):
        # The set-up could leave an empty object. What has been put into it since is the owner's.
        is_filled_since = change.new == {} and setting_at(document, change.path) != {}
        if change.path[:2] in (_DEFAULTS, _LIST) and not is_filled_since:
            yield change.path


def _added(original: Any, document: Any) -> list[Place]:
    changes = differences(original or {}, document)
    return [each.path for each in changes if each.old is UNSET and len(each.path) > 2 and each.path[0] == "agents"]


def _could_be_carried(place: Place, document: Any) -> bool:
    if place[:2] == _DEFAULTS:
        return place[2] in _CARRIED_DEFAULTS
    if place[:2] == _LIST and len(place) == 3:
        rows = setting_at(document, _LIST)
        if rows.index(setting_at(document, place)) <= rows.index(setting_at(document, (*_LIST, _SIDE_ROW))):
            return True
    return _is_like_openclaws(place, document)


def _added_by_hand(document: Any, original: Any, recorded: list[Place]) -> Iterator[Place]:
    """Yield the keys that were since put into a row of the set-up's, and the rows that were modelled on one."""
    rows = {place[:3] for place in recorded if place[:2] == _LIST}
    for place in _added(original, document):
        if place[:3] in rows:
            if len(place) > 3:
                yield place
        elif len(place) == 3 and _is_like_openclaws(place, document):
            yield place


def _undone_setups(file: Path | None, backups: list[Path]) -> Iterator[tuple[Any, list[Place]]]:
    """Yield the file as it was before each `--undo`, with what had been added to it by then."""
    for path in _backups(file, "before-undo"):
        if _has_side_row(undone := _read(path)):
            older = [each for each in backups if each.stat().st_mtime < path.stat().st_mtime]
            yield undone, _added(_original(older), undone)


def _is_left_behind(place: Place, undone: Any, document: Any, recorded: list[Place]) -> bool:
    """Whether the place is in a row that still has OpenClaw's workspace, which no later set-up put there."""
    workspace = (*place[:3], "workspace")
    is_same = setting_at(document, workspace) == setting_at(undone, workspace) != UNSET
    return is_same and _is_like_openclaws(place, document) and workspace not in recorded


def _is_like_openclaws(place: Place, document: Any) -> bool:
    """Whether the place is in a row with the key that the set-up gave each of OpenClaw's agents."""
    return place[:2] == _LIST and setting_at(document, (*place[:3], "skipBootstrap")) is not UNSET


def _original(backups: list[Path]) -> Any:
    """Return the latest backup that no set-up had been made in, or None."""
    return next((document for document in map(_read, reversed(backups)) if not _has_side_row(document)), None)


def _backups(file: Path | None, label: str) -> list[Path]:
    """The oldest comes first."""
    if file is None:
        return []
    real = file.resolve()
    found = [each for each in real.parent.glob(f"*.{label}*") if each.name.startswith(f"{real.name}.{label}")]
    return sorted(filter(Path.is_file, found), key=lambda each: (len(each.name), each.name))


def _read(backup: Path) -> Any:
    try:
        return parse(backup.read_text(encoding="utf-8-sig"), str(backup))[0]
    except (OSError, UnicodeDecodeError, ConfigError):
        return None
