"""Crossing between blocking code and the engine's event loop."""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

_starting = threading.Lock()


@cache
def _loop(process_id: int) -> asyncio.AbstractEventLoop:
    """One loop for each process, since a forked child does not inherit the thread."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="onward", daemon=True).start()
    return loop


def own_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop(os.getpid())


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on Onward's own loop, where background work goes on between calls."""
    future = asyncio.run_coroutine_threadsafe(coroutine, own_loop())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        raise


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Run blocking code on a daemon thread: a pool would make slow calls queue, and would hold up the exit."""
    future: Future[T] = Future()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*arguments))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)


async def in_thread_if(is_slow: bool, function: Callable[..., T], *arguments: Any) -> T:
    """Spare quick work the cost of a thread, and the loop the wait for slow work."""
    return await in_thread(function, *arguments) if is_slow else function(*arguments)
