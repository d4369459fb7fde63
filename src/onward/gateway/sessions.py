"""The gateway's sessions, as requests, the control API, the page and the MCP server reach them."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from onward.config import Config
from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.engine.engine import Engine
from onward.engine.scope import Scope
from onward.gateway.body_cache import BodyCache
from onward.session.commands import Outcome
from onward.session.dispatch import Dispatcher
from onward.session.pool import SessionPool
from onward.session.tools import Toolbox
from onward.store import Store
from onward.store.directory import Directory

OWNER = Scope(is_owner=True)


class Sessions:
    def __init__(self, config: Config, store: Store, clock: Callable[[], float] = time.time) -> None:
        self.config, self.store = config, store
        self.pool = SessionPool(config, store, clock=clock)
        self.bodies = BodyCache(clock)
        self.relay = Dispatcher(self.pool, commands=True).relay
        self._directory = Directory(store)

    @asynccontextmanager
    async def by_key(self, key: str) -> AsyncIterator[Engine]:
        if (session := await self.store.run(self._directory.by_key, key)) is None:
            raise InputError(f'There is no session "{key}".')
        with self.pool.holding(session) as engine:
            yield engine

    async def call_tool(self, handle: str, name: str, arguments: Json) -> Outcome:
        """Run an agent's tool in the session that was given this handle."""
        if (found := await self.store.run(self._directory.by_handle, handle.strip())) is None:
            raise InputError(
                "That is not a session handle. Give the one in <onward-session> in your instructions. "
                "If there is none, this conversation does not go through Onward's gateway."
            )
        with self.pool.holding(found[0]) as engine:
            outcome = await Toolbox(engine, Scope(lane=found[1])).call(name, arguments)
        if outcome is None:
            raise InputError(f'There is no tool "{name}".')
        return outcome

    async def forget(self, key: str) -> None:
        self.bodies.clear()
        if session := await self.store.run(self._directory.by_key, key):
            await self.pool.drop(session.id)

    async def wait(self) -> None:
        await self.pool.wait()

    async def close(self, grace_seconds: float = 0) -> None:
        """Give the last flushes some time, then stop."""
        await self.pool.close(wait=False, flush_seconds=grace_seconds)
