"""What a job needs of the store: leases, so that one process of many does each job, and saving what was paid for."""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from onward.core.entries import Answer
from onward.core.errors import StoreError
from onward.engine.events import Events, Progress
from onward.engine.jobs import Jobs
from onward.engine.steps import Steps
from onward.history.journal import E, Journal
from onward.store.database import UnreachableError
from onward.store.leases import Lease
from onward.threads import in_thread

logger = logging.getLogger("onward")

_POLL_SECONDS = 0.2
_RENEWALS_PER_TERM = 4
_PATIENCE_SECONDS = 300
_RETRY_SECONDS = 0.5


class JobStore:
    """The jobs of one open session share its leases, and so never wait for each other here."""

    def __init__(self, journal: Journal, steps: Steps, jobs: Jobs, events: Events) -> None:
        self.warn = events.warn
        self._journal = journal
        self._store = journal.store
        self._steps = steps
        self._jobs = jobs
        self._events = events
        self._holder = secrets.token_bytes(16)
        self._users = Counter[str]()

    def progress(self, text: str) -> None:
        logger.info("%s", text)
        self._events.announce(Progress(text))

    async def chunk(self, digest: str) -> Answer | None:
        return await self._steps.run(self._journal.log.chunks.get, digest)

    async def save(self, entry: E, lease: Lease | None = None) -> E:
        """Append what a model was paid for, outlasting an outage of the database."""
        entry, since = replace(entry, at=entry.at or self._journal.clock()), self._journal.log.length
        append, deadline = partial(self._journal.append, entry, lease), time.monotonic() + _PATIENCE_SECONDS
        while True:
            try:
                return await self._steps.run(append)
            except UnreachableError:
                if time.monotonic() > deadline:
                    raise
            append = partial(self._journal.append_again, entry, since, lease)
            await asyncio.sleep(_RETRY_SECONDS)

    def lease(self, job: str) -> Lease:
        return Lease(self._journal.id, job, self._holder, self._store.lease_seconds)

    @asynccontextmanager
    async def leased(self, job: str) -> AsyncIterator[Lease]:
        """Wait until no other process has this job: it has finished, or has stopped renewing its lease."""
        lease, renewing = self.lease(job), None
        self._users[job] += 1
        try:
            # Taking and releasing are steps, so that they cannot overtake each other.
            while not await self._steps.run(self._take, lease):  # noqa: ASYNC110 (the holder is another process)
                await asyncio.sleep(_POLL_SECONDS)
            renewing = self._jobs.start("lease", partial(self._renew, lease))
            yield lease
        finally:
            self._users[job] -= 1
            if renewing:
                renewing.cancel()
            if not self._users[job]:
                with suppress(StoreError):  # It lapses by itself.
                    await self._steps.run(lease.release, self._store.db)

    def _take(self, lease: Lease) -> bool:
        if is_taken := lease.take(self._store.db):
            self._journal.catch_up()
        return is_taken

    async def _renew(self, lease: Lease) -> None:
        while True:
            await asyncio.sleep(lease.seconds / _RENEWALS_PER_TERM)
            with suppress(StoreError):  # If the lease is lost meanwhile, the job's commit finds out.
                await in_thread(lease.renew, self._store.db)  # It must not queue behind slow steps.
