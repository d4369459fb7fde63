"""Finding and listing sessions without reading their logs, and without creating any."""

import os
from difflib import get_close_matches
from pathlib import Path

import msgspec

from onward.config import Config, config_path, load_config
from onward.core.errors import InputError
from onward.core.keys import agent_of, full_key, key_prefix
from onward.store.sqlite import MEMORY
from onward.store.store import Listing, Store, database_path, open_store

# The columns by which the gateway knows a client are never selected.
_SELECT = "SELECT id, key, created_at, coalesce(updated_at, created_at) AS active_at, listing, program FROM sessions"
_SUGGESTIONS = 3
_ANY_AGENT = "agent:"
"""A session that is being deleted has another kind of key."""
_BEGINS = "substr(key, 1, length(:prefix)) = :prefix"


class StoredSession(msgspec.Struct, frozen=True):
    """`listing` is None until a reply has been recorded."""

    id: int
    key: str
    created_at: float
    updated_at: float
    listing: Listing | None
    program: str

    @property
    def agent(self) -> str:
        return agent_of(self.key)


def existing_store(config: Config | Path | None = None) -> Store:
    """Open the configured database, or an empty one in memory if that is a file which does not exist."""
    # Loading even the default settings would be much of the time that a listing takes.
    settings = load_config(config) if config or os.path.lexists(config_path()) else None
    try:
        if not (settings and settings.store.url):
            database_path().stat()
    except FileNotFoundError:
        return Store(MEMORY)
    except OSError:
        pass  # Opening it explains what is wrong.
    return open_store(settings) if settings else Store()


def list_sessions(store: Store, agent: str | None = None) -> list[StoredSession]:
    """Return the sessions of one agent or of all, the latest first."""
    return _select(store, f"WHERE {_BEGINS} ORDER BY active_at DESC, id DESC", prefix=key_prefix(agent) or _ANY_AGENT)


def existing_ids(store: Store, ids: list[int]) -> set[int]:
    query = f"SELECT id FROM sessions WHERE {_BEGINS} AND id IN ({', '.join(map(str, ids))})"
    return {session for (session,) in store.db.query(query, {"prefix": _ANY_AGENT})}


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
    return [key for (key,) in store.db.query(f"SELECT key FROM sessions WHERE {_BEGINS}", {"prefix": _ANY_AGENT})]


def _select(store: Store, condition: str, **values: str) -> list[StoredSession]:
    rows = store.db.query(f"{_SELECT} {condition}", values)
    return [
        StoredSession(session, key, created, updated, store.decoded(listing, Listing) if listing else None, program)
        for session, key, created, updated, listing, program in rows
    ]
