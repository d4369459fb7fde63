"""Opening the session that a program has named for an end user."""

from onward.core.errors import InputError
from onward.core.keys import TERMINAL_CHAT, full_key
from onward.store import Store
from onward.store.directory import LIBRARY, Directory, Found


def checked_user(user: object) -> str:
    if user is not None and not (isinstance(user, str) and user.strip()):
        raise InputError(f"user must be the end user's name or id as text, not {user!r:.80}.")
    return user or ""


def open_named(store: Store, name: str, agent: str | None, user: str, now: float) -> Found:
    """Return an end user's session of this name, creating it if it is new. With no user, anyone's is opened.

    A session of a program that the owner has set up is opened only by its whole key, and with the plain settings.
    """
    key, directory = full_key(name, agent)[0], Directory(store)
    owner = directory.person(LIBRARY, user)
    if found := directory.by_name(owner, key):
        return Found(found.id, found.key)
    if (found := directory.by_key(key)) is None and not user:
        return Found(store.open_session(key, now), key)
    if found and (name == key or found.program in ("", TERMINAL_CHAT)):
        record = directory.record(found.id)
        if not (user and record.is_named) or record.owner == directory.person(record.owner.account, user):
            return Found(found.id, key)
    return directory.create(owner, key, key, now)


def open_local(store: Store, name: str, agent: str, now: float) -> Found:
    """Open a session for the terminal chat. If it is nobody else's, its notes are the local user's from now on."""
    found, directory = open_named(store, name, agent, "", now), Directory(store)
    if directory.record(found.id).owner == directory.person(LIBRARY, ""):
        directory.set_program(found.id, TERMINAL_CHAT)
    return found._replace(program=TERMINAL_CHAT)
