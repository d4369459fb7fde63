"""Accounts, which outlive their credentials. Each is named by the digest of its first."""

from onward.store.store import Store

# Of two sessions with one name, the one with the shorter log gives it up.
_UNNAME = """
    UPDATE sessions SET name = NULL WHERE credential = :loser AND EXISTS (
        SELECT 1 FROM sessions AS other
        WHERE other.credential = :winner AND other.end_user = sessions.end_user AND other.name = sessions.name
        AND coalesce((SELECT max(id) FROM entries WHERE session = other.id), 0)
            >= coalesce((SELECT max(id) FROM entries WHERE session = sessions.id), 0)
    )
"""
_MOVE = """
    UPDATE sessions SET credential = :account WHERE id = :session AND NOT EXISTS (
        SELECT 1 FROM sessions AS other
        WHERE other.credential = :account AND other.end_user = sessions.end_user AND other.name = sessions.name
    )
"""


class Accounts:
    def __init__(self, store: Store) -> None:
        self._db = store.db

    def of(self, alias: bytes) -> bytes | None:
        rows = self._db.query("SELECT account FROM accounts WHERE alias = ?", (alias,))
        return rows[0][0] if rows else None

    def add(self, alias: bytes, account: bytes) -> bytes:
        """Let an alias lead to an account, unless it leads to one already. Return where it leads."""
        self._db.query("INSERT INTO accounts VALUES (?, ?, NULL) ON CONFLICT DO NOTHING", (alias, account))
        return self.of(alias) or account

    def since(self, credential: bytes, now: float) -> float:
        """Return when a credential was first used."""
        query = """
            SELECT coalesce(
                (SELECT since FROM accounts WHERE alias = :credential),
                (SELECT min(created_at) FROM sessions WHERE credential = :credential)
            )
        """
        return self._db.query(query, {"credential": credential})[0][0] or now

    def last_active(self, account: bytes) -> float:
        query = "SELECT max(coalesce(answered_at, updated_at)) FROM sessions WHERE credential = ?"
        return self._db.query(query, (account,))[0][0] or 0

    def merge(self, source: bytes, account: bytes, since: float) -> None:
        """Make one account part of another, with its aliases and its sessions."""
        values = {"source": source, "account": account, "since": since}
        self._db.batch(
            [
                ("UPDATE accounts SET account = :account WHERE account = :source", values),
                ("INSERT INTO accounts VALUES (:source, :account, :since) ON CONFLICT DO NOTHING", values),
                (_UNNAME, {"loser": source, "winner": account}),
                (_UNNAME, {"loser": account, "winner": source}),
                ("UPDATE sessions SET credential = :account WHERE credential = :source", values),
            ]
        )

    def move(self, session: int, account: bytes) -> None:
        """Move one session, unless the account has another of its name."""
        self._db.query(_MOVE, {"session": session, "account": account})
