"""Reading a whole log out of the database, and writing one in."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from onward.core.entries import AnyEntry
from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.store.sqlite import Row, Store, insert_rows


@contextmanager
def frozen(store: Store) -> Iterator[None]:
    """Let several reads see one state of the database, whatever other processes write meanwhile."""
    with store.connection() as db, db:
        db.execute("BEGIN")
        yield


def count_rows(store: Store, session: int) -> int:
    with store.connection() as db:
        return int(db.execute("SELECT count(*) FROM entries WHERE session = ?", (session,)).fetchone()[0])


def read_rows(store: Store, session: int) -> Iterator[Row]:
    with store.connection() as db:
        query = "SELECT entry, payload FROM entries WHERE session = ? ORDER BY id"
        for entry, payload in db.execute(query, (session,)):
            yield msgspec.convert(json.loads(entry), AnyEntry), payload and json.loads(payload)


def read_messages(store: Store, session: int) -> Iterator[tuple[int, str]]:
    """Yield each message's id and its JSON text, one at a time and unparsed."""
    with store.connection() as db:
        query = "SELECT id, payload FROM entries WHERE session = ? AND payload IS NOT NULL ORDER BY id"
        for node, payload in db.execute(query, (session,)):
            yield node, payload.decode()


def add_session(store: Store, key: str, created_at: float, main_line: Json | None, rows: Iterable[Row]) -> None:
    """Write a new session whole or not at all."""
    with store.connection(), store.transaction() as db:
        query = "INSERT INTO sessions (key, created_at, main_line) VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        added = db.execute(query, (key, created_at, to_bytes(main_line) if main_line else None))
        if not (added.rowcount and added.lastrowid):
            raise InputError(f"The session {key} exists, and is never overwritten. Choose another name with --key.")
        insert_rows(db, added.lastrowid, rows)
