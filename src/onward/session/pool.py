"""The sessions that a switchboard holds in memory. One that is closed is read again from the store when next used."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from onward.config import Config
from onward.core.keys import TERMINAL_CHAT, agent_of
from onward.engine.engine import Engine
from onward.store import Store
from onward.store.database import DeletedError
from onward.store.directory import Found
from onward.store.sessions import existing_ids
from onward.threads import in_thread

OPEN_SESSIONS = 256
OPEN_BYTES = 512 * 2**20
QUIET_BYTES = 128 * 2**20
"""Beyond this, sessions are closed once they are quiet: to close one between its turns would only cost time."""
QUIET_SECONDS = 120
_LONG_LOG_ENTRIES = 2_000


class OpenSessions:
    def __init__(
        self, config: Config, store: Store, clock: Callable[[], float], new_engine: Callable[..., Engine] = Engine
    ) -> None:
        self.engines: dict[int, Engine] = {}
        """The least recently used first."""
        self.on_wait: Callable[[], None] = lambda: None
        """Called when a turn starts to wait for a summary."""
        self._config = config
        self._store = store
        self._clock = clock
        self._new_engine = new_engine
        self._opening: dict[int, asyncio.Future[Engine]] = {}
        self._weights: dict[int, int] = {}
        self._left_at: dict[int, float] = {}

    @asynccontextmanager
    async def visit(self, session: Found) -> AsyncIterator[Engine]:
        engine = self.engines.get(session.id) or await self._open(session)
        engine = self.engines[session.id] = self.engines.pop(session.id, engine)
        await engine.visits.enter()
        try:
            yield engine
        finally:
            engine.visits.leave()
            if self.engines.get(session.id) is engine:
                self._weights[session.id], self._left_at[session.id] = engine.conversation.weight_bytes, self._clock()
                self._make_room(keep=engine)

    def hold(self, session: Found) -> Engine:
        """Open a session at once, and keep it open until its visit is ended."""
        if session.id not in self.engines:
            self.engines[session.id] = self._build(session)
        self.engines[session.id].visits.stay()
        return self.engines[session.id]

    def close(self, session: int) -> Engine | None:
        self._weights.pop(session, None)
        self._left_at.pop(session, None)
        return self.engines.pop(session, None)

    def close_deleted(self) -> bool:
        """Drop the sessions that another process has deleted, and return whether there were any."""
        deleted = self.engines.keys() - existing_ids(self._store, list(self.engines)) if self.engines else set()
        for session in deleted:
            self.engines[session].cancel()
            self.close(session)
        return bool(deleted)

    def _build(self, session: Found) -> Engine:
        engine = self._new_engine(
            session.key,
            agent_of(session.key),
            self._config.for_program(session.program),
            self._store,
            clock=self._clock,
            default_workspace=session.program == TERMINAL_CHAT,
        )
        if engine.conversation.id != session.id:
            raise DeletedError  # Since it was looked up, and its key may be someone else's by now.
        engine.on_wait = self.on_wait
        return engine

    async def _open(self, session: Found) -> Engine:
        if session.id not in self._opening:
            if self._store.log_length(session.id) < _LONG_LOG_ENTRIES:
                return self._build(session)
            self._opening[session.id] = opening = asyncio.ensure_future(in_thread(self._build, session))
            opening.add_done_callback(lambda _: self._opening.pop(session.id))
        return await asyncio.shield(self._opening[session.id])

    def _make_room(self, keep: Engine) -> None:
        total, quiet_since = sum(self._weights.values()), self._clock() - QUIET_SECONDS
        for session, engine in list(self.engines.items()):
            limit = QUIET_BYTES if self._left_at.get(session, 0) < quiet_since else OPEN_BYTES
            if engine is keep or engine.visits.count or engine.is_busy:
                continue
            if total <= limit and len(self.engines) <= OPEN_SESSIONS:
                return
            engine.flushing.leave()
            if not engine.is_busy:
                total -= self._weights.get(session, 0)
                self.close(session)
