"""Accounts, which outlive their credentials. Each is named by the digest of its first."""

from onward.store.store import Store

# A session keeps its place if the other account has one of the same name.
_MOVE = """
    UPDATE sessions SET credential = :account WHERE {which} AND NOT EXISTS (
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
        self._db.query("INSERT INTO accounts VALUES (?, ?) ON CONFLICT DO NOTHING", (alias, account))
        return self.of(alias) or account

    def follows(self, account: bytes, earlier: bytes) -> bool:
        """Whether an account began only when another had fallen silent, as it does when a token is replaced."""
        query = """
            SELECT 1 FROM sessions WHERE credential = ?
            AND created_at < (SELECT max(updated_at) FROM sessions WHERE credential = ?) LIMIT 1
        """
        return not self._db.query(query, (account, earlier))

    def merge(self, source: bytes, account: bytes) -> None:
        """Make one account part of another, with its aliases and its sessions."""
        values = {"source": source, "account": account}
        self._db.batch(
            [
                ("UPDATE accounts SET account = :account WHERE account = :source", values),
                ("INSERT INTO accounts VALUES (:source, :account) ON CONFLICT DO NOTHING", values),
                (_MOVE.format(which="credential = :source"), values),
                ("UPDATE sessions SET credential = :account, name = NULL WHERE credential = :source", values),
            ]
        )

    def move(self, session: int, account: bytes) -> None:
        self._db.query(_MOVE.format(which="id = :session"), {"session": session, "account": account})
