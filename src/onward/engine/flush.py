"""Getting notes written and saved: with a summary where one call can do both, and otherwise by themselves."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from onward.core.entries import Draft, Flush, Saved
from onward.core.errors import OnwardError, SummaryError, WorkspaceError, cause_of
from onward.core.notes import read_claim, vetted
from onward.core.plan import plan_flush
from onward.engine.backoff import is_too_soon, next_failure
from onward.engine.boot import Memory
from onward.history.lines import Conversation
from onward.summary.writer import Author, NoSummaryError, Order, Written
from onward.threads import in_thread
from onward.workspace.diary import append_notes

_LONGEST_HOLD_SECONDS = 2
_JOB = "flush"


class FlushError(SummaryError):
    def __str__(self) -> str:
        return f"No notes were saved to the workspace, and the flush will be tried again. {self.args[0]}"


class Flusher:
    """One flush runs at a time, from wherever the last one ended, so that each message is covered once."""

    def __init__(self, conversation: Conversation, memory: Memory, author: Author, warn: Callable[[str], None]) -> None:
        self.jobs: set[asyncio.Task[int]] = set()
        self._conversation = conversation
        self._flushes = conversation.log.flushes
        self._memory = memory
        self._author = author
        self._warn = warn
        self._lock = asyncio.Lock()

    @property
    def is_backing_off(self) -> bool:
        failures = self._flushes.failures
        return bool(failures) and is_too_soon(failures[-1], self._conversation.clock())

    def start(self, order: Order, *, asked: bool = False) -> asyncio.Task[int]:
        """Flush up to the order's cut in the background. The job returns the number of notes that were new."""
        job = asyncio.create_task(self._flush_in_turn(order, asked))
        self.jobs.add(job)
        job.add_done_callback(self._finish)
        return job

    async def note(self, notes: list[str]) -> int:
        """Save an agent's own notes, and return how many were new."""
        saved = await self._append(notes, self._conversation.clock())
        return self._conversation.append(saved).added

    async def summarise(self, order: Order) -> Draft:
        """Write what stands in for the messages before a cut, and flush them first."""
        if not order.notes_tokens:
            return (await self._author.write(replace(order, handover=None))).draft
        if order.handover and (order.is_manual or not self.is_backing_off):
            try:
                return await self._hand_over(replace(order, plan=order.handover))
            except FlushError as error:
                if order.is_manual:
                    raise
                self._warn(f"The session is summarised instead of reset. {error}")
        order = replace(order, handover=None)
        if self._author.flushes_with_summary(order):
            return await self._summarise_and_flush(order)
        job = self.start(order, asked=order.is_manual)
        draft = (await self._author.write(order)).draft
        # The notes should be in the files that the next context boots from, but no turn waits long for them.
        await asyncio.wait([job], timeout=None if order.is_manual else _LONGEST_HOLD_SECONDS)
        return draft

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._lock, self._conversation.leases.held(_JOB):
            self._conversation.catch_up()
            yield

    async def _summarise_and_flush(self, order: Order) -> Draft:
        async with self._turn():
            try:
                if not self.is_backing_off:
                    await self._flush(order, order.plan.start)
            except FlushError as error:
                self._warn(str(error))
            try:
                written = await self._author.write(self._with_notes(order))
            except NoSummaryError as error:
                self._fail(error.cause, error.wait_seconds)
                raise
            try:
                await self._keep(order, written)
                if not self.is_backing_off:
                    await self._flush(order, order.plan.cut)
            except FlushError as error:
                self._warn(str(error))
            return written.draft

    async def _hand_over(self, order: Order) -> Draft:
        async with self._turn():
            await self._flush(order, order.plan.start)
            written = await self._write(order := self._with_notes(order))
            if order.notes_from is not None and written.notes is None:
                raise self._fail("The answer held no notes.")
            await self._keep(order, written)
            return written.draft

    def _with_notes(self, order: Order) -> Order:
        """Ask for notes too, if the messages that the call will see are the next that need them."""
        start, plan = self._flushes.end(order.plan.branch), order.plan
        is_next = plan.start <= start < plan.cut and not self._flushes.unsaved
        return replace(order, notes_from=start) if is_next else order

    async def _flush_in_turn(self, order: Order, asked: bool) -> int:
        async with self._turn():
            return await self._flush(order, order.plan.cut) if asked or not self.is_backing_off else 0

    async def _flush(self, order: Order, end: int) -> int:
        self._conversation.catch_up()
        added, plan = await self._save(), order.plan
        if (start := self._flushes.end(plan.branch)) >= end:
            return added
        notes_only = replace(plan_flush(plan.branch, plan.gleaner, plan.floor, end, plan.basis), start=start)
        cached = order.cached if start >= order.shown_from else None
        order = replace(order, plan=notes_only, handover=None, notes_from=start, cached=cached, focus="")
        return added + await self._keep(order, await self._write(order))

    async def _write(self, order: Order) -> Written:
        try:
            return await self._author.write(order)
        except NoSummaryError as error:
            raise self._fail(error.cause, error.wait_seconds) from error

    async def _keep(self, order: Order, written: Written) -> int:
        if written.notes is None:
            return 0
        branch, plan = order.plan.branch, order.plan
        end = max(branch.end_of(written.draft.anchor), plan.cut)
        notes = await in_thread(vetted, [*map(read_claim, written.notes)], plan.gleaner, branch, end)
        flush = Flush(anchor=branch.ids[end - 1], notes=tuple(notes))
        await self._conversation.append_paid(flush, self._conversation.leases.of(_JOB))
        return await self._save()

    async def _save(self) -> int:
        """Append the notes that the log holds and no file does, also those that a crash left."""
        total = 0
        for flush in list(self._flushes.unsaved.values()):
            try:
                saved = await self._append(flush.notes, flush.at)
            except WorkspaceError as error:
                raise self._fail(str(error)) from error
            total += self._conversation.append(replace(saved, target=flush.id)).added
        return total

    async def _append(self, notes: Sequence[str], at: float) -> Saved:
        self._memory.locate()  # The session's account may have joined another since its last request.
        if not (notes and self._memory.workspace):
            return Saved()
        path, added = await in_thread(append_notes, self._memory.workspace, notes, at)
        return Saved(path=str(path), added=added)

    def _fail(self, cause: str, at_least_seconds: float = 0) -> FlushError:
        failure = next_failure(self._flushes.failures, cause, self._conversation.clock(), at_least_seconds)
        self._conversation.append(replace(failure, of_flush=True))
        return FlushError(cause)

    def _finish(self, job: asyncio.Task[int]) -> None:
        self.jobs.remove(job)
        if job.cancelled() or (error := job.exception()) is None:
            return
        if not isinstance(error, FlushError):
            with suppress(OnwardError):
                error = self._fail(cause_of(error))
        self._warn(cause_of(error))
