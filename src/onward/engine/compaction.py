"""Cuts, whatever their trigger: planning one, getting its summary, and committing it or doing without."""

import logging
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.checkpoint import build_checkpoint
from onward.core.commands import NOTICE
from onward.core.entries import Checkpoint, Draft, Summary, Trigger
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, deepest_cut, has_outgrown, plan_cut, plan_handover, tail_sizes
from onward.core.state import State
from onward.core.view import View
from onward.engine.drafts import Drafts, is_usable
from onward.engine.jobs import Job
from onward.engine.measure import Meter, Reading
from onward.engine.orders import order_for, summaries_lapse
from onward.engine.reports import Report, compaction_report
from onward.history.journal import Journal
from onward.summary.writer import Writer

logger = logging.getLogger("onward")

_SLID_BATCH_TOKENS = 4_000
_UNSETTLED_MESSAGES = 8


class Compaction(Struct, frozen=True, kw_only=True):
    """A compaction asked for by hand. `model` is used alone, and `keep_messages` cuts to that many with no model.

    With `resets`, the context is flushed and restarts from the workspace, with no summary.
    """

    focus: str = ""
    model: str | None = None
    keep_messages: int | None = None
    model_free: bool = False
    dry_run: bool = False
    resets: bool = False


class Ordered(NamedTuple):
    """A manual cut that waits for its summary."""

    job: Job[Draft]
    may_grow: bool


class _Cut(NamedTuple):
    """Where to cut, with which summary, and the last message that its writer saw."""

    position: int
    summary: Summary
    seen: int = 0

    @classmethod
    def of(cls, draft: Draft, view: View) -> "_Cut":
        return cls(view.branch.end_of(draft.summary.through), draft.summary, draft.anchor)


class Compactor:
    """Every method belongs in a step. One that returns a reading may have appended to the log."""

    def __init__(
        self,
        journal: Journal,
        settings: CompactionSettings,
        meter: Meter,
        drafts: Drafts,
        writer: Writer,
        warn: Callable[[str], None],
    ) -> None:
        self._journal = journal
        self._settings = settings
        self._meter = meter
        self._drafts = drafts
        self._writer = writer
        self._warn = warn

    def look_ahead(self, reading: Reading) -> None:
        """Start a summary in the background if the trigger is near or a degraded checkpoint lacks one."""
        view, budget, drafts = reading.view, reading.budget, self._drafts
        is_near = reading.history_tokens > budget.trigger_tokens - reading.lead_tokens
        has_slid = view.slid_tokens(view.start) >= min(budget.room_tokens // 5, _SLID_BATCH_TOKENS)
        is_degraded = bool(view.state.degraded)
        if not (self._settings.enabled and (is_near or has_slid or is_degraded)):
            return
        if drafts.is_backing_off() or drafts.under_way(view) or drafts.held(view):
            return
        if is_near and (plan := self._early_plan(reading)):
            self._start(reading, plan, is_full=True)
        elif (has_slid or is_degraded) and (
            plan := plan_cut(view, budget, tail_tokens=reading.history_tokens, least_gain=1, rewrite=is_degraded)
        ):
            self._start(reading, plan, is_full=False)

    def apply_held(self, reading: Reading, recall_tokens: int, *, cache_expired: bool) -> Reading:
        """Commit a finished summary if it is now needed, or costs no cache. A reset is made once it is ready."""
        view, is_degraded = reading.view, bool(reading.view.state.degraded)
        is_due = reading.history_tokens + recall_tokens > reading.budget.trigger_tokens or is_degraded or cache_expired
        may_be_due = is_due or view.start > view.state.cut or self._settings.memory_flush.reset_after_flush
        if not (may_be_due and self._settings.enabled) or (draft := self._drafts.held(view)) is None:
            return reading
        cut = _Cut.of(draft, view)
        slid_tokens = view.slid_tokens(cut.position)
        is_too_early = view.start == view.state.cut or (cut.position > view.start and slid_tokens < _SLID_BATCH_TOKENS)
        if is_too_early and not (is_due or draft.summary.is_handover):
            return reading
        heals, most_tokens = is_degraded and cut.position == view.state.cut, reading.history_tokens - 1
        if heals or slid_tokens:  # Either brings back what the request lacked, so it may grow.
            most_tokens = max(most_tokens, reading.budget.wait_above_tokens)
        if proposal := self._propose(reading, cut, "heal" if heals else _trigger(reading), most_tokens):
            return self._commit(reading, proposal[0])
        self._drafts.fail("The summary would not have made the request smaller.")
        return reading

    def needed_job(self, reading: Reading) -> Job[Draft] | None:
        """Return the job that this request must wait for, if it cannot fit without one."""
        if (plan := self._forced_plan(reading)) is None:
            return None
        if job := self._drafts.under_way(reading.view):
            return job
        return None if self._drafts.is_backing_off() else self._start(reading, plan, is_full=True)

    def last_resort(self, reading: Reading) -> Reading:
        """Cut without a model if the request still does not fit."""
        if (plan := self._forced_plan(reading)) is None:
            return reading
        failures, cut = self._journal.log.failures, _Cut(plan.cut, plan.previous)
        cause = failures[-1].cause if failures else "No summary made enough room."
        if not (proposal := self._propose(reading, cut, _trigger(reading), reading.history_tokens - 1, cause)):
            return reading
        self._warn(f"The context was cut without a summary, which will be added later. {cause}")
        return self._commit(reading, proposal[0])

    def begin_manual(self, reading: Reading, ask: Compaction) -> Report | Ordered:
        """Make a cut that someone has asked for, or order its summary."""
        focus, state = ask.focus.strip(), reading.view.state
        model_free = ask.model_free or ask.keep_messages is not None
        rewrite = state.checkpoint is not None and not model_free and bool(focus or state.lacks_summary)
        if (plan := self._manual_plan(reading, ask, rewrite=rewrite)) is None:
            return _unchanged(reading, "there is too little before the newest exchange")
        order = order_for(self._journal, reading, plan, plan if ask.resets else None)
        order = replace(order, focus=focus, only_model=ask.model, is_manual=True)
        may_grow = bool(rewrite or ask.keep_messages or ask.resets)
        if model_free or ask.dry_run:
            report = self._cut_by_hand(reading, _Cut(plan.cut, plan.previous), may_grow, dry_run=ask.dry_run)
            if report.compacted and not model_free:
                route, model, cost = self._writer.preview(order)
                return replace(report, route=route, model=model, cost_usd=cost)
            return report
        summary = self._drafts.demand(order, reading.view)
        return Ordered(summary, may_grow) if isinstance(summary, Job) else self.end_manual(reading, summary, may_grow)

    def end_manual(self, reading: Reading, draft: Draft, may_grow: bool) -> Report:
        if not is_usable(draft, reading.view):
            return _unchanged(reading, "the conversation was cut or moved to another branch meanwhile")
        return self._cut_by_hand(reading, _Cut.of(draft, reading.view), may_grow, dry_run=False)

    def _early_plan(self, reading: Reading) -> Plan | None:
        view, budget = reading.view, reading.budget
        # What arrives before the trigger joins the tail.
        tail = budget.tail_tokens - max(budget.trigger_tokens - reading.history_tokens, 0)
        if summaries_lapse(self._journal.log, view):
            tail = max(tail, sum(shown.tokens for shown in view.shown[-_UNSETTLED_MESSAGES:]))
        return plan_cut(view, budget, tail_tokens=tail, least_gain=max(budget.least_gain_tokens, LEAST_GAIN_TOKENS))

    def _forced_plan(self, reading: Reading) -> Plan | None:
        view, budget = reading.view, reading.budget
        if reading.history_tokens <= budget.wait_above_tokens or not self._settings.enabled:
            return None
        newest, kept = deepest_cut(view)
        if budget.refuse_above_tokens is not None and kept > budget.refuse_above_tokens:
            raise reading.too_large(newest)
        gain = 1 if reading.overflows else max(budget.room_tokens // 10, LEAST_GAIN_TOKENS)
        rewrite = has_outgrown(view, budget)
        return plan_cut(view, budget, tail_tokens=budget.tail_tokens, least_gain=gain, rewrite=rewrite)

    def _manual_plan(self, reading: Reading, ask: Compaction, *, rewrite: bool) -> Plan | None:
        view, budget, keep = reading.view, reading.budget, ask.keep_messages
        if ask.resets:
            return plan_handover(view, budget)
        if keep is not None:
            sizes = tail_sizes(view)
            cut = next((cut for cut in sizes if len(view.branch) - cut <= keep), max(sizes))
            return plan_cut(view, budget, tail_tokens=sizes[cut], least_gain=1)
        tail = budget.tail_tokens
        if not (budget.is_exact or self._settings.keep_recent_tokens):
            # Someone who asks for a compaction wants one, even of a history that is shorter than the usual tail.
            tail = min(tail, reading.history_tokens // 4)
        gain = 1 if reading.history_tokens > budget.wait_above_tokens else LEAST_GAIN_TOKENS
        return plan_cut(view, budget, tail_tokens=tail, least_gain=gain, rewrite=rewrite)

    def _start(self, reading: Reading, plan: Plan, *, is_full: bool) -> Job[Draft]:
        resets = is_full and self._settings.memory_flush.reset_after_flush and not reading.view.state.degraded
        handover = plan_handover(reading.view, reading.budget) if resets else None
        return self._drafts.start(order_for(self._journal, reading, plan, handover))

    def _cut_by_hand(self, reading: Reading, cut: _Cut, may_grow: bool, *, dry_run: bool) -> Report:
        most_tokens = inf if may_grow else reading.history_tokens + reading.view.slid_tokens(cut.position) - 1
        if not (proposal := self._propose(reading, cut, "manual", most_tokens)):
            return _unchanged(reading, "a checkpoint would be no smaller than what it replaces")
        report = compaction_report(reading, *proposal)
        if dry_run:
            return replace(report, dry_run=True)
        after = self._commit(reading, proposal[0])
        self._meter.publish(after)
        return replace(report, tokens_after=after.tokens)

    def _propose(
        self, reading: Reading, cut: _Cut, trigger: Trigger, most_tokens: float, degraded: str = ""
    ) -> tuple[Checkpoint, View] | None:
        """Build a checkpoint and the view that it would give, unless that is larger than `most_tokens`."""
        view, log = reading.view, self._journal.log
        entry = build_checkpoint(
            view, reading.budget, cut.position, cut.summary, seen=cut.seen, trigger=trigger, degraded=degraded
        )
        state = State([*view.state.directives, replace(entry, id=log.length + 1)], view.branch)
        after = View(log, view.branch, view.audience, view.gleaner, state)
        return (entry, after) if after.totals.tokens <= most_tokens else None

    def _commit(self, before: Reading, entry: Checkpoint) -> Reading:
        self._journal.append(entry)
        after = self._meter.again(before)
        author = "no model" if entry.summary is before.view.state.summary else entry.summary.model
        sizes = f"from {before.tokens:,} to {after.tokens:,} tokens"
        logger.info("Session %s compacted %s (%s; summary by %s)", self._journal.key, sizes, entry.trigger, author)
        if self._settings.notify_user and entry.trigger in ("threshold", "overflow"):
            before.line.notice = NOTICE.format(before=before.tokens, after=after.tokens)
        return after


def _trigger(reading: Reading) -> Trigger:
    return "overflow" if reading.overflows else "threshold"


def _unchanged(reading: Reading, reason: str) -> Report:
    return Report(compacted=False, reason=reason, tokens_before=reading.tokens, tokens_after=reading.tokens)
