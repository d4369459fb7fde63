"""A workspace folder. Nothing is read or written outside it, whatever links it holds."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from onward.core.errors import WorkspaceError

INSTRUCTION_FILES = ("AGENTS.md", "SOUL.md")
PERSONAL_FILES = ("USER.md", "MEMORY.md")
NOTES_FOLDER = "memory"
LARGEST_FILE_BYTES = 16 * 2**20
_BOOT_DAYS = 2
_DAILY_FILE = re.compile(rf"{NOTES_FOLDER}/(\d{{4}}-\d\d-\d\d)")


@dataclass(frozen=True)
class Workspace:
    """An end user's own `folder` takes the instruction files that it lacks from the agent's `shared` one."""

    folder: Path
    shared: Path | None = None

    def boot_files(self, now: float) -> list[str]:
        """Name the files to boot from, in order, ending with the notes of the latest days that have any."""
        today = date.fromtimestamp(now).isoformat()
        dated = {name: day[1] for name in self.memory_files() if (day := _DAILY_FILE.match(name)) and day[1] <= today}
        days = sorted(set(dated.values()))[-_BOOT_DAYS:]
        daily = sorted((name for name in dated if dated[name] in days), key=lambda name: name[:-3])
        return [*(name for name in (*INSTRUCTION_FILES, *PERSONAL_FILES) if os.path.lexists(self.path(name))), *daily]

    def memory_files(self) -> dict[str, tuple[int, int]]:
        """Map the name of each file of notes, oldest first, to its size and the time of its last change."""
        paths = {name: self.path(name) for name in PERSONAL_FILES}
        notes = self.path(NOTES_FOLDER)
        paths |= {f"{NOTES_FOLDER}/{name}": notes / name for name in _names(notes) if name.lower().endswith(".md")}
        found = {}
        for name, path in paths.items():
            with suppress(OSError):
                status = path.stat()
                found[name] = (status.st_size, status.st_mtime_ns)
        return found

    def path(self, name: str) -> Path:
        """Return where a file is or would be, in whatever letter case its owner typed it."""
        path = self.folder
        for step in Path(name).parts:
            if not os.path.lexists(path / step):
                step = next((each for each in _names(path) if each.casefold() == step.casefold()), step)
            path /= step
        if self.shared and name in INSTRUCTION_FILES and not os.path.lexists(path):
            return Workspace(self.shared).path(name)
        return path

    def inside(self, name: str) -> Path:
        """Return a file's real path, or raise WorkspaceError if it is not in the workspace."""
        with explained(f"Cannot use {name}"):
            path = self.path(name)
            root = self.shared if self.shared and path.parent == self.shared else self.folder
            if (real := path.resolve()).is_relative_to(root.resolve()):
                return real
        raise WorkspaceError(f"{name} leads outside the workspace. Put the file itself in {self.folder}.")

    def read(self, name: str) -> str:
        path = self.inside(name)
        with explained(f"Cannot read {name}"):
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise WorkspaceError(f"{name} is not a file.")
            if status.st_size > LARGEST_FILE_BYTES:
                raise WorkspaceError(f"{name} is over the limit of {LARGEST_FILE_BYTES >> 20} MB. Split it.")
            return path.read_text(encoding="utf-8-sig")

    def read_or_list(self, name: str) -> str:
        with explained(f"Cannot read {name[:100]}"):
            if not (path := self.inside(name)).is_dir():
                return self.read(name)
            return "\n".join(each + "/" * (path / each).is_dir() for each in _names(path) if not each.startswith("."))


@contextmanager
def explained(what: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:
        raise WorkspaceError(f"{what}: it is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError, RuntimeError) as error:  # A NUL in the name, or a loop of links.
        cause = getattr(error, "strerror", None) or error
        raise WorkspaceError(f"{what}: {cause}. Check the path, its permissions and the free space.") from None


def _names(folder: Path) -> list[str]:
    try:
        return sorted(each.name for each in folder.iterdir())
    except OSError:
        return []
