"""A workspace's memory files, indexed in memory. The files are the only lasting copy."""

import threading
from collections.abc import Callable
from functools import lru_cache
from itertools import count, islice

from onward.core.errors import WorkspaceError
from onward.core.recall.passages import first_key, note_lines, passages
from onward.core.recall.shelf import Citation, Shelf
from onward.engine.recall.batches import BATCH_PASSAGES, INLINE_BYTES, Work
from onward.store import MEMORY, Store
from onward.store.passages import PassageIndex
from onward.workspace.workspace import LARGEST_FILE_BYTES, PERSONAL_FILES, Workspace

_OPEN_WORKSPACES = 32

Version = tuple[str, int, int]
"""A file's name, its size and the time of its last change."""


class NoteIndex:
    """Shared by every session of a workspace, on whatever thread it runs."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        store = Store(MEMORY)
        self._index = PassageIndex(store, store.open_session("notes", 0))
        self._lock = threading.Lock()
        self._numbers = count(1)
        self._files: dict[str, tuple[Version, int]] = {}

    def versions(self) -> list[Version]:
        """List the files to search. If they are too much to hold, the oldest notes are left out."""
        files, kept, left = self._workspace.memory_files(), [], LARGEST_FILE_BYTES
        for name in sorted(files, key=lambda name: (name in PERSONAL_FILES, name), reverse=True):
            if (size := files[name][0]) <= left:
                kept.append((name, *files[name]))
                left -= size
        return kept[::-1]

    def is_near(self, versions: list[Version]) -> bool:
        return sum(size for _, size, _ in self._changed(versions)) <= INLINE_BYTES // 2

    def index(self, versions: list[Version], warn: Callable[[str], None]) -> Work:
        for name in self._files.keys() - {name for name, _, _ in versions}:
            self._replace(name, None)
        for version in self._changed(versions):
            try:
                text = self._workspace.read(version[0])
            except WorkspaceError as error:
                warn(str(error))
                text = ""
            node = next(self._numbers)
            found = passages(node, note_lines(text))
            while batch := list(islice(found, BATCH_PASSAGES)):
                self._index.add(batch, 0)
                yield True
            self._replace(version[0], (version, node))

    def shelf(self, versions: list[Version]) -> Shelf:
        """An older version of a file is left out: its owner may have removed something on purpose."""
        with self._lock:
            nodes = dict(self._files.values())
        names = {nodes[version]: Citation(version[0]) for version in versions if version in nodes}
        others, (_, size) = frozenset(range(max(names, default=0))).difference(names), self._index.progress()
        return Shelf(index=self._index, nodes=sorted(names), others=others, size=size, cite=names.__getitem__)

    def _changed(self, versions: list[Version]) -> list[Version]:
        with self._lock:
            known = dict(self._files.values())
        return [version for version in versions if version not in known]

    def _replace(self, name: str, indexed: tuple[Version, int] | None) -> None:
        with self._lock:
            if old := self._files.pop(name, None):
                self._index.remove(first_key(old[1]), first_key(old[1] + 1))
            if indexed:
                self._files[name] = indexed


notes_of = lru_cache(_OPEN_WORKSPACES)(NoteIndex)
