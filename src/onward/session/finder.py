"""Which session a request continues. Its name decides, or else what its history proves. In doubt it gets a new one."""

import secrets
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from onward.core.commands import typed_notes
from onward.core.jsontext import Json
from onward.core.keys import agent_of, full_key, is_random
from onward.core.log import Branch
from onward.core.matching.proof import RECENT_EXCHANGES, Evidence, Exchange, Weigher
from onward.core.state import inherited_entries, is_session_note
from onward.engine.scope import History
from onward.history.envelope import Envelope
from onward.history.journal import Journal
from onward.history.reply_digests import Traces
from onward.session.callers import Caller, Identity
from onward.session.pool import SessionPool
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
_JOINING_EXCHANGES = 3
_STAND_IN_ENTRIES = 16


class _Match(NamedTuple):
    session: Found
    evidence: Evidence


class Finder:
    """Finds the session for one request. Making one touches no store, and `find` must not run on an event loop."""

    def __init__(self, pool: SessionPool, caller: Caller, wire: Wire, body: Json) -> None:
        self._pool, self._clock = pool, pool.clock
        self._store = store = pool.store_now()
        self._directory, self._replies = Directory(store), Replies(store)
        self._caller = caller
        self._wire = wire
        self._envelope, self._history = wire.split(body)
        self._identity: Identity | None = None
        given = caller.key or caller.hint
        self._key, _ = full_key(given or f"chat-{secrets.token_hex(4)}", caller.agent)
        self._name = self._key if given else None
        self._holders = cache(self._look_up)
        self._holders_of = cache(self._replies.holders)
        self._matches: dict[Found, Evidence] = {}
        """The person's sessions that the history has been weighed against."""
        self._near_misses: list[Evidence] = []
        """What it shares with sessions of other accounts."""

    @property
    def identity(self) -> Identity:
        if self._identity is None:  # Not `cached_property`, whose one lock in Python 3.11 all requests would share.
            self._identity = Identity(self._store, self._directory, self._caller)
            if self._caller.is_vouched_for:
                self._identity.accepted(None)
        return self._identity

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

    def find(self) -> Found:
        named = self.by_name()
        if named and not self._may_be_stand_in(named):
            return named
        foreign: list[tuple[Found, Record]] = []
        proved: dict[Found, int] = {}
        """For each session that the history proves, the number of its newest rare exchange."""
        for number, session in self._by_rare_replies():
            record = self._directory.record(session.id)
            if record.owner != self.identity.owner:
                foreign.append((session, record))
            elif not named and (evidence := self._match(session)).is_proof:
                proved[session] = min(evidence.rare)
                if proved[session] <= number:
                    break
        if proved:
            # A replayed reply can lead to a session that the person left earlier, which the history proves too.
            return self._continue(min(proved, key=proved.__getitem__))
        for session, record in foreign:
            if (not named or record.name == self._name) and (found := self._from_other_account(session, record)):
                return found
        if named:
            return named
        if self._name is None and (found := self._without_proof()):
            return found
        return self._begin()

    def _may_be_stand_in(self, session: Found) -> bool:
        """Whether a new token may have taken a name with a request that proved nothing, such as one for a title."""
        return session.key != self._name and self._store.log_length(session.id) <= _STAND_IN_ENTRIES

    def _serves_caller(self, session: Found) -> bool:
        return session.program in ("", self._caller.program) and agent_of(session.key) == agent_of(self._key)

    def _traces_of(self, number: int) -> list[Trace]:
        return self.traces.of(next(self.traces.exchanges(number)))

    def _look_up(self, number: int, is_cut_off: bool) -> list[int]:
        """Return the sessions for which an exchange of the history is a rare one.

        Many replies begin alike, so one that was cut off leaves its question to tell. That must end as no other did,
        since an app may have put text in front of the same question for someone else.
        """
        traces = self._traces_of(number)
        telling = traces[:-1] if is_cut_off else reversed(traces)
        return [session for trace in telling for session in self._holders_of(trace, not is_cut_off)]

    def _by_rare_replies(self) -> Iterator[tuple[int, Found]]:
        """Yield each session that holds one of the history's exchanges, with the number of the newest."""
        seen: set[int] = set()
        for number, _ in enumerate(islice(self.traces.exchanges(), _SEARCHED_EXCHANGES)):
            if seen and number >= RECENT_EXCHANGES:
                return
            for holder in self._holders(number, False):
                if holder not in seen and len(seen) < _CANDIDATES:
                    seen.add(holder)
                    if (found := self._directory.by_id(holder)) and self._serves_caller(found):
                        yield number, found

    def _weigh(self, session: Found, *, reads_all: bool = False) -> Evidence:
        def is_rare(number: int, is_cut_off: bool) -> bool:
            return session.id in self._holders(number, is_cut_off)

        def weigh(history: History) -> Evidence:
            weigher = Weigher(history.log, cache(history.loader(self._wire)), history.main.head, self.traces, is_rare)
            return weigher.weigh(reads_all=reads_all)

        return self._pool.get(session).history_now(weigh)

    def _match(self, session: Found) -> Evidence:
        if session not in self._matches:
            self._matches[session] = self._weigh(session)
        return self._matches[session]

    def _likeliest(self) -> _Match | None:
        """Return the best of the sessions that share a rare exchange with the history."""
        return max((_Match(*each) for each in self._matches.items() if each[1].rare), key=_rank, default=None)

    def _from_other_account(self, session: Found, record: Record) -> Found | None:
        """Take up a session that was imported, or that the same end user held with another credential."""
        earlier, owner = record.owner, self.identity.owner
        is_import = earlier.account == UNCLAIMED
        if not is_import and (earlier.end_user != owner.end_user or LIBRARY in (earlier.account, owner.account)):
            return None
        evidence = self._weigh(session, reads_all=True)
        self._near_misses.append(evidence)
        has_secret_name = record.name == self._name and is_random(self._name or "")
        is_proved = evidence.is_proof or (is_import and evidence.is_entire) or (has_secret_name and evidence.rare)
        if not (is_proved and evidence.is_recent) or evidence.differences:
            return None
        if (
            not is_import
            and self._is_same_person(record, evidence)
            and self.identity.join(earlier.account, self._clock())
        ):
            return self.by_name() or self._continue(session)
        if not is_import and self._name not in (None, record.name):
            return None
        is_free = record.name and not self._directory.by_name(owner, record.name)
        name = self._name or (record.name if is_free else None)
        return session if self._directory.hand_over(session.id, earlier, owner, name) else None

    def _is_same_person(self, record: Record, evidence: Evidence) -> bool:
        """An account holds more than the one session, so to join it takes more than to continue that."""
        if self._caller.account_id:
            return True
        is_telling = bool(self._name) or record.is_named or len(evidence.rare) >= _JOINING_EXCHANGES
        return self._name == record.name and is_telling

    def _without_proof(self) -> Found | None:
        """Continue a session on less, where the history is all that it holds, or where its end user is named."""
        for session in filter(self._serves_caller, self._twins()):
            evidence = self._match(session)
            is_twin = evidence.is_twin or not any(self.traces.exchanges())
            if evidence.is_proof or (is_twin and self._claim_twin(session)):
                return session
        best = self._likeliest()
        if best and best.evidence.is_entire and self._replies.claim(best.session.id):
            return best.session
        return self._end_users_own(best) if self._caller.end_user else None

    def _end_users_own(self, best: _Match | None) -> Found | None:
        """All of a named end user's sessions are their own, so the only question is which."""
        fitting = best if best and not best.evidence.later_differences else None
        if fitting and fitting.evidence.is_recent:
            return fitting.session
        for session in filter(self._serves_caller, self._directory.latest(self.identity.owner)):
            evidence = self._match(session)
            if evidence.is_recent and not evidence.later_differences:
                return session
        return fitting.session if fitting else None

    def _claim_twin(self, session: Found) -> bool:
        return self._pool.get(session).history_now(self._presents_all_of) and self._replies.claim(session.id)

    def _twins(self) -> Iterator[Found]:
        """Yield the person's sessions that stopped at one of the history's last exchanges, or before its reply.

        None that stopped before a rare exchange can be the history's own, since that was relayed in another.
        """
        best = self._likeliest()
        newest_rare = min(best.evidence.rare) if best else RECENT_EXCHANGES
        ends = [self.traces.of(Exchange(self.traces.unanswered, []))]
        for exchange in islice(self.traces.exchanges(), newest_rare + 1):
            ends += [self.traces.of(exchange), self.traces.broken_off(exchange.question)]
        for trace in dict.fromkeys(traces[-1] for traces in ends):
            yield from self._directory.ending_with(self.identity.owner, trace)

    def _presents_all_of(self, history: History) -> bool:
        log = history.log
        has_pins = any(map(is_session_note, log.directives)) or any(typed_notes(log.commands))
        if has_pins or log.with_fingerprint.keys() - self.traces.fingerprints():
            return False
        # A summary or a note may rest on the instructions too.
        stored = history.main.envelope
        is_same = stored.wire.instructions(stored.body) == self._wire.instructions(self._envelope)
        return is_same or not log.housekeeping

    def _continue(self, session: Found, *, is_proved: bool = True) -> Found:
        """Return the session or, for a name that is new, a copy of the part that was presented."""
        if self._name is None:
            return session

        def share(history: History) -> tuple[Branch, list[int], int]:
            branch = history.shared_branch(self.envelope, self._history)
            shares_workspace = self._caller.end_user or history.settings.workspace
            flushed = history.log.flushes.end(branch) if shares_workspace else 0
            return branch, inherited_entries(history.log, branch, with_pins=is_proved), flushed

        branch, inherited, flushed = self._pool.get(session).history_now(share)
        if not branch:
            return self._create()
        created = self._directory.fork(session, inherited, self.identity.owner, self._key, self._name, self._clock())
        if flushed:
            journal = Journal(created, self._store, self._clock, lambda _: None)
            journal.catch_up()
            journal.count_as_flushed(branch.ids[flushed - 1])
        return created

    def _begin(self) -> Found:
        best = self._likeliest()
        if self._name:
            is_copied = best and best.evidence.is_entire
            return self._continue(best.session, is_proved=False) if best and is_copied else self._create()
        created = self._create()
        for evidence in [*self._matches.values(), *self._near_misses]:
            if evidence.is_recent and not evidence.differences:
                # Without these, each later window would be as doubtful as this one.
                self._replies.copy(created.id, (self._traces_of(number)[-1] for number in evidence.rare))
        if doubted := best.session if best else next((s for s, e in self._matches.items() if e.is_latest), None):
            self._pool.get(created).warn(DOUBT.format(key=doubted.key))
        return created

    def _create(self) -> Found:
        return self._directory.create(self.identity.owner, self._key, self._name, self._clock())


def _rank(match: _Match) -> tuple[bool, bool, int]:
    return match.evidence.is_entire, match.evidence.is_recent, match.evidence.weight
