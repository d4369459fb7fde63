"""Bringing a database up to the current schema. Its version is the number of migrations applied."""

import sqlite3
from collections.abc import Iterator
from importlib.resources import files

from onward.core.errors import StoreError

APPLICATION_ID = int.from_bytes(b"Onwd")


def migrate(connection: sqlite3.Connection, location: str) -> None:
    scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
    if _version(connection, location, len(scripts)) == len(scripts):
        return
    with connection:
        # Read again under the write lock: another process may be migrating too.
        connection.execute("BEGIN IMMEDIATE")
        for script in scripts[_version(connection, location, len(scripts)) :]:
            for statement in _statements(script.read_text(encoding="utf-8")):
                connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {len(scripts)}")


def _version(connection: sqlite3.Connection, location: str, newest: int) -> int:
    version, owner, tables = connection.execute(
        "SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_user_version, pragma_application_id"
    ).fetchone()
    if tables and owner != APPLICATION_ID:
        raise StoreError(f"{location} is another program's database. It was left unchanged. Choose another path.")
    if version > newest:
        raise StoreError(
            f"{location} has schema version {version}, and this Onward knows only up to {newest}. "
            "It was left unchanged. Upgrade Onward."
        )
    return int(version)


def _statements(script: str) -> Iterator[str]:
    """Split a script, since `executescript` would end the transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""
