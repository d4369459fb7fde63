"""Simulated time: a wait takes none, there are no threads, and events come in the same order on every run."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from onward.threads import simulated_worker

T = TypeVar("T")


class _Skipping(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[Any]:
        if timeout is None:
            raise AssertionError("Every task is waiting for another.")
        self.now += timeout
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Its clock starts at zero, and jumps to the next timer whenever nothing is ready to run."""

    def __init__(self) -> None:
        self._skipping = _Skipping()
        super().__init__(self._skipping)
        self._clock_resolution = 1e-6  # A sum of waits may fall short of a timer by a rounding error.

    def time(self) -> float:
        return self._skipping.now

    def run_in_executor(self, executor: Any, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        async def inline() -> T:
            return func(*args)

        return self.create_task(inline())


def run_simulated(coroutine: Coroutine[Any, Any, T]) -> T:
    async def without_threads() -> T:
        simulated_worker.set(lambda work: work())
        return await coroutine

    with asyncio.Runner(loop_factory=SimulatedLoop) as runner:
        return runner.run(without_threads())
