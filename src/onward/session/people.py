"""Keeping a session that a program has named to one end user."""

from functools import cache

from onward.core.errors import InputError
from onward.core.keys import TERMINAL_CHAT, full_key
from onward.core.matching.proof import Weigher
from onward.engine.turn import Request
from onward.history.incoming import plain
from onward.history.lines import Conversation
from onward.history.reply_digests import Traces
from onward.store import Store
from onward.store.directory import LIBRARY, Directory, Found
from onward.wire.end_user import end_user


def checked_user(user: object) -> str:
    if user is not None and not (isinstance(user, str) and user.strip()):
        raise InputError(f"user must be the end user's name or id as text, not {user!r:.80}.")
    return user or ""


def named_user(user: str, request_user: str) -> str:
    """Return the end user that a program gave, or else the one that its request names."""
    if user and request_user and user != request_user:
        raise InputError(
            "This request names another end user than the one that Onward was given as user. "
            "Give both the same name, or leave one out."
        )
    return user or request_user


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


def check_admitted(conversation: Conversation, user: str | None) -> None:
    """Keep an end user out of a session that was begun without one, until a request has shown that it is theirs."""
    if user and conversation.log.nodes and not Directory(conversation.store).record(conversation.id).is_named:
        raise InputError(
            f"The session {conversation.key} has no end user yet. Send a request with its history first, "
            "which makes it this user's, or choose another name."
        )


def open_local(store: Store, name: str, agent: str, now: float) -> Found:
    """Open a session for the terminal chat. If it is nobody else's, its notes are the local user's from now on."""
    found, directory = open_named(store, name, agent, "", now), Directory(store)
    if directory.record(found.id).owner == directory.person(LIBRARY, ""):
        directory.set_program(found.id, TERMINAL_CHAT)
    return found


def admit(conversation: Conversation, request: Request, user: str) -> bool:
    """Refuse a request from anyone but the session's end user. Return whether the session has now gained one.

    Between a named end user and none, the history must show that the conversation is the same.
    """
    directory, name = Directory(conversation.store), named_user(user, end_user(request.envelope))
    record = directory.record(conversation.id)
    given = directory.person(record.owner.account, name)
    if given == record.owner or not (name or record.is_named):
        return False
    is_same = not (name and record.is_named) and _continues(conversation, request, directory)
    if not is_same or (name and not directory.name_end_user(conversation.id, given.end_user)):
        raise InputError(
            f"The session {conversation.key} belongs to another end user than this request names. "
            "Give each end user a session of their own, or pass their name as user in all of its uses."
        )
    return bool(name)


def _continues(conversation: Conversation, request: Request, directory: Directory) -> bool:
    conversation.catch_up()
    if not conversation.log.nodes:
        return True
    history = Traces(request.wire, [plain(each) for each in request.history], directory.digest)
    load = cache(conversation.loader(request.wire))
    evidence = Weigher(conversation.log, load, conversation.main.head, history, lambda *_: True).weigh()
    return evidence.is_proof or evidence.is_entire
