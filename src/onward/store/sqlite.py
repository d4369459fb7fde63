"""A connection to an SQLite file."""

import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from onward.core.errors import StoreError
from onward.store.database import (
    PATIENCE_SECONDS,
    ConflictError,
    Database,
    DeletedError,
    Statement,
    T,
    UnreachableError,
    Values,
)
from onward.store.schema import migrate

MEMORY = ":memory:"
LEAST_VERSION = (3, 35)
"""The first with RETURNING."""
_STILL_BUSY_SECONDS = 0.05
"""A wait holds up every session, so a lock that has outlasted one is not waited for again."""
_FAULTS = (sqlite3.Error, OSError, ValueError)
_CONFLICTS = (sqlite3.SQLITE_CONSTRAINT_PRIMARYKEY, sqlite3.SQLITE_CONSTRAINT_UNIQUE)


class Sqlite(Database):
    dialect = "sqlite"
    now = "((julianday('now') - 2440587.5) * 86400)"
    up_since = "0"
    turn_seconds = 0.2

    def __init__(self, path: str) -> None:
        super().__init__(str(Path(path).expanduser()))
        self._lock = threading.RLock()
        self._was_busy = False
        check_version()
        try:
            if self.location != MEMORY:
                _create_private(Path(self.location))
            self._db = sqlite3.connect(
                self.location, timeout=PATIENCE_SECONDS, isolation_level=None, check_same_thread=False
            )
            migrate(self._db, self.location)
            # The mode is stored in the file, so if another process is setting it at this moment, that will do.
            with suppress(sqlite3.OperationalError):
                self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute("PRAGMA foreign_keys = ON")
        except _FAULTS as error:
            raise self._explained(error) from error

    def query(self, statement: str, values: Values = ()) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(statement, values).fetchall()
        except _FAULTS as error:
            raise self._explained(error) from error

    def batch(self, statements: Sequence[Statement]) -> None:
        def run() -> None:
            for statement, values in statements:
                self._db.execute(statement, values)

        self.once(run)

    def once(self, work: Callable[[], T]) -> T:
        try:
            with self._lock:
                if self._db.in_transaction:
                    return work()
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    self._note_busy(False)
                    return work()
        except _FAULTS as error:
            raise self._explained(error) from error

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _note_busy(self, is_busy: bool) -> None:
        if is_busy != self._was_busy:
            self._was_busy, seconds = is_busy, _STILL_BUSY_SECONDS if is_busy else PATIENCE_SECONDS
            self._db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def _explained(self, error: Exception) -> StoreError:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY:
            return DeletedError()
        if code in _CONFLICTS:
            return ConflictError(f"Another writer to {self.location} came first. Try again.")
        self.on_error()
        if code == sqlite3.SQLITE_BUSY:
            with self._lock:
                self._note_busy(True)
            return UnreachableError(f"The database {self.location} is locked. Close the program that is writing to it.")
        return StoreError(
            f"Cannot use the database {self.location}: {error}. Check its permissions and free space, "
            "or set ONWARD_HOME to another folder."
        )


def check_version() -> None:
    if sqlite3.sqlite_version_info < LEAST_VERSION:
        least = ".".join(map(str, LEAST_VERSION))
        raise StoreError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Onward needs {least} or later. "
            "Upgrade the system's SQLite, or use a Python that brings its own, such as conda's or uv's."
        )


def _create_private(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Opening an existing file just to close it would drop this process's SQLite locks on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)
