"""Keeping an index up to date without making a turn wait."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator

from onward.threads import in_thread

INLINE_BYTES = 128 * 1024
BATCH_PASSAGES = 100

Work = Iterator[bool]
"""Each step writes one batch, which is short enough to hold the store's lock for."""


class Background:
    """Runs one piece of work at a time, off the event loop."""

    def __init__(self, fail: Callable[[Exception], None]) -> None:
        self._fail = fail
        self._task: asyncio.Task[None] | None = None
        self._offered: Work | None = None

    @property
    def is_busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def offer(self, work: Work, *, at_once: bool) -> None:
        """Do the work now, or keep it for `start`, which needs the event loop."""
        if at_once:
            deque(work, maxlen=0)
        else:
            self._offered = work

    def start(self) -> None:
        """Offered work is dropped if other work is under way. The next turn offers it again."""
        work, self._offered = self._offered, None
        if work and not self.is_busy:
            self._task = asyncio.create_task(self._run(work))

    async def wait(self) -> None:
        while self._task and not self._task.done():
            await asyncio.wait([self._task])

    def cancel(self) -> None:
        if self._task:
            self._task.cancel()

    async def _run(self, work: Work) -> None:
        try:
            await finish(work)
        except Exception as error:
            self._fail(error)


async def finish(work: Work) -> None:
    while await in_thread(next, work, False):
        pass
