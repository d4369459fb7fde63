"""The one pipeline, whatever triggers it: measure, plan, summarise, validate, append."""

import asyncio
import logging
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.budget import Budget
from onward.core.checkpoint import build_checkpoint
from onward.core.commands import NOTICE
from onward.core.entries import Checkpoint, Draft, Summary, Trigger
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, deepest_cut, has_outgrown, plan_cut, tail_sizes
from onward.core.state import State
from onward.core.view import View
from onward.engine.author import Order
from onward.engine.conversation import Conversation
from onward.engine.housekeeper import RECENT_DRAFTS, Housekeeper, is_usable
from onward.engine.meter import Meter, Reading
from onward.engine.reports import Report, compaction_report
from onward.engine.turn import Turn
from onward.models.http import Endpoint

logger = logging.getLogger("onward")

_SLID_BATCH_TOKENS = 4_000
_UNSETTLED_MESSAGES = 8


class Compaction(Struct, frozen=True, kw_only=True):
    """A compaction asked for by hand. `model` is used alone, and `keep_messages` cuts to that many with no model."""

    focus: str = ""
    model: str | None = None
    keep_messages: int | None = None
    model_free: bool = False
    dry_run: bool = False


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
        self._conversation = conversation
        self._settings = settings
        self._meter = meter
        self._housekeeper = housekeeper
        self._warn = warn

    def look_ahead(self, reading: Reading) -> None:
        """Start a summary in the background if the trigger is near or a degraded checkpoint lacks one."""
        view, budget, keeper = reading.view, reading.budget, self._housekeeper
        is_near = reading.history > budget.trigger - reading.lead
        has_slid = view.slid_tokens(view.start) >= min(budget.room // 5, _SLID_BATCH_TOKENS)
        if not (self._settings.enabled and (is_near or has_slid or view.state.degraded)):
            return
        if keeper.is_backing_off or keeper.job(view) or keeper.held(view):
            return
        plan = None
        if is_near:
            # What arrives before the trigger joins the tail.
            tail = budget.tail - max(budget.trigger - reading.history, 0)
            if self._summaries_lapse(view):
                tail = max(tail, sum(shown.tokens for shown in view.shown[-_UNSETTLED_MESSAGES:]))
            plan = plan_cut(view, budget, tail_tokens=tail, least_gain=max(budget.room // 5, LEAST_GAIN_TOKENS))
        if plan is None and (has_slid or view.state.degraded):
            plan = plan_cut(view, budget, tail_tokens=reading.history, least_gain=1, rewrite=bool(view.state.degraded))
        if plan:
            keeper.start(self._order(reading, plan))

    def apply_held(self, reading: Reading) -> Reading:
        """Commit a finished summary if it is now needed."""
        view = reading.view
        is_due = reading.history > reading.budget.trigger or view.state.degraded
        may_be_due = self._settings.enabled and (is_due or view.start > view.state.cut)
        if not may_be_due or (draft := self._housekeeper.held(view)) is None:
            return reading
        cut = view.branch.end_of(draft.summary.through)
        if not is_due and cut > view.start and view.slid_tokens(cut) < _SLID_BATCH_TOKENS:
            return reading
        heals = bool(view.state.degraded) and cut == view.state.cut
        entry, after = self._propose(reading, cut, draft.summary, draft.anchor, "heal" if heals else _trigger(reading))
        restores = heals or view.slid_tokens(cut)
        if after.totals.tokens < reading.history or (restores and after.totals.tokens <= reading.budget.must):
            return self._commit(entry, reading)
        self._housekeeper.fail("The summary would not have made the request smaller.")
        return reading

    def needed_job(self, reading: Reading) -> asyncio.Task[Draft] | None:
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

    async def compact(self, ask: Compaction, budget: Budget | None = None) -> Report:
        """Compact now. If no summary can be had, raise SummaryError and leave the conversation as it is."""
        self._conversation.catch_up()
        before, focus, dry_run = self._meter.read(budget), ask.focus.strip(), ask.dry_run
        model_free = ask.model_free or ask.keep_messages is not None
        state = before.view.state
        rewrite = state.checkpoint is not None and not model_free and bool(focus or state.lacks_summary)
        if (plan := self._manual_plan(before, ask.keep_messages, rewrite=rewrite, exact=budget is not None)) is None:
            return _unchanged(before, "there is too little before the newest exchange")
        order = replace(self._order(before, plan, focus), only_model=ask.model)
        summary, seen, cut = plan.previous, 0, plan.cut
        if not (model_free or dry_run):
            thread, model = self._conversation.thread, before.model
            draft = await self._housekeeper.summarise_now(order, before.view)
            self._conversation.follow(thread)
            self._meter.model = model
            before, summary, seen = self._meter.read(budget), draft.summary, draft.anchor
            cut = before.view.branch.end_of(summary.through)
            if not is_usable(draft, before.view):
                return _unchanged(before, "the conversation was cut or moved to another branch meanwhile")
        entry, after = self._propose(before, cut, summary, seen, "manual")
        if after.totals.tokens >= before.history + before.view.slid_tokens(cut) and not (rewrite or ask.keep_messages):
            return _unchanged(before, "a checkpoint would be no smaller than what it replaces")
        report = compaction_report(before, entry, after)
        if not dry_run:
            self._commit(entry, before)
        elif not model_free:
            route, author, cost = self._housekeeper.author.preview(order)
            report = replace(report, route=route, model=author, cost_usd=cost)
        return replace(report, dry_run=dry_run)

    def _manual_plan(self, reading: Reading, keep: int | None, *, rewrite: bool, exact: bool) -> Plan | None:
        view, budget = reading.view, reading.budget
        if keep is not None:
            sizes = tail_sizes(view)
            cut = next((cut for cut in sizes if len(view.branch) - cut <= keep), max(sizes))
            return plan_cut(view, budget, tail_tokens=sizes[cut], least_gain=1)
        # Someone who asks for a compaction wants one, even of a history that is shorter than the usual tail.
        tail = budget.tail if exact or self._settings.keep_recent_tokens else min(budget.tail, reading.history // 4)
        least_gain = 1 if reading.history > budget.must else LEAST_GAIN_TOKENS
        return plan_cut(view, budget, tail_tokens=tail, least_gain=least_gain, rewrite=rewrite)

    def _forced_plan(self, reading: Reading) -> Plan | None:
        view, budget = reading.view, reading.budget
        if reading.history <= budget.must or not self._settings.enabled:
            return None
        newest, kept = deepest_cut(view)
        if budget.most is not None and kept > budget.most:
            raise reading.too_large(newest)
        least_gain = 1 if reading.overflows else max(budget.room // 10, LEAST_GAIN_TOKENS)
        rewrite = has_outgrown(view, budget)
        return plan_cut(view, budget, tail_tokens=budget.tail, least_gain=least_gain, rewrite=rewrite)

    def _order(self, reading: Reading, plan: Plan, focus: str = "") -> Order:
        def serves(turn: Turn) -> bool:
            is_live = reading.limits.keeps_cache or self._conversation.clock() - turn.at < turn.cache_seconds
            saw_all = plan.branch.holds(turn.head) and plan.branch.end_of(turn.head) >= plan.cut
            return is_live and saw_all and turn.basis == plan.basis

        view, cached = reading.view, None
        if not (view.state.lacks_summary or view.start > view.state.cut or self._summaries_lapse(view)):
            cached = next((each for each in reversed(self._conversation.thread.cached) if serves(each.turn)), None)
        return Order(plan=plan, model=reading.model, client=self.client, cached=cached, focus=focus)

    def _summaries_lapse(self, view: View) -> bool:
        """Whether the client keeps rewriting its latest messages, which voids a summary that saw them."""
        log, branch = self._conversation.log, view.branch
        lapsed = [
            draft
            for draft in log.drafts[-RECENT_DRAFTS:]
            if not branch.holds(draft.anchor)
            and log.depths[draft.anchor] <= len(branch)
            and branch.holds(log.roots[draft.anchor])
        ]
        return len(lapsed) > 1 or any(draft.basis == view.state.basis for draft in lapsed)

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
        if self._settings.notify_user and entry.trigger in ("threshold", "overflow"):
            self._conversation.thread.notice = NOTICE.format(before=before.tokens, after=after.tokens)
        return after


def _trigger(reading: Reading) -> Trigger:
    return "overflow" if reading.overflows else "threshold"


def _unchanged(reading: Reading, reason: str) -> Report:
    return Report(compacted=False, reason=reason, tokens_before=reading.tokens, tokens_after=reading.tokens)
