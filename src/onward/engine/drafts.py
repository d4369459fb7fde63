"""Drafts: getting a summary written in the background, holding it until it is needed, and backing off on failure."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from onward import threads
from onward.core.cuts import legal_cuts
from onward.core.entries import Draft
from onward.core.errors import cause_of
from onward.core.view import View
from onward.engine.backoff import is_too_soon, next_failure
from onward.engine.flush import Flusher, FlushError
from onward.engine.job_store import JobStore
from onward.engine.jobs import SUMMARY, Job, Jobs
from onward.engine.orders import RECENT_DRAFTS
from onward.engine.steps import Steps
from onward.history.journal import Journal
from onward.store.leases import Lease, LeaseLostError
from onward.summary.order import NoSummaryError, Order
from onward.summary.writer import Writer

_LONGEST_HOLD_SECONDS = 2


class Drafts:
    """The plain methods belong in a step, and the async ones are the job."""

    def __init__(
        self, journal: Journal, steps: Steps, jobs: Jobs, job_store: JobStore, writer: Writer, flusher: Flusher
    ) -> None:
        self._journal = journal
        self._step = steps.run
        self._jobs = jobs
        self._job_store = job_store
        self._writer = writer
        self._flusher = flusher

    def is_backing_off(self) -> bool:
        failures, drafts = self._journal.log.failures, self._journal.log.drafts
        is_latest = bool(failures) and not (drafts and drafts[-1].id > failures[-1].id)
        return is_latest and is_too_soon(failures[-1], self._journal.clock())

    def under_way(self, view: View) -> Job[Draft] | None:
        """Return the running job whose summary this view could use."""
        for job in self._jobs.running(SUMMARY):
            plan = job.subject.plan
            if plan.basis == view.state.basis and view.branch.holds(plan.branch.ids[plan.cut - 1]):
                return job
        return None

    def held(self, view: View) -> Draft | None:
        """Return the newest finished summary that this view could use."""
        log = self._journal.log
        since = max(view.state.basis, log.failures[-1].id if log.failures else 0)
        recent = reversed(log.drafts[-RECENT_DRAFTS:])
        return next((draft for draft in recent if draft.id > since and is_usable(draft, view)), None)

    def start(self, order: Order) -> Job[Draft]:
        return self._jobs.start(SUMMARY, partial(self._summarise, order, self._journal.log.length), order)

    def demand(self, order: Order, view: View) -> Draft | Job[Draft]:
        """Get a summary for a manual cut, paying for none if one that cuts as deep is ready or under way."""
        if (held := self.held(view)) and _satisfies(held, order):
            return held
        job = self.under_way(view)
        if job is None or not _is_ordinary(order) or job.subject.handover or job.subject.plan.cut < order.plan.cut:
            job = self.start(order)
        job.is_awaited = True
        return job

    def fail(self, cause: str, at_least_seconds: float = 0) -> None:
        journal = self._journal
        journal.append(next_failure(journal.log.failures, cause, journal.clock(), at_least_seconds))

    async def _summarise(self, order: Order, since: int) -> Draft:
        """Pay for a summary, unless another process has written it, or failed to, after the entry `since`."""
        while True:
            with suppress(LeaseLostError):
                async with self._job_store.leased(f"summary {order.plan.branch.ids[0]}") as lease:
                    return await self._step(self._written_meanwhile, order, since) or await self._save(order, lease)

    def _written_meanwhile(self, order: Order, since: int) -> Draft | None:
        log, branch = self._journal.log, order.plan.branch
        for draft in reversed(log.drafts[-RECENT_DRAFTS:]):
            if draft.id <= since or draft.basis != order.plan.basis:
                continue
            # The other process may have served a later turn than this order knows of.
            is_on_line = branch.holds(draft.anchor) or branch.head in log.lineage(draft.anchor)
            if is_on_line and (not order.is_manual or _satisfies(draft, order)):
                return draft
        if not order.is_manual and self.is_backing_off() and log.failures[-1].id > since:
            raise NoSummaryError(log.failures[-1].cause, 0)
        return None

    async def _save(self, order: Order, lease: Lease) -> Draft:
        try:
            return await self._job_store.save(await self._write(order), lease)
        except NoSummaryError as error:
            await self._step(self.fail, error.cause, error.wait_seconds)
            raise
        except (FlushError, LeaseLostError):
            raise
        except Exception as error:
            await self._step(self.fail, cause_of(error))
            raise

    async def _write(self, order: Order) -> Draft:
        """Write what stands in for the messages before a cut, and flush them if the order has room for notes."""
        flusher, plain = self._flusher, replace(order, handover=None)
        if not order.notes_tokens:
            return (await self._writer.write(plain)).draft
        if order.handover and (order.is_manual or not await self._step(flusher.is_backing_off)):
            try:
                return await flusher.hand_over(replace(order, plan=order.handover))
            except FlushError as error:
                if order.is_manual:
                    raise
                self._job_store.warn(f"The session is summarised instead of reset. {error}")
        if self._writer.flushes_with_summary(plain):
            return await flusher.summarise_and_flush(plain)
        flush = flusher.start(plain, asked=order.is_manual)
        draft = (await self._writer.write(plain)).draft
        # The notes should be in the files that the next context boots from, but no turn waits long for them.
        await threads.end_of(flush.ended, None if order.is_manual else _LONGEST_HOLD_SECONDS)
        return draft


def _is_ordinary(order: Order) -> bool:
    return not (order.focus or order.only_model or order.handover)


def _satisfies(draft: Draft, order: Order) -> bool:
    is_as_deep = order.plan.branch.end_of(draft.summary.through) >= order.plan.cut
    return _is_ordinary(order) and not draft.summary.is_handover and is_as_deep


def is_usable(draft: Draft, view: View) -> bool:
    if draft.basis != view.state.basis or not view.branch.holds(draft.anchor):
        return False
    cut = view.branch.end_of(draft.summary.through)
    return cut == view.state.cut or cut in legal_cuts(view.branch.messages, view.state.cut)
