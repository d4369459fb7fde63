"""Automatic cuts: starting a summary early, committing it when it is needed, and doing without one."""

import asyncio
from collections.abc import Callable

from onward.config.schema import CompactionSettings
from onward.core.entries import Draft, Trigger
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, deepest_cut, has_outgrown, plan_cut, plan_handover
from onward.engine.drafts import Housekeeper
from onward.engine.measure import Reading
from onward.engine.orders import Cutter
from onward.history.lines import Conversation

_SLID_BATCH_TOKENS = 4_000
_UNSETTLED_MESSAGES = 8


class Compactor:
    """Methods that take a Reading need a fresh one, and those that return one may have appended to the log."""

    def __init__(
        self,
        conversation: Conversation,
        settings: CompactionSettings,
        cutter: Cutter,
        housekeeper: Housekeeper,
        warn: Callable[[str], None],
    ) -> None:
        self._conversation = conversation
        self._settings = settings
        self._cutter = cutter
        self._housekeeper = housekeeper
        self._warn = warn

    def look_ahead(self, reading: Reading) -> None:
        """Start a summary in the background if the trigger is near or a degraded checkpoint lacks one."""
        view, budget, keeper = reading.view, reading.budget, self._housekeeper
        is_near = reading.history_tokens > budget.trigger_tokens - reading.lead
        has_slid = view.slid_tokens(view.start) >= min(budget.room_tokens // 5, _SLID_BATCH_TOKENS)
        if not (self._settings.enabled and (is_near or has_slid or view.state.degraded)):
            return
        if keeper.is_backing_off or keeper.job(view) or keeper.held(view):
            return
        plan = None
        if is_near:
            # What arrives before the trigger joins the tail.
            tail = budget.tail_tokens - max(budget.trigger_tokens - reading.history_tokens, 0)
            if self._cutter.summaries_lapse(view):
                tail = max(tail, sum(shown.tokens for shown in view.shown[-_UNSETTLED_MESSAGES:]))
            plan = plan_cut(view, budget, tail_tokens=tail, least_gain=max(budget.least_gain_tokens, LEAST_GAIN_TOKENS))
        is_full = plan is not None
        if plan is None and (has_slid or view.state.degraded):
            plan = plan_cut(
                view, budget, tail_tokens=reading.history_tokens, least_gain=1, rewrite=bool(view.state.degraded)
            )
        if plan:
            self._start(reading, plan, is_full=is_full)

    def apply_held(self, reading: Reading, recall_tokens: int, *, cache_expired: bool) -> Reading:
        """Commit a finished summary if it is now needed, or costs no cache. A reset is made once it is ready."""
        view = reading.view
        is_due = (
            reading.history_tokens + recall_tokens > reading.budget.trigger_tokens
            or bool(view.state.degraded)
            or cache_expired
        )
        may_be_due = is_due or view.start > view.state.cut or self._settings.memory_flush.reset_after_flush
        if not (may_be_due and self._settings.enabled) or (draft := self._housekeeper.held(view)) is None:
            return reading
        if not (is_due := is_due or draft.summary.is_handover) and view.start == view.state.cut:
            return reading
        cut = view.branch.end_of(draft.summary.through)
        if not is_due and cut > view.start and view.slid_tokens(cut) < _SLID_BATCH_TOKENS:
            return reading
        heals = bool(view.state.degraded) and cut == view.state.cut
        entry, after = self._cutter.propose(
            reading, cut, draft.summary, draft.anchor, "heal" if heals else _trigger(reading)
        )
        restores = heals or view.slid_tokens(cut)
        if after.totals.tokens < reading.history_tokens or (
            restores and after.totals.tokens <= reading.budget.wait_above_tokens
        ):
            return self._cutter.commit(entry, reading)
        self._housekeeper.fail("The summary would not have made the request smaller.")
        return reading

    def needed_job(self, reading: Reading) -> asyncio.Task[Draft] | None:
        """Return the job that this request must wait for, if it cannot fit without one."""
        keeper = self._housekeeper
        if (plan := self._forced_plan(reading)) is None:
            return None
        return keeper.job(reading.view) or (None if keeper.is_backing_off else self._start(reading, plan, is_full=True))

    def last_resort(self, reading: Reading) -> Reading:
        """Cut without a model if the request still does not fit."""
        if (plan := self._forced_plan(reading)) is None:
            return reading
        failures = self._conversation.log.failures
        cause = failures[-1].cause if failures else "No summary made enough room."
        entry, after = self._cutter.propose(reading, plan.cut, plan.previous, 0, _trigger(reading), cause)
        if after.totals.tokens >= reading.history_tokens:
            return reading
        self._warn(f"The context was cut without a summary, which will be added later. {cause}")
        return self._cutter.commit(entry, reading)

    def _forced_plan(self, reading: Reading) -> Plan | None:
        view, budget = reading.view, reading.budget
        if reading.history_tokens <= budget.wait_above_tokens or not self._settings.enabled:
            return None
        newest, kept = deepest_cut(view)
        if budget.refuse_above_tokens is not None and kept > budget.refuse_above_tokens:
            raise reading.too_large(newest)
        least_gain = 1 if reading.overflows else max(budget.room_tokens // 10, LEAST_GAIN_TOKENS)
        rewrite = has_outgrown(view, budget)
        return plan_cut(view, budget, tail_tokens=budget.tail_tokens, least_gain=least_gain, rewrite=rewrite)

    def _start(self, reading: Reading, plan: Plan, *, is_full: bool) -> asyncio.Task[Draft]:
        resets = is_full and self._settings.memory_flush.reset_after_flush and not reading.view.state.degraded
        handover = plan_handover(reading.view, reading.budget) if resets else None
        return self._housekeeper.start(self._cutter.order(reading, plan, handover))


def _trigger(reading: Reading) -> Trigger:
    return "overflow" if reading.overflows else "threshold"
