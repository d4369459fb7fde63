"""Which session a request continues. Its name decides, or else what its history proves. In doubt it gets a new one."""

import re
import secrets
from collections.abc import Callable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from onward.core.jsontext import Json
from onward.core.keys import agent_of, full_key
from onward.core.matching.proof import RECENT_EXCHANGES, Evidence, Exchange, Weigher
from onward.core.state import inherited_entries, is_session_note
from onward.engine.callers import Caller, Identity
from onward.engine.engine import MANY_MESSAGES, Engine
from onward.engine.envelope import Envelope
from onward.engine.open_sessions import OpenSessions
from onward.engine.traces import Traces
from onward.store import Store
from onward.store.directory import LIBRARY, UNCLAIMED, Directory, Found, Record
from onward.store.replies import Replies, Trace
from onward.wire.base import Wire

DOUBT = (
    "This history shares too little with the session {key} to prove that it is the same person's, "
    "so it began a new session. Name the session or the end user in each request, or send more of the history."
)
_CANDIDATES = 8
_SEARCHED_EXCHANGES = 200
"""How far back a rare reply is looked for. The recent exchanges may all be heartbeats."""
_STAND_IN_ENTRIES = 16
_RANDOM_NAME = re.compile(r"(?:[0-9a-f]-?){32}")


class _Match(NamedTuple):
    session: Found
    evidence: Evidence


class Finder:
    """Finds the session for one request."""

    def __init__(
        self,
        store: Store,
        directory: Directory,
        sessions: OpenSessions,
        clock: Callable[[], float],
        caller: Caller,
        wire: Wire,
        body: Json,
    ) -> None:
        self._store = store
        self._directory = directory
        self._replies = Replies(store)
        self._sessions = sessions
        self._clock = clock
        self._caller = caller
        self._wire = wire
        self._envelope, self._history = wire.split(body)
        self.identity = Identity(store, directory, caller)
        given = caller.key or caller.hint
        self._key, _ = full_key(given or f"chat-{secrets.token_hex(4)}", caller.agent)
        self._name = self._key if given else None
        self._holders = cache(self._look_up)
        self._holders_of = cache(self._replies.holders)
        self._doubted: _Match | None = None
        self._unproved: Found | None = None
        """A session that the history might have continued."""

    @cached_property
    def traces(self) -> Traces:
        return Traces(self._wire, self._history, self._directory.digest)

    @cached_property
    def envelope(self) -> Envelope:
        return Envelope(self._wire, self._envelope)

    def by_name(self) -> Found | None:
        if self._name is None:
            return None
        found = self._directory.by_name(self.identity.owner, self._name)
        if found and not self._serves_caller(found):
            self._name = f"{self._key} {self._caller.program}"
            return self._directory.by_name(self.identity.owner, self._name)
        return found

    async def find(self) -> Found:
        named = self.by_name()
        if named and not self._may_be_stand_in(named):
            return named
        foreign: list[tuple[Found, Record]] = []
        for session in self._by_rare_replies():
            record = self._directory.record(session.id)
            if record.owner != self.identity.owner:
                foreign.append((session, record))
            elif not named and await self._is_proved(session):
                return await self._continue(session)
        for session, record in foreign:
            if (not named or record.name == self._name) and (found := await self._from_other_account(session, record)):
                return found
        if named:
            return named
        if self._name is None and (found := await self._without_proof()):
            return found
        return await self._begin()

    def _may_be_stand_in(self, session: Found) -> bool:
        """Whether a new token may have taken a name with a request that proved nothing, such as one for a title."""
        return session.key != self._name and self._store.log_length(session.id) <= _STAND_IN_ENTRIES

    def _serves_caller(self, session: Found) -> bool:
        return session.program in ("", self._caller.program) and agent_of(session.key) == agent_of(self._key)

    def _traces_of(self, number: int) -> list[Trace]:
        return self.traces.of(next(self.traces.exchanges(number)))

    def _look_up(self, number: int) -> list[int]:
        """Return the sessions for which an exchange of the history is a rare one."""
        return next(filter(None, map(self._holders_of, reversed(self._traces_of(number)))), [])

    def _by_rare_replies(self) -> Iterator[Found]:
        seen: set[int] = set()
        for number, _ in enumerate(islice(self.traces.exchanges(), _SEARCHED_EXCHANGES)):
            if seen and number >= RECENT_EXCHANGES:
                return
            for holder in self._holders(number):
                if holder not in seen and len(seen) < _CANDIDATES:
                    seen.add(holder)
                    if (found := self._directory.by_id(holder)) and self._serves_caller(found):
                        yield found

    async def _weigh(self, session: Found, *, reads_all: bool = False) -> Evidence:
        async with self._sessions.visit(session) as engine:
            conversation = engine.conversation
            conversation.catch_up()
            load = cache(conversation.loader(self._wire))
            weigher = Weigher(
                conversation.log, load, conversation.main.head, self.traces, lambda n: session.id in self._holders(n)
            )
            return weigher.weigh(reads_all=reads_all)

    async def _is_proved(self, session: Found) -> bool:
        evidence = await self._weigh(session)
        if self._doubted is None or _rank(evidence) > _rank(self._doubted.evidence):
            self._doubted = _Match(session, evidence)
            self._unproved = session if evidence.rare else self._unproved
        return evidence.is_proof

    async def _from_other_account(self, session: Found, record: Record) -> Found | None:
        """Take up a session that was imported, or that the same end user held with another credential."""
        earlier, owner = record.owner, self.identity.owner
        is_import = earlier.account == UNCLAIMED
        if not is_import and (earlier.end_user != owner.end_user or LIBRARY in (earlier.account, owner.account)):
            return None
        evidence = await self._weigh(session, reads_all=True)
        has_secret_name = record.name == self._name and _RANDOM_NAME.search(self._name or "") is not None
        is_proved = evidence.is_proof or (is_import and evidence.is_all) or (has_secret_name and evidence.rare)
        if not (is_proved and evidence.is_recent) or evidence.differences:
            return None
        if not is_import and self.identity.join(earlier.account, self._clock()):
            return self.by_name() or await self._continue(session)
        if not is_import and self._name not in (None, record.name):
            return None
        is_taken = self._directory.hand_over(session.id, earlier, owner, self._name or record.name)
        return session if is_taken else None

    async def _without_proof(self) -> Found | None:
        """Continue a session on less, where it can hardly be someone else's or holds nothing that is not presented."""
        doubted = self._doubted
        newest_rare = min(doubted.evidence.rare) if doubted and doubted.evidence.rare else RECENT_EXCHANGES
        for session in filter(self._serves_caller, self._twins(newest_rare)):
            async with self._sessions.visit(session) as engine:
                if self._presents_all_of(engine) and self._replies.claim(session.id):
                    return session
            self._unproved = self._unproved or session
        if doubted and doubted.evidence.is_all and self._replies.claim(doubted.session.id):
            return doubted.session
        if not self._caller.end_user:
            return None
        # All of a named end user's sessions are their own, so the only question is which.
        if doubted and doubted.evidence.rare and doubted.evidence.is_recent and not doubted.evidence.differences:
            return doubted.session
        for session in filter(self._serves_caller, self._directory.latest(self.identity.owner)):
            evidence = await self._weigh(session)
            if evidence.is_recent and not evidence.differences:
                return session
        return doubted.session if doubted and doubted.evidence.rare and not doubted.evidence.differences else None

    def _twins(self, newest_rare: int) -> Iterator[Found]:
        """Yield the person's sessions that stopped at one of the history's last exchanges, or before its reply.

        None that stopped before a rare exchange can be the history's own, since that was relayed in another.
        """
        ends = [Exchange(self.traces.unanswered, [])]
        for exchange in islice(self.traces.exchanges(), newest_rare + 1):
            ends += [exchange, Exchange(exchange.question, [])]
        for trace in dict.fromkeys(self.traces.of(each)[-1] for each in ends):
            yield from self._directory.ending_with(self.identity.owner, trace)

    def _presents_all_of(self, engine: Engine) -> bool:
        conversation = engine.conversation
        conversation.catch_up()
        log = conversation.log
        if log.with_fingerprint.keys() - self.traces.fingerprints() or any(map(is_session_note, log.directives)):
            return False
        # A summary or a note may rest on the instructions too.
        stored = conversation.main.envelope
        is_same = stored.wire.instructions(stored.body) == self._wire.instructions(self._envelope)
        return is_same or not log.housekeeping

    async def _continue(self, session: Found) -> Found:
        """Return the session or, for a name that is new, a copy of the part that was presented."""
        if self._name is None:
            return session
        async with self._sessions.visit(session) as engine:
            conversation, is_slow = engine.conversation, len(self._history) > MANY_MESSAGES
            branch = await engine.visits.run(is_slow, conversation.shared_branch, self.envelope, self._history)
            inherited, flushed = inherited_entries(conversation.log, branch), conversation.log.flushes.end(branch)
        if not branch:
            return self._create()
        created = self._directory.fork(session, inherited, self.identity.owner, self._key, self._name, self._clock())
        if flushed and self._shares_workspace(engine):
            async with self._sessions.visit(created) as engine:
                engine.memory.count_as_flushed(branch.ids[flushed - 1])
        return created

    def _shares_workspace(self, engine: Engine) -> bool:
        return bool(self._caller.end_user or engine.settings.workspace)

    async def _begin(self) -> Found:
        doubted = self._doubted
        if self._name:
            return await self._continue(doubted.session) if doubted and doubted.evidence.is_all else self._create()
        created = self._create()
        if doubted and doubted.evidence.is_recent and not doubted.evidence.differences:
            # Without these, each later window would be as doubtful as this one.
            self._replies.copy(created.id, (self._traces_of(number)[-1] for number in doubted.evidence.rare))
        if self._unproved:
            async with self._sessions.visit(created) as engine:
                engine.warn(DOUBT.format(key=self._unproved.key))
        return created

    def _create(self) -> Found:
        return self._directory.create(self.identity.owner, self._key, self._name, self._clock())


def _rank(evidence: Evidence) -> tuple[bool, bool, int]:
    return evidence.is_all, evidence.is_recent, evidence.weight
