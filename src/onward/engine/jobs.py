"""A session's background tasks and its timer. Nothing else starts a task."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from functools import partial
from typing import Any, Generic, TypeVar

from onward import threads
from onward.core.errors import SummaryError
from onward.engine.steps import Steps

T = TypeVar("T")

SUMMARY, FLUSH = "summary", "flush"


class Job(Generic[T]):
    """One task. `subject` is whatever its starter needs to know it by, and one that `is_awaited` reports no error."""

    def __init__(self, kind: str, subject: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        self.kind = kind
        self.subject = subject
        self.loop = loop
        self.is_awaited = False
        self.is_cancelled = False
        self.task: asyncio.Task[T] | None = None
        self.ended = Future[None]()
        self.ended.set_running_or_notify_cancel()  # So that a waiter who gives up leaves the job running.

    async def result(self) -> T:
        await threads.result_of(self.ended)
        if self.task is None or self.task.cancelled():
            raise SummaryError("The session was closed before its summary or notes were written.")
        return self.task.result()

    def cancel(self) -> None:
        """Call on the loop."""
        self.is_cancelled = True
        if self.task:
            self.task.cancel()


class Jobs:
    """A step may call `start`. The job counts as running at once, and its task begins on the loop."""

    def __init__(self, steps: Steps, on_error: Callable[[BaseException], None]) -> None:
        self._steps = steps
        self._on_error = on_error
        self._running: dict[Job[Any], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def running(self, kind: str | None = None) -> list[Job[Any]]:
        alive = (job for job in list(self._running) if job.loop and not job.loop.is_closed())
        return [job for job in alive if kind in (None, job.kind)]

    def start(self, kind: str, work: Callable[[], Coroutine[Any, Any, T]], subject: object = None) -> Job[T]:
        job = Job[T](kind, subject, self._steps.loop)
        self._running[job] = None
        if not self._steps.post(self._launch, job, work):
            self._end(job)
        return job

    def set_timer(self, seconds: float, step: Callable[[], None] | None) -> None:
        """Replace the timer with one that runs this step, or with none."""
        self._steps.post(self._arm, seconds, step)

    async def wait(self, kind: str | None = None) -> None:
        while jobs := self.running(kind):
            await threads.result_of(jobs[0].ended)

    def cancel(self) -> None:
        """Stop every job, and start no more. Call on the loop."""
        self._is_closed = True
        self._arm(0, None)
        for job in self.running():
            job.cancel()

    def _launch(self, job: Job[T], work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        if self._is_closed or job.is_cancelled:
            self._end(job)
        else:
            job.task = asyncio.create_task(work(), name=f"onward {job.kind}")
            job.task.add_done_callback(lambda _: self._end(job))

    def _end(self, job: Job[Any]) -> None:
        if job.task and not job.task.cancelled() and (error := job.task.exception()) and not job.is_awaited:
            self._on_error(error)
        del self._running[job]
        job.ended.set_result(None)

    def _arm(self, seconds: float, step: Callable[[], None] | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if step and not self._is_closed:
            work = partial(self._steps.run, step)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.start, "timer", work)
