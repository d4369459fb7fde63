"""Appending notes to `memory/YYYY-MM-DD.md`."""

import os
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from onward.core.errors import WorkspaceError
from onward.core.notes import new_notes
from onward.workspace.workspace import NOTES_FOLDER, Workspace, explained

LARGEST_DAY_BYTES = 2**20
_FILES_A_DAY = 9
_LOCK_SECONDS = 10


def append_notes(workspace: Workspace, notes: Iterable[str], at: float) -> tuple[Path, int]:
    """Add the notes that are new, and return the file and their number. Repeating a call adds nothing."""
    from filelock import FileLock  # Most commands never write a note.

    moment = datetime.fromtimestamp(at)
    with explained(f"Cannot write to {workspace.path(NOTES_FOLDER)}"):
        for folder in (*reversed(workspace.folder.parents), workspace.folder, workspace.inside(NOTES_FOLDER)):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(workspace.inside(f"{NOTES_FOLDER}/.lock"), timeout=_LOCK_SECONDS, mode=0o600):
            path, known = _file_for(workspace, f"{moment:%Y-%m-%d}"), []
            for name in workspace.boot_files(at):
                with suppress(WorkspaceError):
                    known += workspace.read(name).splitlines()
            if fresh := new_notes(notes, known):
                _append(path, "".join([f"## Notes, {moment:%H:%M}\n\n", *(f"- {note}\n" for note in fresh)]))
    return path, len(fresh)


def _file_for(workspace: Workspace, day: str) -> Path:
    """Pass over a file that is full, or that adding to would spoil, as one in another encoding."""
    for suffix in ("", *(f"-{number}" for number in range(2, _FILES_A_DAY + 1))):
        with suppress(WorkspaceError):
            path = workspace.inside(name := f"{NOTES_FOLDER}/{day}{suffix}.md")
            if not path.exists() or len(workspace.read(name).encode()) < LARGEST_DAY_BYTES:
                return path
    raise WorkspaceError(
        f"The {_FILES_A_DAY} files for {day} in {workspace.folder} are full or unusable. Move some away."
    )


def _append(path: Path, section: str) -> None:
    with open(path, "a+b", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.seek(0)
        written = file.read()
        gap = "" if not written else "\n" if written.endswith(b"\n") else "\n\n"
        content = (gap + section).replace("\n", "\r\n" if b"\r\n" in written else "\n").encode(errors="replace")
        # One write, so that another program's lines cannot land inside these.
        if file.write(content) < len(content):
            file.truncate(len(written))
            raise WorkspaceError(f"The disk that holds {path} is full. Free some space.")
        os.fsync(file.fileno())
