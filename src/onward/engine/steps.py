"""Steps: the only way in which a session's state is changed.

It is read in steps too, except for `Engine.overview` and for what the log holds already, which never changes.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from onward import threads

T = TypeVar("T")


class Steps:
    """Runs one session's steps on its store's workers, one at a time and in the order asked.

    A step that has been asked for always runs to its end, even if its caller gives up. `around` encloses each.
    """

    def __init__(self, workers: threads.Workers, around: Callable[[], AbstractContextManager[None]]) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        """That of the latest caller, on which jobs and listeners run."""
        self._workers = workers
        self._around = around
        self._lock = threading.Lock()
        self._waiting: deque[threads.Work] = deque()
        self._last: Future[Any] | None = None
        self._queueing = threading.Lock()

    @property
    def is_busy(self) -> bool:
        return self._last is not None and not self._last.done()

    async def run(self, step: Callable[..., T], *arguments: Any) -> T:
        return await threads.result_of(self.submit(step, *arguments))

    def submit(self, step: Callable[..., T], *arguments: Any) -> Future[T]:
        self.loop = threads.caller_loop()
        future, work = threads.as_work(self.run_now, step, *arguments)
        with self._queueing:
            self._waiting.append(work)
            self._last = future
            is_first = len(self._waiting) == 1
        if is_first:  # The others wait here and not on a worker, so that a busy session takes only one.
            self._workers.start(self._drain)
        return future

    async def drained(self) -> None:
        """Return once the steps that have been asked for so far have ended."""
        if self._last:
            await threads.end_of(self._last)

    def run_now(self, step: Callable[..., T], *arguments: Any) -> T:
        """Run a step on this thread, which must not be a loop's."""
        with self._lock, self._around():
            return step(*arguments)

    def post(self, callback: Callable[..., object], *arguments: Any) -> bool:
        """Have the loop make a call, from any thread. Return False if there is no loop to do so."""
        try:
            return bool(self.loop and self.loop.call_soon_threadsafe(callback, *arguments))
        except RuntimeError:
            return False

    def _drain(self) -> None:
        while True:
            self._waiting[0]()
            with self._queueing:
                self._waiting.popleft()
                if not self._waiting:
                    return
