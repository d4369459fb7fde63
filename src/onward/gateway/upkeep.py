"""What a gateway does between requests: deleting idle sessions, and forgetting those that anyone has deleted."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from onward.config import Config
from onward.core.errors import StoreError
from onward.gateway.metrics import Metrics
from onward.gateway.sessions import Sessions
from onward.store import open_store
from onward.store.retention import delete_idle
from onward.threads import in_thread

logger = logging.getLogger("onward.gateway")

_ROUND_SECONDS = 60
_DAY_SECONDS = 86_400


@asynccontextmanager
async def upkeep(config: Config, sessions: Sessions, metrics: Metrics) -> AsyncIterator[None]:
    stopping = threading.Event()

    async def rounds() -> None:
        while True:
            try:
                if days := config.store.retention_days:
                    await in_thread(_expire, config, time.time() - days * _DAY_SECONDS, metrics, stopping)
                if await sessions.pool.drop_deleted():
                    sessions.bodies.clear()
            except StoreError as error:
                logger.warning("Upkeep failed, and is tried again in a minute. %s", error)
            await asyncio.sleep(_ROUND_SECONDS)

    task = asyncio.create_task(rounds())
    try:
        yield
    finally:
        stopping.set()
        task.cancel()
        await asyncio.wait([task])


def _expire(config: Config, idle_since: float, metrics: Metrics, stopping: threading.Event) -> None:
    """Work on a connection of its own, and rest as long as each step took, so that turns get the database too."""
    with closing(open_store(config)) as store:
        store.db.on_error, started = metrics.store_errors.inc, time.monotonic()
        for has_deleted in delete_idle(store, idle_since):
            metrics.expired.inc(has_deleted)
            if stopping.wait(time.monotonic() - started):
                return
            started = time.monotonic()
