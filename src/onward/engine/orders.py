"""The steps that every cut shares, whatever triggers it: ordering its summary, and proposing and committing it."""

import logging

from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.checkpoint import build_checkpoint
from onward.core.commands import NOTICE
from onward.core.entries import Checkpoint, Summary, Trigger
from onward.core.plan import Plan
from onward.core.state import State
from onward.core.view import View
from onward.engine.measure import Meter, Reading
from onward.engine.turn import Turn
from onward.history.lines import Conversation
from onward.models.http import Endpoint
from onward.summary.writer import Order

logger = logging.getLogger("onward")

RECENT_DRAFTS = 8


class Cutter:
    def __init__(self, conversation: Conversation, settings: CompactionSettings, meter: Meter) -> None:
        self.client: Endpoint | None = None
        self._conversation = conversation
        self._settings = settings
        self._meter = meter

    def order(self, reading: Reading, plan: Plan, handover: Plan | None = None) -> Order:
        """Add what the plan's calls need, above all a cached request that holds the messages which they must read."""
        branch, cut = plan.branch, (handover or plan).cut

        def serves(turn: Turn) -> bool:
            is_live = reading.limits.keeps_cache or 0 <= self._conversation.clock() - turn.at < turn.cache_seconds
            unseen = branch.messages[branch.end_of(turn.head) : cut]
            # A flush can bring the last reply along, if it is only words.
            is_reply = not plan.summary_tokens and all(m.role == "assistant" and not m.has("call") for m in unseen)
            return is_live and branch.holds(turn.head) and (is_reply or not unseen) and turn.basis == plan.basis

        view, cached = reading.view, None
        if not (view.state.lacks_summary or view.start > view.state.cut or self.summaries_lapse(view)):
            cached = next((each for each in reversed(self._conversation.line.cached) if serves(each.turn)), None)
        return Order(
            plan=plan,
            handover=handover,
            model=reading.model,
            client=self.client,
            cached=cached,
            shown_from=view.start,
            notes_tokens=reading.budget.notes_tokens * self._conversation.line.is_main,
        )

    def summaries_lapse(self, view: View) -> bool:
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

    def propose(
        self, reading: Reading, cut: int, summary: Summary, seen: int, trigger: Trigger, degraded: str = ""
    ) -> tuple[Checkpoint, View]:
        """Build a checkpoint and the view that it would give, without committing it."""
        view, log = reading.view, self._conversation.log
        entry = build_checkpoint(view, reading.budget, cut, summary, seen=seen, trigger=trigger, degraded=degraded)
        state = State([*view.state.directives, replace(entry, id=log.length + 1)], view.branch)
        return entry, View(log, view.branch, view.audience, view.gleaner, state)

    def commit(self, entry: Checkpoint, before: Reading) -> Reading:
        self._conversation.append(entry)
        after = self._meter.read()
        author = "no model" if entry.summary is before.view.state.summary else entry.summary.model
        sizes = f"from {before.tokens:,} to {after.tokens:,} tokens"
        logger.info("Session %s compacted %s (%s; summary by %s)", self._conversation.key, sizes, entry.trigger, author)
        if self._settings.notify_user and entry.trigger in ("threshold", "overflow"):
            self._conversation.line.notice = NOTICE.format(before=before.tokens, after=after.tokens)
        return after
