"""Who is using a session, so that a lone caller's slow step can leave the event loop to the other sessions."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from onward.threads import in_thread

T = TypeVar("T")

_lanes = threading.Semaphore(2)
"""Each busy thread takes a share of the interpreter from the loop, but with one lane a short step waits for a long."""


class Visits:
    """A door that counts its callers here gets slow steps run on a thread. Nobody enters while one is away."""

    def __init__(self, has_jobs: Callable[[], bool]) -> None:
        self.count = 0
        self._has_jobs = has_jobs
        self._away: asyncio.Event | None = None

    @property
    def is_away(self) -> bool:
        return self._away is not None

    async def returned(self) -> None:
        while self._away:
            await self._away.wait()

    async def enter(self) -> None:
        await self.returned()
        self.count += 1

    def stay(self) -> None:
        """Count a caller that is inside once more, so that the session stays open after its visit."""
        self.count += 1

    def leave(self) -> None:
        self.count -= 1

    async def run(self, is_slow: bool, step: Callable[..., T], *arguments: Any) -> T:
        """Run a step that starts no task. To the session it is as if there had been no `await`."""
        if not is_slow or self.count != 1 or self._has_jobs():
            return step(*arguments)
        self._away = away = asyncio.Event()
        work: asyncio.Future[T] = asyncio.ensure_future(in_thread(_in_lane, step, *arguments))

        def come_back(_: object = None) -> None:
            self._away = None
            away.set()

        try:
            return await asyncio.shield(work)
        finally:
            if work.done():
                come_back()
            else:
                work.add_done_callback(come_back)  # The caller has given up, but a thread cannot be stopped.


def _in_lane(step: Callable[..., T], *arguments: Any) -> T:
    with _lanes:
        return step(*arguments)
