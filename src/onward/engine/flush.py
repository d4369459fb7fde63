"""Getting notes written and saved: with a summary where one call can do both, and otherwise by themselves."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from onward.core.entries import Draft, Flush, Saved
from onward.core.errors import OnwardError, SummaryError, WorkspaceError, cause_of
from onward.core.notes import read_claim, vetted
from onward.core.plan import plan_flush
from onward.engine.backoff import is_too_soon, next_failure
from onward.engine.boot import Booter
from onward.engine.job_store import JobStore
from onward.engine.jobs import FLUSH, SUMMARY, Job, Jobs
from onward.engine.steps import Steps
from onward.history.journal import Journal
from onward.summary.order import NoSummaryError, Order, Written
from onward.summary.writer import Writer
from onward.threads import in_thread, result_of
from onward.workspace.diary import append_notes


class FlushError(SummaryError):
    def __str__(self) -> str:
        return f"No notes were saved to the workspace, and the flush will be tried again. {self.args[0]}"


class Flusher:
    """One flush runs at a time, from wherever the last one ended, so that each message is covered once."""

    def __init__(
        self, journal: Journal, steps: Steps, jobs: Jobs, job_store: JobStore, writer: Writer, booter: Booter
    ) -> None:
        self._journal = journal
        self._flushes = journal.log.flushes
        self._step = steps.run
        self._jobs = jobs
        self._job_store = job_store
        self._writer = writer
        self._booter = booter
        self._lock = asyncio.Lock()

    def is_backing_off(self) -> bool:
        return bool(self._flushes.failures) and is_too_soon(self._flushes.failures[-1], self._journal.clock())

    def start(self, order: Order, *, asked: bool) -> Job[int]:
        """Flush up to the order's cut. The job returns how many notes were new."""
        return self._jobs.start(FLUSH, partial(self._run, order, asked))

    def schedule(self, order: Order, on_end: Callable[[], None], *, asked: bool) -> Job[int]:
        """Do as `start` does, after any summary under way that takes notes in the same call. Then run a step."""
        noting = (job for job in self._jobs.running(SUMMARY) if job.subject.notes_tokens)
        earlier = [job for job in noting if job.subject.handover or self._writer.flushes_with_summary(job.subject)]

        async def run() -> int:
            for job in earlier:
                await result_of(job.ended)
            try:
                return await self._run(order, asked)
            finally:
                await self._step(on_end)

        return self._jobs.start(FLUSH, run)

    async def note(self, notes: list[str]) -> int:
        """Save an agent's own notes, and return how many were new."""
        saved = await self._append(notes, self._journal.clock())
        await self._step(self._journal.append, saved)
        return saved.added

    async def summarise_and_flush(self, order: Order) -> Draft:
        async with self._turn():
            try:
                await self._flush(order, order.plan.start, asked=False)
            except FlushError as error:
                self._job_store.warn(str(error))
            try:
                written = await self._writer.write(await self._step(self._with_notes, order))
            except NoSummaryError as error:
                await self._failure(error.cause, error.wait_seconds)
                raise
            try:
                await self._keep(order, written)
                await self._flush(order, order.plan.cut, asked=False)
            except FlushError as error:
                self._job_store.warn(str(error))
            return written.draft

    async def hand_over(self, order: Order) -> Draft:
        async with self._turn():
            await self._flush(order, order.plan.start, asked=True)
            written = await self._write(order := await self._step(self._with_notes, order))
            if order.notes_from is not None and written.notes is None:
                raise await self._failure("The answer held no notes.")
            await self._keep(order, written)
            return written.draft

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._lock, self._job_store.leased(FLUSH):
            yield

    async def _run(self, order: Order, asked: bool) -> int:
        try:
            async with self._turn():
                return await self._flush(order, order.plan.cut, asked=asked)
        except Exception as error:
            if not isinstance(error, FlushError):
                with suppress(OnwardError):
                    error = await self._failure(cause_of(error))
            raise error

    def _with_notes(self, order: Order) -> Order:
        """Ask for notes too, if the messages that the call will see are the next that need them."""
        start, plan = self._flushes.end(order.plan.branch), order.plan
        is_next = plan.start <= start < plan.cut and not self._flushes.unsaved
        return replace(order, notes_from=start) if is_next else order

    async def _flush(self, order: Order, end: int, *, asked: bool) -> int:
        if not asked and await self._step(self.is_backing_off):
            return 0
        added, plan = await self._save(), order.plan
        if (start := await self._step(self._flushes.end, plan.branch)) >= end:
            return added
        notes_only = replace(plan_flush(plan.branch, plan.gleaner, plan.floor, end, plan.basis), start=start)
        cached = order.cached if start >= order.shown_from else None
        order = replace(order, plan=notes_only, handover=None, notes_from=start, cached=cached, focus="")
        return added + await self._keep(order, await self._write(order))

    async def _write(self, order: Order) -> Written:
        try:
            return await self._writer.write(order)
        except NoSummaryError as error:
            raise await self._failure(error.cause, error.wait_seconds) from error

    async def _keep(self, order: Order, written: Written) -> int:
        if written.notes is None:
            return 0
        plan = order.plan
        end = max(plan.branch.end_of(written.draft.anchor), plan.cut)
        notes = await in_thread(vetted, [*map(read_claim, written.notes)], plan.gleaner, plan.branch, end)
        await self._job_store.save(
            Flush(anchor=plan.branch.ids[end - 1], notes=tuple(notes)), self._job_store.lease(FLUSH)
        )
        return await self._save()

    async def _save(self) -> int:
        """Append the notes that the log holds and no file does, also those that a crash left."""
        total = 0
        for flush in await self._step(self._unsaved):
            try:
                saved = await self._append(flush.notes, flush.at)
            except WorkspaceError as error:
                raise await self._failure(str(error)) from error
            total += (await self._step(self._journal.append, replace(saved, target=flush.id))).added
        return total

    def _unsaved(self) -> list[Flush]:
        self._journal.catch_up()
        return list(self._flushes.unsaved.values())

    async def _append(self, notes: Sequence[str], at: float) -> Saved:
        # The session's account may have joined another since its last request.
        if not (notes and (workspace := await self._step(self._booter.locate))):
            return Saved()
        path, added = await in_thread(append_notes, workspace, notes, at)
        return Saved(path=str(path), added=added)

    async def _failure(self, cause: str, at_least_seconds: float = 0) -> FlushError:
        def log() -> None:
            failure = next_failure(self._flushes.failures, cause, self._journal.clock(), at_least_seconds)
            self._journal.append(replace(failure, of_flush=True))

        await self._step(log)
        return FlushError(cause)
