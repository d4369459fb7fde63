"""The one pipeline, whatever triggers it: measure, plan, summarise, validate, append."""

import asyncio
import logging
from collections.abc import Callable

from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.budget import Budget
from onward.core.checkpoint import build_checkpoint
from onward.core.entries import Checkpoint, Summary, Trigger
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, has_outgrown, plan_cut, tail_sizes
from onward.core.state import State
from onward.core.view import View
from onward.engine.author import Order
from onward.engine.conversation import Conversation
from onward.engine.housekeeper import Housekeeper, is_usable
from onward.engine.meter import Meter, Reading
from onward.engine.reports import Report, compaction_report
from onward.engine.turn import Cached
from onward.models.http import Endpoint

logger = logging.getLogger("onward")


class Compactor:
    """Methods that take a Reading need a fresh one, and those that return one may have appended to the log."""

    def __init__(
        self,
        conversation: Conversation,
        settings: CompactionSettings,
        meter: Meter,
        housekeeper: Housekeeper,
        warn: Callable[[str], None],
    ) -> None:
        self.client: Endpoint | None = None
        self.cached: Cached | None = None
        self._conversation = conversation
        self._settings = settings
        self._meter = meter
        self._housekeeper = housekeeper
        self._warn = warn

    def look_ahead(self, reading: Reading) -> None:
        """Start a summary in the background if the trigger is near or a degraded checkpoint lacks one."""
        view, budget, keeper = reading.view, reading.budget, self._housekeeper
        is_near = reading.history > budget.trigger - reading.lead
        if not (self._settings.enabled and (is_near or view.state.degraded)):
            return
        if keeper.is_backing_off or keeper.job(view) or keeper.held(view):
            return
        plan = None
        if is_near:
            # What arrives before the trigger joins the tail.
            tail = budget.tail - max(budget.trigger - reading.history, 0)
            plan = plan_cut(view, budget, tail_tokens=tail, least_gain=max(budget.room // 5, LEAST_GAIN_TOKENS))
        if plan is None and view.state.degraded:
            plan = plan_cut(view, budget, tail_tokens=reading.history, least_gain=0, rewrite=True)
        if plan:
            keeper.start(self._order(reading, plan))

    def apply_held(self, reading: Reading) -> Reading:
        """Commit a finished summary if it is now needed."""
        view = reading.view
        is_due = self._settings.enabled and (reading.history > reading.budget.trigger or view.state.degraded)
        if not is_due or (draft := self._housekeeper.held(view)) is None:
            return reading
        cut = view.branch.end_of(draft.summary.through)
        heals = bool(view.state.degraded) and cut == view.state.cut
        entry, after = self._propose(reading, cut, draft.summary, draft.anchor, "heal" if heals else _trigger(reading))
        if after.totals.tokens < reading.history or (heals and after.totals.tokens <= reading.budget.must):
            return self._commit(entry, reading)
        self._housekeeper.fail("The summary would not have made the request smaller.")
        return reading

    def needed_job(self, reading: Reading) -> asyncio.Task[None] | None:
        """Return the job that this request must wait for, if it cannot fit without one."""
        keeper = self._housekeeper
        if (plan := self._forced_plan(reading)) is None:
            return None
        return keeper.job(reading.view) or (None if keeper.is_backing_off else keeper.start(self._order(reading, plan)))

    def last_resort(self, reading: Reading) -> Reading:
        """Cut without a model if the request still does not fit."""
        if (plan := self._forced_plan(reading)) is None:
            return reading
        failures = self._conversation.log.failures
        cause = failures[-1].cause if failures else "No summary made enough room."
        entry, after = self._propose(reading, plan.cut, plan.previous, 0, _trigger(reading), cause)
        if after.totals.tokens >= reading.history:
            return reading
        self._warn(f"The context was cut without a summary, which will be added later. {cause}")
        return self._commit(entry, reading)

    async def compact(
        self, focus: str = "", *, dry_run: bool = False, model_free: bool = False, budget: Budget | None = None
    ) -> Report:
        """Compact now. If no summary can be had, raise SummaryError and leave the conversation as it is."""
        self._conversation.catch_up()
        before, focus = self._meter.read(budget), focus.strip()
        state = before.view.state
        rewrite = state.checkpoint is not None and not model_free and bool(focus or state.lacks_summary)
        if (plan := self._manual_plan(before, rewrite=rewrite, exact=budget is not None)) is None:
            return _unchanged(before, "there is too little before the newest exchange")
        order = self._order(before, plan, focus)
        summary, seen = plan.previous, 0
        if not (model_free or dry_run):
            if job := self._housekeeper.job(before.view):
                job.cancel()  # Its summary would lapse with this cut.
            draft = await self._housekeeper.summarise(order)
            before, summary, seen = self._meter.read(budget), draft.summary, draft.anchor
            if not is_usable(draft, before.view):
                return _unchanged(before, "the conversation was cut or moved to another branch meanwhile")
        entry, after = self._propose(before, plan.cut, summary, seen, "manual")
        if after.totals.tokens >= before.history and not rewrite:
            return _unchanged(before, "a checkpoint would be no smaller than what it replaces")
        report = compaction_report(before, entry, after)
        if not dry_run:
            self._commit(entry, before)
        elif not model_free:
            route, model, cost = self._housekeeper.author.preview(order)
            report = replace(report, route=route, model=model, cost_usd=cost)
        return replace(report, dry_run=dry_run)

    def _manual_plan(self, reading: Reading, *, rewrite: bool, exact: bool) -> Plan | None:
        view, budget = reading.view, reading.budget
        # Someone who asks for a compaction wants one, even of a history that is shorter than the usual tail.
        tail = budget.tail if exact or self._settings.keep_recent_tokens else min(budget.tail, reading.history // 4)
        least_gain = 1 if reading.history > budget.must else LEAST_GAIN_TOKENS
        return plan_cut(view, budget, tail_tokens=tail, least_gain=least_gain, rewrite=rewrite)

    def _forced_plan(self, reading: Reading) -> Plan | None:
        view, budget = reading.view, reading.budget
        if reading.history <= budget.must or not self._settings.enabled:
            return None
        newest, kept = max(tail_sizes(view).items())
        if budget.most is not None and kept > budget.most:
            raise reading.too_large(newest)
        least_gain = 1 if reading.overflows else max(budget.room // 10, LEAST_GAIN_TOKENS)
        rewrite = has_outgrown(view, budget)
        return plan_cut(view, budget, tail_tokens=budget.tail, least_gain=least_gain, rewrite=rewrite)

    def _order(self, reading: Reading, plan: Plan, focus: str = "") -> Order:
        cached = self.cached
        if cached:
            turn = cached.turn
            is_live = reading.limits.keeps_cache or self._conversation.clock() - turn.at < turn.cache_seconds
            saw_all = plan.branch.holds(turn.head) and plan.branch.end_of(turn.head) >= plan.cut
            if not (is_live and saw_all and turn.basis == plan.basis and not reading.view.state.lacks_summary):
                cached = None
        return Order(plan=plan, model=reading.model, client=self.client, cached=cached, focus=focus)

    def _propose(
        self, reading: Reading, cut: int, summary: Summary, seen: int, trigger: Trigger, degraded: str = ""
    ) -> tuple[Checkpoint, View]:
        """Build a checkpoint and the view that it would give, without committing it."""
        view, log = reading.view, self._conversation.log
        entry = build_checkpoint(view, reading.budget, cut, summary, seen=seen, trigger=trigger, degraded=degraded)
        state = State([*view.state.directives, replace(entry, id=log.length + 1)], view.branch)
        return entry, View(log, view.branch, view.audience, state)

    def _commit(self, entry: Checkpoint, before: Reading) -> Reading:
        self._conversation.append(entry)
        after = self._meter.read()
        author = "no model" if entry.summary is before.view.state.summary else entry.summary.model
        sizes = f"from {before.tokens:,} to {after.tokens:,} tokens"
        logger.info("Session %s compacted %s (%s; summary by %s)", self._conversation.key, sizes, entry.trigger, author)
        return after


def _trigger(reading: Reading) -> Trigger:
    return "overflow" if reading.overflows else "threshold"


def _unchanged(reading: Reading, reason: str) -> Report:
    return Report(compacted=False, reason=reason, tokens_before=reading.tokens, tokens_after=reading.tokens)
