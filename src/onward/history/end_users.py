"""Keeping a session that a program has named to one end user."""

from functools import cache

from onward.core.errors import InputError
from onward.core.matching.proof import Weigher
from onward.history.incoming import plain
from onward.history.journal import Journal
from onward.history.reply_digests import Traces
from onward.history.request import Request
from onward.store.directory import Directory
from onward.wire.end_user import end_user


def named_user(user: str, request_user: str) -> str:
    """Return the end user that a program gave, or else the one that its request names."""
    if user and request_user and user != request_user:
        raise InputError(
            "This request names another end user than the one that Onward was given as user. "
            "Give both the same name, or leave one out."
        )
    return user or request_user


def check_admitted(journal: Journal, user: str | None) -> None:
    """Keep an end user out of a session that was begun without one, until a request has shown that it is theirs."""
    if user and journal.log.nodes and not Directory(journal.store).record(journal.id).is_named:
        raise InputError(
            f"The session {journal.key} has no end user yet. Send a request with its history first, "
            "which makes it this user's, or choose another name."
        )


def admit(journal: Journal, main_head: int, request: Request) -> bool:
    """Refuse a request from anyone but the session's end user. Return whether the session has now gained one.

    Between a named end user and none, the history must show that the conversation is the same.
    """
    if request.sender.user is None:
        return False
    directory, name = Directory(journal.store), named_user(request.sender.user, end_user(request.envelope))
    record = directory.record(journal.id)
    given = directory.person(record.owner.account, name)
    if given == record.owner or not (name or record.is_named):
        return False
    is_same = not (name and record.is_named) and _continues(journal, main_head, request, directory)
    if not is_same or (name and not directory.name_end_user(journal.id, given.end_user)):
        raise InputError(
            f"The session {journal.key} belongs to another end user than this request names. "
            "Give each end user a session of their own, or pass their name as user in all of its uses."
        )
    return bool(name)


def _continues(journal: Journal, head: int, request: Request, directory: Directory) -> bool:
    if not journal.log.nodes:
        return True
    history = Traces(request.wire, [plain(each) for each in request.history], directory.digest)
    evidence = Weigher(journal.log, cache(journal.loader(request.wire)), head, history, lambda *_: True).weigh()
    return evidence.is_proof or evidence.is_entire
