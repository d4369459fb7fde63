"""Which session belongs to which person."""

import re
from hashlib import blake2b
from hmac import compare_digest
from itertools import count
from typing import NamedTuple

from onward.core.jsontext import to_bytes
from onward.store.database import DeletedError
from onward.store.replies import Trace
from onward.store.store import Store

LIBRARY = b"library"
"""The account of sessions that a program holds through the library. The gateway's are digests."""
UNCLAIMED = b""
"""The account of an imported session, until a client proves that it continues it."""
_CANDIDATES = 6


class Owner(NamedTuple):
    """A person: an account, and the digest of an end user's name, which may be the empty one."""

    account: bytes
    end_user: bytes


class Found(NamedTuple):
    id: int
    key: str
    program: str = ""


class Record(NamedTuple):
    """Whose a session is. `name` is the key by which its owner knows it, and `is_named` that there is an end user."""

    owner: Owner
    is_named: bool
    name: str | None
    created_at: float


class Directory:
    def __init__(self, store: Store) -> None:
        self._db = store.db
        self._salt = store.salt

    def digest(self, text: str) -> bytes:
        return blake2b(text.encode(errors="surrogatepass"), key=self._salt, digest_size=16).digest()

    def person(self, account: bytes, end_user: str) -> Owner:
        if account != LIBRARY:
            return Owner(account, self.digest(end_user))
        # Unsalted, since a store in memory has a new salt on each run and the user's folder must be found again.
        return Owner(account, blake2b(to_bytes(end_user), digest_size=16).digest() if end_user else b"")

    def record(self, session: int) -> Record:
        query = "SELECT credential, end_user, name, created_at FROM sessions WHERE id = ?"
        if not (rows := self._db.query(query, (session,))):
            raise DeletedError
        account, end_user, name, created_at = rows[0]
        owner = Owner(LIBRARY if account is None else account, end_user or b"")
        return Record(owner, owner.end_user not in (b"", self.digest("")), name, created_at)

    def name_end_user(self, session: int, end_user: bytes) -> bool:
        """Give a session that has no end user to this one, and return whether it is now theirs."""
        query = "UPDATE sessions SET end_user = ? WHERE id = ? AND coalesce(end_user, ?) IN (?, ?, ?) RETURNING 1"
        return bool(self._db.query(query, (end_user, session, b"", b"", self.digest(""), end_user)))

    def set_program(self, session: int, program: str) -> None:
        self._db.query("UPDATE sessions SET program = ? WHERE id = ?", (program, session))

    def handle(self, session: int, lane: int) -> str:
        """Name one branch of a session in a way that nobody can guess, and that ends when the session changes hands."""
        rows = self._db.query("SELECT credential, claims FROM sessions WHERE id = ?", (session,))
        account, claims = rows[0] if rows else (None, 0)
        holder = (account or b"").hex() + (f" {claims}" if claims else "")
        return f"{session}-{lane}-{self.digest(f'handle {session} {lane} {holder}').hex()[:20]}"

    def by_handle(self, handle: str) -> tuple[Found, int] | None:
        """Return the session and the lane."""
        match = re.fullmatch(r"([0-9]{1,18})-([0-9]{1,18})-[0-9a-f]+", handle)
        if not (match and compare_digest(handle, self.handle(int(match[1]), int(match[2])))):
            return None
        found = self.by_id(int(match[1]))
        return (found, int(match[2])) if found else None

    def by_id(self, session: int) -> Found | None:
        return self._one("id = ? AND key != 'deleted ' || id", session)

    def by_key(self, key: str) -> Found | None:
        return self._one("key = ?", key)

    def by_name(self, owner: Owner, name: str) -> Found | None:
        return self._one("credential = ? AND end_user = ? AND name = ?", *owner, name)

    def latest(self, owner: Owner) -> list[Found]:
        return self._all("credential = ? AND end_user = ? AND updated_at IS NOT NULL ORDER BY updated_at DESC", *owner)

    def ending_with(self, owner: Owner, trace: Trace) -> list[Found]:
        """List a person's sessions with no name whose last exchange is this one, the newest first."""
        # The concatenation keeps the query on the index of last replies: an account can have a great many sessions.
        condition = "last_reply = ? AND credential || end_user = ? || ? AND name IS NULL ORDER BY id DESC"
        return self._all(condition, b"".join(trace), *owner)

    def offer(self, session: int) -> None:
        """Let an imported session pass to whoever proves that they continue it."""
        self._db.query("UPDATE sessions SET credential = ? WHERE id = ? AND credential IS NULL", (UNCLAIMED, session))

    def hand_over(self, session: int, earlier: Owner, owner: Owner, name: str | None) -> bool:
        """Give a session to a new owner, unless someone else has taken it. It takes the name from any other."""
        query = "UPDATE sessions SET credential = ?, end_user = ?, name = ? WHERE id = ? AND credential = ? RETURNING 1"
        unname = "UPDATE sessions SET name = NULL WHERE credential = ? AND end_user = ? AND name = ? AND id != ?"

        def hand_over() -> bool:
            self._db.query(unname, (*owner, name, session))
            return bool(self._db.query(query, (*owner, name, session, earlier.account)))

        return self._db.once(hand_over)

    def create(self, owner: Owner, key: str, name: str | None, now: float) -> Found:
        """Add a session. A key that someone else has gets a suffix, so that keys stay unique."""
        return self._db.once(lambda: self._add(owner, key, name, now) or self._named(owner, name))

    def fork(self, source: Found, entries: list[int], owner: Owner, key: str, name: str | None, now: float) -> Found:
        """Add a session with a copy of these entries, which no other process sees without them."""
        copying = "INSERT INTO entries SELECT ?, id, type, entry, payload FROM entries WHERE session = ? AND id IN ({})"

        def fork() -> Found:
            if (copy := self._add(owner, key, name, now)) is None:
                return self._named(owner, name)
            self._db.query(copying.format(", ".join(map(str, [0, *entries]))), (copy.id, source.id))
            self._db.query("UPDATE sessions SET forked_from = ? WHERE id = ?", (source.id, copy.id))
            return copy

        return self._db.once(fork)

    def _add(self, owner: Owner, key: str, name: str | None, now: float) -> Found | None:
        """Return None if another request with this owner and name got there first."""
        insert = (
            "INSERT INTO sessions (key, created_at, credential, end_user, name) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING id, key"
        )
        if rows := self._db.query(insert, (key, now, *owner, name)):
            return Found(*rows[0])
        [(taken,)] = self._db.query("SELECT count(*) FROM sessions WHERE key > ? AND key < ?", (f"{key}~", f"{key}~:"))
        numbers = count(taken + 2)
        while not (name and self.by_name(owner, name)):
            if rows := self._db.query(insert, (f"{key}~{next(numbers)}", now, *owner, name)):
                return Found(*rows[0])
        return None

    def _named(self, owner: Owner, name: str | None) -> Found:
        if (found := self.by_name(owner, name or "")) is None:
            raise DeletedError
        return found

    def _one(self, condition: str, *values: object) -> Found | None:
        return next(iter(self._all(condition, *values)), None)

    def _all(self, condition: str, *values: object) -> list[Found]:
        query = f"SELECT id, key, program FROM sessions WHERE {condition} LIMIT {_CANDIDATES}"
        return [Found(*row) for row in self._db.query(query, values)]
