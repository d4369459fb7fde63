"""A cut that someone has asked for, and waits for."""

from msgspec import Struct
from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.budget import Budget
from onward.core.entries import Summary
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, plan_cut, plan_handover, tail_sizes
from onward.engine.drafts import Housekeeper, is_usable
from onward.engine.measure import Meter, Reading
from onward.engine.orders import Cutter
from onward.engine.reports import Report, compaction_report
from onward.history.lines import Conversation
from onward.summary.writer import Author, Order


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


class ManualCompactor:
    def __init__(
        self,
        conversation: Conversation,
        settings: CompactionSettings,
        meter: Meter,
        cutter: Cutter,
        housekeeper: Housekeeper,
        author: Author,
    ) -> None:
        self._conversation = conversation
        self._settings = settings
        self._meter = meter
        self._cutter = cutter
        self._housekeeper = housekeeper
        self._author = author

    async def compact(self, ask: Compaction, budget: Budget | None = None) -> Report:
        """Compact now. If no summary can be had, raise SummaryError and leave the conversation as it is."""
        self._conversation.catch_up()
        before, focus = self._meter.read(budget), ask.focus.strip()
        model_free, state = ask.model_free or ask.keep_messages is not None, before.view.state
        rewrite = state.checkpoint is not None and not model_free and bool(focus or state.lacks_summary)
        if (plan := self._plan(before, ask, rewrite=rewrite, exact=budget is not None)) is None:
            return _unchanged(before, "there is too little before the newest exchange")
        order = self._cutter.order(before, plan, plan if ask.resets else None)
        order = replace(order, focus=focus, only_model=ask.model, is_manual=True)
        may_grow = bool(rewrite or ask.keep_messages or ask.resets)
        if not (model_free or ask.dry_run):
            return await self._summarise(before, order, budget, may_grow=may_grow)
        report = self._cut(before, plan.cut, plan.previous, 0, may_grow=may_grow, dry_run=ask.dry_run)
        if report.compacted and not model_free:
            route, author, cost = self._author.preview(order)
            return replace(report, route=route, model=author, cost_usd=cost)
        return report

    async def _summarise(self, before: Reading, order: Order, budget: Budget | None, *, may_grow: bool) -> Report:
        line = self._conversation.line
        draft = await self._housekeeper.summarise_now(order, before.view)
        self._conversation.follow(line)
        self._meter.model = order.model
        now = self._meter.read(budget)
        if not is_usable(draft, now.view):
            return _unchanged(now, "the conversation was cut or moved to another branch meanwhile")
        cut = now.view.branch.end_of(draft.summary.through)
        return self._cut(now, cut, draft.summary, draft.anchor, may_grow=may_grow, dry_run=False)

    def _cut(self, before: Reading, cut: int, summary: Summary, seen: int, *, may_grow: bool, dry_run: bool) -> Report:
        entry, after = self._cutter.propose(before, cut, summary, seen, "manual")
        if after.totals.tokens >= before.history_tokens + before.view.slid_tokens(cut) and not may_grow:
            return _unchanged(before, "a checkpoint would be no smaller than what it replaces")
        report = compaction_report(before, entry, after)
        if dry_run:
            return replace(report, dry_run=True)
        return replace(report, tokens_after=self._cutter.commit(entry, before).tokens)

    def _plan(self, reading: Reading, ask: Compaction, *, rewrite: bool, exact: bool) -> Plan | None:
        view, budget, keep = reading.view, reading.budget, ask.keep_messages
        if ask.resets:
            return plan_handover(view, budget)
        if keep is not None:
            sizes = tail_sizes(view)
            cut = next((cut for cut in sizes if len(view.branch) - cut <= keep), max(sizes))
            return plan_cut(view, budget, tail_tokens=sizes[cut], least_gain=1)
        # Someone who asks for a compaction wants one, even of a history that is shorter than the usual tail.
        tail = (
            budget.tail_tokens
            if exact or self._settings.keep_recent_tokens
            else min(budget.tail_tokens, reading.history_tokens // 4)
        )
        least_gain = 1 if reading.history_tokens > budget.wait_above_tokens else LEAST_GAIN_TOKENS
        return plan_cut(view, budget, tail_tokens=tail, least_gain=least_gain, rewrite=rewrite)


def _unchanged(reading: Reading, reason: str) -> Report:
    return Report(compacted=False, reason=reason, tokens_before=reading.tokens, tokens_after=reading.tokens)
