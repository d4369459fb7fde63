"""Who sent a request, and which account that is."""

from msgspec import Struct

from onward.store import Store
from onward.store.accounts import Accounts
from onward.store.directory import LIBRARY, Directory, Owner
from onward.workspace.location import gather_notes


class Caller(Struct, frozen=True, kw_only=True):
    """What a request says of its sender. A program that uses the library has no `credential`.

    `key` names a session outright, and `hint` is a known client's own id for it. `account_id` is the same for all of
    a client's credentials. It counts once a provider has accepted the credential, or at once if it `is_vouched_for`.
    `program` is one that the owner has set up. A `trusted` caller may spend the keys in the settings.
    """

    credential: str | None
    end_user: str = ""
    key: str | None = None
    hint: str | None = None
    agent: str | None = None
    account_id: str = ""
    is_vouched_for: bool = False
    program: str = ""
    may_be_partial: bool = False
    trusted: bool = False

    def __repr__(self) -> str:
        return f"Caller(key={self.key!r}, hint={self.hint!r})"


class Identity:
    """A caller's place among the accounts, for the length of one request."""

    def __init__(self, store: Store, directory: Directory, caller: Caller) -> None:
        self._accounts = Accounts(store)
        self._directory = directory
        self._caller = caller
        self._own = LIBRARY if caller.credential is None else directory.digest(caller.credential)
        # People who share a credential each have an account id, so the pair is what joins an account.
        self._alias = directory.digest(f"{caller.account_id}\0{caller.credential}") if caller.account_id else self._own
        joined = self._accounts.of(self._alias)
        self.awaits_acceptance = bool(caller.account_id) and joined is None
        self._account = joined or (self._accounts.of(self._own) if caller.account_id else None) or self._own

    @property
    def owner(self) -> Owner:
        return self._directory.person(self._account, self._caller.end_user)

    def accepted(self, session: int | None) -> None:
        """Join the account that the caller's id names, and take along the session that was begun meanwhile."""
        if not self.awaits_acceptance:
            return
        named = self._accounts.add(self._directory.digest(f"\0{self._caller.account_id}"), self._account)
        if session and named != self._account:
            self._accounts.move(session, named)
        self._account, self.awaits_acceptance = self._accounts.add(self._alias, named), False

    def join(self, account: bytes, now: float) -> bool:
        """Join the account of a session that the caller has proved to continue. Return False if it has its own."""
        if self._caller.account_id:
            if self.awaits_acceptance:
                self._account = account
            return self._account == account
        if self._directory.digest("") in (account, self._account):
            return False  # Clients that send no credential are not one person's.
        # A token that replaces another begins when that one falls silent.
        since = self._accounts.since(self._own, now)
        if since < self._accounts.last_active(account):
            return False
        self._accounts.merge(self._account, account, since)
        gather_notes(self._account, account)
        self._account = account
        return True
