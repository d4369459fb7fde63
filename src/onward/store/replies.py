"""Which replies have been relayed in which session, as digests."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from onward.store.database import Statement
from onward.store.store import Store

NO_REPLY, BROKEN_OFF = bytes(16), bytes([1] * 16)
"""These stand for the reply to a request that failed, and to one whose client may hold the start of a reply."""
_MISSING = (NO_REPLY, BROKEN_OFF)
_ROWS = 12
_NOTE = "INSERT INTO replies VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"


class Trace(NamedTuple):
    """Digests of a reply, of the first message of its history, and of the message that it answered."""

    reply: bytes
    opening: bytes
    question: bytes


class Replies:
    def __init__(self, store: Store) -> None:
        self._db = store.db

    def holders(self, trace: Trace, by_question: bool) -> list[int]:
        """Return the sessions that hold a reply, if it was relayed only once or, `by_question`, once for that."""
        query = "SELECT session, is_copy FROM replies WHERE reply = ? {} LIMIT ?"
        rows = self._db.query(query.format(""), (trace.reply, _ROWS))
        if by_question and _is_stock(rows):
            rows = self._db.query(query.format("AND question = ?"), (trace.reply, trace.question, _ROWS))
        return [] if _is_stock(rows) else sorted({session for session, _ in rows}, reverse=True)

    def note(self, session: int, traces: Sequence[Trace], now: float, *, is_main: bool) -> None:
        """Record how a request ended, which also ends any claim."""
        statements: list[Statement] = [(_NOTE, (*each, session, 0)) for each in traces if each.reply not in _MISSING]
        ending = (
            "UPDATE sessions SET last_reply = coalesce(?, last_reply), is_claimed = 0, answered_at = ? WHERE id = ?"
        )
        statements.append((ending, (b"".join(traces[-1]) if is_main else None, now, session)))
        self._db.batch(statements)

    def copy(self, session: int, traces: Iterable[Trace]) -> None:
        if statements := [(_NOTE, (*each, session, 1)) for each in traces]:
            self._db.batch(statements)

    def claim(self, session: int) -> bool:
        """Take up a session that has no name, unless a request that looks the same has done so and is under way."""
        query = (
            "UPDATE sessions SET is_claimed = 1, claims = claims + 1 "
            "WHERE id = ? AND is_claimed = 0 AND last_reply IS NOT NULL AND name IS NULL RETURNING 1"
        )
        return bool(self._db.once(lambda: self._db.query(query, (session,))))


def _is_stock(rows: list[tuple[int, int]]) -> bool:
    return len(rows) == _ROWS or sum(not is_copy for _, is_copy in rows) > 1
