"""Session logs, in SQLite or PostgreSQL. Several threads and processes may share one database."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from onward.config import Config, home_folder
from onward.config.schema import LEASE_SECONDS, postgres_url
from onward.core.entries import AnyEntry
from onward.core.errors import StoreError
from onward.core.jsontext import Json, from_bytes, to_bytes
from onward.store.database import CONNECTIONS, ConflictError, Database, DeletedError, Statement, T
from onward.store.leases import Lease, LeaseLostError
from onward.store.sqlite import Sqlite
from onward.threads import Workers, result_of

_PAGE_ENTRIES = 500
_INSERT = "INSERT INTO entries (session, id, type, entry, payload) VALUES (?, ?, ?, ?, ?)"

Row = tuple[AnyEntry, Json | None]


class Listing(msgspec.Struct, frozen=True, kw_only=True):
    """A session's main line at a glance. `input_tokens` and `output_tokens` are those of its last call."""

    model: str = ""
    provider: str = ""
    window_tokens: int | None = None
    context_tokens: int = 0
    is_measured: bool = False
    input_tokens: int = 0
    output_tokens: int = 0
    messages: int = 0
    compactions: int = 0
    degraded: bool = False


def database_path() -> Path:
    return home_folder() / "onward.db"


def open_store(config: Config, location: str | os.PathLike[str] | None = None) -> "Store":
    """Open the configured database, or the one at this location with the same settings."""
    store = Store(location or config.store.url)
    store.lease_seconds = config.store.lease_seconds
    return store


class Store:
    """A database at a path or a `postgresql://` URL.

    The default is `onward.db` in the home folder, and `":memory:"` keeps nothing on disk.
    """

    def __init__(self, location: str | os.PathLike[str] | None = None) -> None:
        self.db = connect(os.fspath(location or database_path()))
        self.location = self.db.location
        self.lease_seconds = LEASE_SECONDS
        self.workers = Workers(CONNECTIONS, self.db.turn_seconds)
        """Its own threads, so that a database which stalls holds up only its own sessions."""
        [(self.salt,)] = self.db.query("SELECT salt FROM secrets")

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call something that uses the store, from an event loop."""
        return await result_of(self.workers.submit(function, *arguments))

    def close(self) -> None:
        self.db.close()

    def open_session(self, key: str, now: float) -> int:
        """Return a session's id, creating it if it is new."""
        while not (rows := self.db.query("SELECT id FROM sessions WHERE key = ?", (key,))):
            self.db.query("INSERT INTO sessions (key, created_at) VALUES (?, ?) ON CONFLICT DO NOTHING", (key, now))
        return int(rows[0][0])

    def main_line(self, session: int) -> Json | None:
        stored = self._cell("SELECT main_line FROM sessions WHERE id = ?", session)
        return self.decoded(stored, Json) if stored else None

    def save_main_line(self, session: int, main_line: Json) -> None:
        self.db.query("UPDATE sessions SET main_line = ? WHERE id = ?", (to_bytes(main_line), session))

    def entries(self, session: int, after: int) -> Iterator[AnyEntry]:
        """Read page by page, so that a long log does not keep other threads from the store."""
        query = "SELECT entry FROM entries WHERE session = ? AND id > ? ORDER BY id LIMIT ?"
        while rows := self.db.query(query, (session, after, _PAGE_ENTRIES)):
            page = self.decoded(b"[%b]" % b",".join(entry for (entry,) in rows), list[AnyEntry])
            yield from page
            if len(page) < _PAGE_ENTRIES:
                return
            after = page[-1].id

    def log_length(self, session: int) -> int:
        return self.db.query("SELECT max(id) FROM entries WHERE session = ?", (session,))[0][0] or 0

    def payload(self, session: int, node: int) -> Json:
        return self.decoded(self._cell("SELECT payload FROM entries WHERE session = ? AND id = ?", session, node), Json)

    def save_listing(self, session: int, listing: Listing, now: float) -> None:
        query = "UPDATE sessions SET listing = ?, updated_at = ? WHERE id = ?"
        self.db.query(query, (to_bytes(msgspec.to_builtins(listing)), now, session))

    def append(self, session: int, rows: Sequence[Row], lease: Lease | None = None) -> bool:
        """Write all the rows or none, and only while `lease` holds. Return False if another writer has their ids."""
        statements = insertions(session, rows)
        try:
            if lease:
                self.db.once(lambda: self._write_under(lease, statements))
            else:
                self.db.batch(statements)
        except ConflictError:
            # They are our own if the connection was lost after the commit, and the write was repeated.
            if list(islice(self.entries(session, rows[0][0].id - 1), len(rows))) != [entry for entry, _ in rows]:
                return False
        return True

    def decoded(self, stored: bytes, shape: type[T]) -> T:
        try:
            return msgspec.convert(from_bytes(stored), shape)
        except (ValueError, TypeError) as error:
            self.db.on_error()
            cause = f"a row is damaged ({error})"
            raise StoreError(f"Cannot use the database {self.location}: {cause}. Run: onward doctor") from error

    def _write_under(self, lease: Lease, statements: list[Statement]) -> None:
        if not lease.renew(self.db):
            raise LeaseLostError
        self.db.batch(statements)

    def _cell(self, query: str, *values: int) -> bytes:
        if not (rows := self.db.query(query, values)):
            raise DeletedError
        cell: bytes = rows[0][0]
        return cell


def insertions(session: int, rows: Iterable[Row]) -> list[Statement]:
    def values(entry: AnyEntry, payload: Json | None) -> tuple[object, ...]:
        fields = msgspec.to_builtins(entry)
        return session, entry.id, fields["type"], to_bytes(fields), None if payload is None else to_bytes(payload)

    return [(_INSERT, values(*row)) for row in rows]


def connect(location: str) -> Database:
    if "://" not in location:
        return Sqlite(location)
    try:
        postgres_url(location)
        from onward.store.postgres import Postgres
    except ValueError as error:
        raise StoreError(f"A store's URL {error}.") from None
    except ImportError:
        raise StoreError(
            'PostgreSQL needs psycopg and its pool. In Onward\'s folder, run: pip install ".[postgres]"'
        ) from None
    return Postgres(location)
