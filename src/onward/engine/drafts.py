"""Summary jobs: running them in the background, holding their results, and backing off when they fail."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from onward.core.cuts import legal_cuts
from onward.core.entries import Draft
from onward.core.errors import SummaryError, cause_of
from onward.core.view import View
from onward.engine.backoff import is_too_soon, next_failure
from onward.engine.flush import Flusher, FlushError
from onward.engine.orders import RECENT_DRAFTS
from onward.history.lines import Conversation
from onward.store.leases import Lease, LeaseLostError
from onward.summary.writer import NoSummaryError, Order


class Housekeeper:
    def __init__(self, conversation: Conversation, flusher: Flusher, warn: Callable[[str], None]) -> None:
        self._flusher = flusher
        self._conversation = conversation
        self._warn = warn
        self.jobs: dict[asyncio.Task[Draft], Order] = {}
        self._awaited: set[asyncio.Task[Draft]] = set()

    @property
    def is_backing_off(self) -> bool:
        failures = self._conversation.log.failures
        drafts = self._conversation.log.drafts
        is_latest = bool(failures) and not (drafts and drafts[-1].id > failures[-1].id)
        return is_latest and is_too_soon(failures[-1], self._conversation.clock())

    def job(self, view: View) -> asyncio.Task[Draft] | None:
        """Return the running job whose summary this view could use."""
        for task, order in self.jobs.items():
            plan = order.plan
            if plan.basis == view.state.basis and view.branch.holds(plan.branch.ids[plan.cut - 1]) and not task.done():
                return task
        return None

    def held(self, view: View) -> Draft | None:
        """Return the newest finished summary that this view could use."""
        log = self._conversation.log
        since = max(view.state.basis, log.failures[-1].id if log.failures else 0)
        recent = reversed(log.drafts[-RECENT_DRAFTS:])
        return next((draft for draft in recent if draft.id > since and is_usable(draft, view)), None)

    def start(self, order: Order) -> asyncio.Task[Draft]:
        task = asyncio.create_task(self._summarise(order, self._conversation.log.length))
        self.jobs[task] = order
        task.add_done_callback(self._finish)
        return task

    async def summarise_now(self, order: Order, view: View) -> Draft:
        """Return a summary for a manual cut, paying for none if one that cuts as deep is ready or under way."""
        plan, job, held = order.plan, self.job(view), self.held(view)
        if held and _satisfies(held, order):
            return held
        if job is None or not _is_ordinary(order) or self.jobs[job].handover or self.jobs[job].plan.cut < plan.cut:
            job = self.start(order)
        self._awaited.add(job)
        await asyncio.wait([job])
        if job.cancelled():
            raise SummaryError("The session was closed before its summary was written.")
        return job.result()

    def fail(self, cause: str, at_least_seconds: float = 0) -> None:
        journal = self._conversation
        journal.append(next_failure(journal.log.failures, cause, journal.clock(), at_least_seconds))

    async def _summarise(self, order: Order, since: int) -> Draft:
        """Pay for a summary, unless another process has written it, or failed to, after the entry `since`."""
        journal = self._conversation
        while True:
            with suppress(LeaseLostError):
                async with journal.leases.held(f"summary {order.plan.branch.ids[0]}") as lease:
                    journal.catch_up()
                    return self._written_meanwhile(order, since) or await self._write(order, lease)

    def _written_meanwhile(self, order: Order, since: int) -> Draft | None:
        log, branch = self._conversation.log, order.plan.branch
        for draft in reversed(log.drafts[-RECENT_DRAFTS:]):
            if draft.id <= since or draft.basis != order.plan.basis:
                continue
            # The other process may have served a later turn than this order knows of.
            is_on_line = branch.holds(draft.anchor) or branch.head in log.lineage(draft.anchor)
            if is_on_line and (not order.is_manual or _satisfies(draft, order)):
                return draft
        if not order.is_manual and self.is_backing_off and log.failures[-1].id > since:
            raise NoSummaryError(log.failures[-1].cause, 0)
        return None

    async def _write(self, order: Order, lease: Lease) -> Draft:
        try:
            return await self._conversation.append_paid(await self._flusher.summarise(order), lease)
        except NoSummaryError as error:
            self.fail(error.cause, error.wait_seconds)
            raise
        except (FlushError, LeaseLostError):
            raise
        except Exception as error:
            self.fail(cause_of(error))
            raise

    def _finish(self, task: asyncio.Task[Draft]) -> None:
        del self.jobs[task]
        error = None if task.cancelled() else task.exception()
        if task in self._awaited:
            self._awaited.remove(task)  # Whoever asked for it is told.
        elif error:
            self._warn(cause_of(error))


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
