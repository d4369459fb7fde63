"""From a reading and a plan to an order: all that a job needs to write a summary or notes."""

from onward.core.log import Log
from onward.core.plan import Plan
from onward.core.view import View
from onward.engine.measure import Reading
from onward.history.journal import Journal
from onward.history.request import Cached
from onward.summary.order import Order

RECENT_DRAFTS = 8
_REMEMBERED_CALLS = 3


def order_for(journal: Journal, reading: Reading, plan: Plan, handover: Plan | None = None) -> Order:
    """Add what the plan's calls need, above all a cached request that holds the messages which they must read."""
    branch, cut = plan.branch, (handover or plan).cut

    def serves(cached: Cached) -> bool:
        is_live = reading.limits.keeps_cache or 0 <= journal.clock() - cached.at < cached.cache_seconds
        if not (is_live and branch.holds(cached.head) and cached.basis == plan.basis):
            return False
        unseen = branch.messages[branch.end_of(cached.head) : cut]
        # A flush can bring the last reply along, if it is only words.
        is_reply = not plan.summary_tokens and all(m.role == "assistant" and not m.has("call") for m in unseen)
        return is_reply or not unseen

    view, cached = reading.view, None
    if not (view.state.lacks_summary or view.start > view.state.cut or summaries_lapse(journal.log, view)):
        cached = next(filter(serves, reversed(reading.line.cached)), None)
    warm = [each for each in journal.log.housekeeping if each.route == "warm" and each.model == reading.model.ref]
    thinking = [each.thinking_tokens for each in warm[-_REMEMBERED_CALLS:]]
    return Order(
        plan=plan,
        handover=handover,
        access=reading.access,
        cached=cached,
        warm_thinking_tokens=sum(thinking) // max(len(thinking), 1),
        shown_from=view.start,
        notes_tokens=reading.budget.notes_tokens if reading.line.is_main else 0,
    )


def summaries_lapse(log: Log, view: View) -> bool:
    """Whether the client keeps rewriting its latest messages, which voids a summary that saw them."""
    branch = view.branch
    lapsed = [
        draft
        for draft in log.drafts[-RECENT_DRAFTS:]
        if not branch.holds(draft.anchor)
        and log.depths[draft.anchor] <= len(branch)
        and branch.holds(log.roots[draft.anchor])
    ]
    return len(lapsed) > 1 or any(draft.basis == view.state.basis for draft in lapsed)
