"""Which process is doing a session's job. A lease lapses unless it is renewed."""

from typing import NamedTuple

from onward.core.errors import SummaryError
from onward.store.database import Database

_CLOCK_ERROR_SECONDS = 3_600
"""A lease that ends this much later than a new one would was taken while the clock was ahead."""
_MINE = "session = :session AND job = :job AND holder = :holder"


class LeaseLostError(SummaryError):
    def __str__(self) -> str:
        return "Another process took this job over, because this one had lost touch with the database."


class Lease(NamedTuple):
    session: int
    job: str
    holder: bytes
    seconds: float

    def take(self, db: Database) -> bool:
        # Nobody could renew while the server was down, so after its start each holder gets a full term.
        statement = f"""
            INSERT INTO leases VALUES (:session, :job, :holder, {db.now} + :seconds) ON CONFLICT (session, job)
            DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE leases.holder = :holder OR (leases.expires_at < {db.now} AND {db.up_since} + :seconds < {db.now})
                OR leases.expires_at > {db.now} + :seconds + {_CLOCK_ERROR_SECONDS}
            RETURNING 1
        """
        return bool(db.query(statement, self._asdict()))

    def renew(self, db: Database) -> bool:
        statement = f"UPDATE leases SET expires_at = {db.now} + :seconds WHERE {_MINE} RETURNING 1"
        return bool(db.query(statement, self._asdict()))

    def release(self, db: Database) -> None:
        db.query(f"DELETE FROM leases WHERE {_MINE}", self._asdict())
