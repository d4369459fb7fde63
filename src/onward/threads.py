"""Threads: an event loop of Onward's own for blocking callers, and workers for what must not run on a loop."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache, partial
from math import inf
from time import monotonic
from typing import Any, Generic, TypeVar

from onward.core.errors import InputError

T = TypeVar("T")
Work = Callable[[], None]

simulated_worker: ContextVar[Callable[[Work], object] | None] = ContextVar("simulated_worker", default=None)
"""In simulated time there are no threads, and this is given their work."""

_IDLE_SECONDS = 10
_starting = threading.Lock()


class Workers:
    """Daemon threads that start when needed and end when idle.

    The standard pool would hold up the exit for a slow call, and refuses work once the main thread has ended.
    Threads that compute only slow each other down, so work has `turn_seconds` to itself before the next begins.
    """

    def __init__(self, most: float = inf, turn_seconds: float = 0) -> None:
        self._most = most
        self._turn_seconds = turn_seconds
        self._reset()

    def _reset(self) -> None:
        self._process_id = os.getpid()
        self._changed = threading.Condition()
        self._queue: deque[Work] = deque()
        self._count = self._idle = 0
        self._turn_ends_at = 0.0

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        future, work = as_work(function, *arguments)
        self.start(work)
        return future

    def start(self, work: Work) -> None:
        if worker := simulated_worker.get():
            worker(work)
            return
        if self._process_id != os.getpid():
            self._reset()  # A forked child inherits no threads.
        with self._changed:
            self._queue.append(work)
            self._call_worker()
            if self._count:
                return
            self._queue.pop()
        work()  # No thread could be started.

    def _call_worker(self) -> None:
        if self._idle:
            self._changed.notify()
        elif self._count < self._most:
            with suppress(RuntimeError):  # The system has no more threads, so those that exist must do.
                threading.Thread(target=self._serve, name="onward-worker", daemon=True).start()
                self._count += 1

    def _serve(self) -> None:
        ends_at = None
        while taken := self._take(ends_at):
            work, ends_at = taken
            work()
            del work, taken

    def _take(self, own_turn_ends_at: float | None) -> tuple[Work, float] | None:
        """Return the next work and the end of its turn, or None if this worker is no longer needed."""
        with self._changed:
            if self._turn_ends_at == own_turn_ends_at:
                self._turn_ends_at = 0
            while not self._queue or monotonic() < self._turn_ends_at:
                had_work, self._idle = bool(self._queue), self._idle + 1
                is_called = self._changed.wait(self._turn_ends_at - monotonic() if had_work else _IDLE_SECONDS)
                self._idle -= 1
                if not (is_called or had_work or self._queue):
                    self._count -= 1
                    return None
            work, self._turn_ends_at = self._queue.popleft(), monotonic() + self._turn_seconds
            if self._queue:
                self._call_worker()
            return work, self._turn_ends_at


def as_work(function: Callable[..., T], *arguments: Any) -> tuple[Future[T], Work]:
    """Return a call's future, which cannot be cancelled, and what makes the call."""
    future, call = Future[T](), partial(copy_context().run, function, *arguments)
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    return future, work


_shared = Workers()


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run blocking code on a worker. There are as many as needed, so a slow call holds up no other."""
    return await result_of(_shared.submit(function, *arguments))


async def result_of(future: Future[T]) -> T:
    """Wait for a worker's result. Under `run_here` there is no loop, so this blocks."""
    if future.done() or not _running_loop():
        return future.result()
    return await asyncio.wrap_future(future)


async def end_of(future: Future[Any], seconds: float | None = None) -> None:
    """Wait until a future has a result or an error, but no longer than this."""
    with suppress(Exception):
        async with asyncio.timeout(seconds):
            await result_of(future)


class Opening(Generic[T]):
    """Something that a worker opens, and opens again after a failure. With no loop running, it is opened at once."""

    def __init__(self, open_it: Callable[[], T]) -> None:
        self._start = partial(_shared.submit, open_it)
        self.latest = self._start()
        if not _running_loop():
            self.latest.result()

    def future(self) -> Future[T]:
        if self.latest.done() and self.latest.exception():
            self.latest = self._start()
        return self.latest


def own_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop(os.getpid())


def caller_loop() -> asyncio.AbstractEventLoop:
    return _running_loop() or own_loop()


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on Onward's own loop, where background work goes on between calls."""
    if _running_loop() is (loop := own_loop()):
        coroutine.close()
        raise InputError(
            "A blocking call to Onward was made on Onward's own event loop, as from an async summariser, and would "
            "never return. Make that function a plain def, or wrap the call in asyncio.to_thread."
        )
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise


def run_here(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine that awaits only `result_of` and `with_loop`. This spares a turn its trips to the loop."""
    if _running_loop():
        return run(coroutine)
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("The coroutine needs an event loop.")


async def with_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await something that needs an event loop, also under `run_here`."""
    return await coroutine if _running_loop() else run(coroutine)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@cache
def _loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, since a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="onward", daemon=True).start()
    return loop
