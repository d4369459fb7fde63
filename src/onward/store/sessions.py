"""Finding and listing sessions without reading their logs, and without creating any."""

import json
from difflib import get_close_matches

import msgspec

from onward.core.errors import InputError
from onward.core.keys import agent_of, full_key, key_prefix
from onward.store.sqlite import MEMORY, Listing, Store, database_path

# The columns by which the gateway knows a client are never selected.
_SELECT = "SELECT id, key, created_at, coalesce(updated_at, created_at) AS active_at, listing FROM sessions"
_SUGGESTIONS = 3

OF_AGENT = "instr(key, :prefix) = 1"


class StoredSession(msgspec.Struct, frozen=True):
    """`listing` is None until a reply has been recorded."""

    id: int
    key: str
    created_at: float
    updated_at: float
    listing: Listing | None

    @property
    def agent(self) -> str:
        return agent_of(self.key)


def existing_store() -> Store:
    """Open the database in the home folder, or an empty one in memory if there is none."""
    try:
        database_path().stat()
    except FileNotFoundError:
        return Store(MEMORY)
    except OSError:
        pass  # Opening it explains what is wrong.
    return Store(database_path())


def list_sessions(store: Store, agent: str | None = None) -> list[StoredSession]:
    """Return the sessions of one agent or of all, the latest first."""
    return _select(store, f"WHERE {OF_AGENT} ORDER BY active_at DESC, id DESC", prefix=key_prefix(agent))


def agents_with_sessions(store: Store) -> set[str]:
    return set(map(agent_of, _keys(store)))


def find_session(store: Store, name: str, agent: str | None = None) -> StoredSession:
    """Look up a key or a bare name. If there is no such session, raise InputError with the nearest keys."""
    key, _ = full_key(name, agent)
    if found := _select(store, "WHERE key = :key", key=key):
        return found[0]
    near = " or ".join(_near(key, _keys(store)))
    advice = f"Did you mean {near}?" if near else "List them with: onward sessions --all-agents"
    raise InputError(f"There is no session {key}. {advice}")


def _near(wanted: str, keys: list[str]) -> list[str]:
    """Compare names only: the prefix that keys share would make all of them seem alike."""
    name, *names = (key.split(":", 2)[-1].casefold() for key in (wanted, *keys))
    close = get_close_matches(name, set(names), _SUGGESTIONS)
    ranked = dict.fromkeys([*close, *(each for each in names if name in each)])
    best = list(ranked)[:_SUGGESTIONS]
    return [key for match in best for key, each in zip(keys, names, strict=True) if each == match][:_SUGGESTIONS]


def _keys(store: Store) -> list[str]:
    with store.connection() as db:
        return [key for (key,) in db.execute("SELECT key FROM sessions")]


def _select(store: Store, condition: str, **values: str) -> list[StoredSession]:
    with store.connection() as db:
        return [
            StoredSession(session, key, created, updated, listing and msgspec.convert(json.loads(listing), Listing))
            for session, key, created, updated, listing in db.execute(f"{_SELECT} {condition}", values)
        ]
