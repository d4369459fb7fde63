"""The sessions that a door holds in memory. One that is closed is read again from the store when next used."""

import asyncio
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from onward import threads
from onward.config import Config
from onward.engine.engine import Engine
from onward.engine.events import Listener
from onward.store import Store, open_store
from onward.store.directory import Found
from onward.store.sessions import existing_ids

StoreSource = Store | str | os.PathLike[str] | None

OPEN_SESSIONS = 256
OPEN_BYTES = 512 * 2**20
QUIET_BYTES = 128 * 2**20
"""Beyond this, sessions are closed once they are quiet: to close one between its turns would only cost time."""
QUIET_SECONDS = 120


class SessionPool:
    """Opens, evicts and closes engines. `options` are those of `Engine`. It closes a store only if it opened it."""

    def __init__(
        self, config: Config, source: StoreSource, *, clock: Callable[[], float] = time.time, **options: Any
    ) -> None:
        self.config, self.clock = config, clock
        self.listeners: list[Listener] = []
        """Each engine that is opened from now on gets these."""
        self._store = source if isinstance(source, Store) else threads.Opening(partial(open_store, config, source))
        self._options = options
        self._lock = threading.Lock()
        self._engines: dict[int, Engine] = {}
        """The least recently used first."""
        self._holders = Counter[Engine]()
        self._left_at: dict[int, float] = {}

    @property
    def engines(self) -> list[Engine]:
        return list(self._engines.values())

    async def store(self) -> Store:
        return self._store if isinstance(self._store, Store) else await threads.result_of(self._store.future())

    def store_now(self) -> Store:
        """Return the store, for a caller that may block."""
        return self._store if isinstance(self._store, Store) else self._store.future().result()

    def get(self, session: Found) -> Engine:
        """Return a session's engine, from any thread. The store must be open."""
        with self._lock:
            if (engine := self._engines.pop(session.id, None)) is None:
                engine = Engine(session, self.config, self.store_now(), clock=self.clock, **self._options)
                for listener in self.listeners:
                    engine.subscribe(listener)
            self._engines[session.id] = engine
        return engine

    @contextmanager
    def holding(self, session: Found) -> Iterator[Engine]:
        """Keep a session open until the block ends. Use this on the loop."""
        self._holders[engine := self.get(session)] += 1
        try:
            yield engine
        finally:
            self._holders[engine] -= 1
            if not self._holders[engine]:
                del self._holders[engine]
            self._left_at[session.id] = self.clock()
            self._make_room(keep=engine)

    async def drop(self, session: int) -> None:
        """Close a session at once, with its work unfinished."""
        if engine := self._remove(session):
            await engine.close(wait=False)

    async def drop_deleted(self) -> bool:
        """Close the sessions that another process has deleted, and return whether there were any."""
        store, ids = await self.store(), list(self._engines)
        deleted = set(ids) - await store.run(existing_ids, store, ids) if ids else set()
        for session in deleted:
            await self.drop(session)
        return bool(deleted)

    async def wait(self) -> None:
        await asyncio.gather(*(engine.wait() for engine in self.engines))

    async def close(self, *, wait: bool, flush_seconds: float | None = None) -> None:
        """Close every session, as `Engine.close` does. Finished summaries and parts of them are already saved."""
        try:
            await asyncio.gather(*map(partial(Engine.close, wait=wait, flush_seconds=flush_seconds), self.engines))
        finally:
            if isinstance(self._store, threads.Opening):
                await threads.end_of(opened := self._store.latest)
                if not opened.exception():
                    await threads.in_thread(opened.result().close)

    def _remove(self, session: int) -> Engine | None:
        self._left_at.pop(session, None)
        with self._lock:
            return self._engines.pop(session, None)

    def _make_room(self, keep: Engine) -> None:
        engines, quiet_since = self.engines, self.clock() - QUIET_SECONDS
        count, total = len(engines), sum(engine.overview.weight_bytes for engine in engines)
        for engine in engines:
            if engine is keep or self._holders[engine] or engine.is_busy:
                continue
            is_quiet = self._left_at.get(engine.session.id, 0) < quiet_since
            if count <= OPEN_SESSIONS and total <= (QUIET_BYTES if is_quiet else OPEN_BYTES):
                return
            count, total = count - 1, total - engine.overview.weight_bytes
            if engine.overview.is_flush_pending:
                engine.leave()  # A later call removes it, once that flush has ended.
            else:
                self._remove(engine.session.id)
