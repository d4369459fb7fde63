"""Connections to PostgreSQL that outlive a restart of the server."""

import logging
import re
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import errors
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

from onward.core.errors import StoreError
from onward.store.database import (
    CONNECTIONS,
    PATIENCE_SECONDS,
    ConflictError,
    Database,
    DeletedError,
    Statement,
    T,
    UnreachableError,
    Values,
    migrations,
    refuse_newer,
)

_RETRY_SECONDS = 0.25
_CONNECTION_WAIT_SECONDS = 0.5
_ANSWER_SECONDS = 35.0
_QUIET = logging.NullHandler()
_DEFAULTS = {"application_name": "onward", "connect_timeout": "3", "target_session_attrs": "read-write"}
_SETTINGS = """
    SET statement_timeout = '30s'; SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '10s';
    SET default_transaction_isolation = 'read committed'; SET jit = off
"""
_MIGRATION_LOCK = int.from_bytes(b"Onwd")
# Repeating this waits for the outcome of the transaction that first ran it, and adds no row if that committed.
_RECEIPT = """
    WITH expired AS (
        DELETE FROM receipts WHERE id IN (
            SELECT id FROM receipts WHERE at < now() - interval '1 hour' ORDER BY at LIMIT 10 FOR UPDATE SKIP LOCKED
        )
    )
    INSERT INTO receipts VALUES (?, now()) ON CONFLICT DO NOTHING RETURNING id
"""


class _Connection(psycopg.Connection[Any]):
    def wait(self, gen: PQGen[T], interval: float = 0.1, timeout: float | None = None) -> T:
        """The server's own timeouts do not help if it is the server that has stopped."""
        started = time.monotonic()
        try:
            return super().wait(gen, interval, timeout or _ANSWER_SECONDS)
        except psycopg.Error:
            if time.monotonic() - started >= _ANSWER_SECONDS:
                self.close()
            raise


class Postgres(Database):
    dialect = "postgresql"
    now = "date_part('epoch', clock_timestamp())"
    up_since = "date_part('epoch', pg_postmaster_start_time())"
    turn_seconds = 0.02

    def __init__(self, url: str) -> None:
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, ValueError):
            # The driver's message would quote the URL.
            raise StoreError("The PostgreSQL URL cannot be read. Check its parameters and percent-encoding.") from None
        port = f":{given['port']}" if given.get("port") else ""
        super().__init__(f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}")
        options: dict[str, Any] = _DEFAULTS | given | {"client_encoding": "utf8", "autocommit": True}
        try:
            with _Connection.connect(**options) as first:
                _configure(first)
                self._migrate(first)
        except psycopg.Error as error:
            raise StoreError(self._explain(error)) from None
        logging.getLogger("psycopg.pool").addHandler(_QUIET)  # Onward reports an outage itself.
        # The pool gives up on a server at once, and tries again when it is next asked. Its own pauses grow long.
        self._pool = ConnectionPool(
            connection_class=_Connection,
            kwargs=options,
            configure=_configure,
            min_size=1,
            max_size=2 * CONNECTIONS,
            reconnect_timeout=_RETRY_SECONDS,
            open=True,
        )
        self._held = threading.local()
        self._away_since: float | None = None

    def query(self, statement: str, values: Values = ()) -> list[Any]:
        def run(db: _Connection) -> list[Any]:
            cursor = db.execute(_translated(statement), values, binary=True)
            return [] if cursor.rownumber is None else cursor.fetchall()

        return self._surviving(run)

    def batch(self, statements: Sequence[Statement]) -> None:
        def run(db: _Connection) -> None:
            # Statements that are sent together run as one transaction.
            cursor = psycopg.ClientCursor(db)
            db.execute(";".join(cursor.mogrify(_translated(text), values) for text, values in statements))

        if len(statements) == 1:
            self.query(*statements[0])
        else:
            self._surviving(run)

    def once(self, work: Callable[[], T]) -> T:
        if getattr(self._held, "db", None):
            return work()
        receipt, results = secrets.token_bytes(16), list[T]()

        def run(db: _Connection) -> T:
            self._held.db = db
            try:
                with db.transaction():
                    if self.query(_RECEIPT, (receipt,)):
                        results.append(work())
            finally:
                self._held.db = None
            return results[-1]

        return self._surviving(run)

    def close(self) -> None:
        self._pool.close(timeout=0)

    def _surviving(self, run: Callable[[_Connection], T]) -> T:
        """Run on this thread's transaction if it has one, and otherwise until the server has answered."""
        if held := getattr(self._held, "db", None):
            return run(held)
        while True:
            started, db = time.monotonic(), None
            try:
                db = self._pool.getconn(_CONNECTION_WAIT_SECONDS)
                result, self._away_since = run(db), None
                return result
            except errors.UniqueViolation:
                raise ConflictError(f"Another writer to {self.location} came first. Try again.") from None
            except errors.ForeignKeyViolation:
                raise DeletedError from None
            except errors.DeadlockDetected:
                continue
            except psycopg.Error as error:
                if db and isinstance(error, errors.ReadOnlySqlTransaction):
                    db.close()  # After a failover, another host may be the primary.
                self._outwait(error, started, is_lost=db.closed if db else not self._pool.closed)
            finally:
                if db:
                    self._pool.putconn(db)

    def _outwait(self, error: psycopg.Error, started: float, *, is_lost: bool) -> None:
        """Return if the query is worth another try."""
        self.on_error()
        if not is_lost:
            raise StoreError(self._explain(error)) from None
        self._away_since = away_since = self._away_since or started
        if not isinstance(error, PoolTimeout):
            self._pool.drain()  # The other connections are lost too.
        if time.monotonic() - away_since >= PATIENCE_SECONDS:
            raise UnreachableError(self._explain(error)) from None

    def _migrate(self, db: _Connection) -> None:
        scripts = migrations("postgres_migrations")
        if self._version(db, len(scripts)) == len(scripts):
            return
        with db.transaction():
            db.execute("SELECT pg_advisory_xact_lock(%s)", (_MIGRATION_LOCK,))
            db.execute("CREATE TABLE IF NOT EXISTS onward_migrations (version integer PRIMARY KEY)")
            # Read again under the lock: another process may have been migrating too.
            for version in range(self._version(db, len(scripts)), len(scripts)):
                try:
                    db.execute(scripts[version])
                except errors.DuplicateTable:
                    advice = "It was left unchanged. Give Onward a database of its own."
                    raise StoreError(f"{self.location} holds another program's tables. {advice}") from None
                db.execute("INSERT INTO onward_migrations VALUES (%s)", (version + 1,))

    def _version(self, db: _Connection, newest: int) -> int:
        try:
            version: int = db.execute("SELECT count(*) FROM onward_migrations").fetchall()[0][0]
        except errors.UndefinedTable:
            return 0
        refuse_newer(self.location, version, newest)
        return version

    def _explain(self, error: psycopg.Error) -> str:
        # Only the first line: the detail can quote a row.
        cause = (error.diag.message_primary or str(error)).partition("\n")[0].rstrip(".")
        if isinstance(error, PoolTimeout):
            cause = "the server gives no connection"
        return f"Cannot use the database {self.location}: {cause}. Check store.url, the server and the role's rights."


def _configure(db: _Connection) -> None:
    db.execute(_SETTINGS)


@lru_cache(256)
def _translated(statement: str) -> str:
    return re.sub(r":([a-z_]+)", r"%(\1)s", statement).replace("?", "%s")
