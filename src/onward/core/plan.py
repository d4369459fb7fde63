"""Deciding where to cut and how much the checkpoint may take."""

from collections import Counter
from itertools import accumulate

from msgspec import Struct
from msgspec.structs import replace

from onward.core.briefing import OPENING_MESSAGES, briefing_parts, is_briefed
from onward.core.budget import MAX_LEDGER_TOKENS, Budget
from onward.core.cuts import legal_cuts
from onward.core.entries import Summary
from onward.core.ledger.gleanings import BLOCK_MESSAGES, Gleaner
from onward.core.ledger.voice import user_voice
from onward.core.log import Branch
from onward.core.tokens import estimate_tokens
from onward.core.view import View

_SHORTEST_SECTION_TOKENS = 400
_MANY_MESSAGES = 2_000
_LEAST_CHECKPOINT_PERCENT = 60
HANDOVER_TOKENS = 400
LEAST_GAIN_TOKENS = 200
LEAST_SUMMARY_TOKENS = 60


class Plan(Struct, frozen=True, kw_only=True):
    """A summary to write, of the messages from `start` up to `cut` on a snapshot of the branch.

    While there is room a summary `extends` the previous one instead of retelling it, so that cycles do not wear it.
    """

    branch: Branch
    gleaner: Gleaner
    floor: int
    start: int
    cut: int
    basis: int
    previous: Summary
    previous_tokens: int
    extends: bool
    summary_tokens: int

    @property
    def is_long(self) -> bool:
        """Whether it has so many messages that the ledger should go through them ahead of the commit."""
        gleaned = self.floor + BLOCK_MESSAGES * len(self.gleaner.blocks)
        return self.cut - min(self.start, gleaned) > _MANY_MESSAGES


def tail_sizes(view: View) -> dict[int, int]:
    """Map the current cut and each legal later one, in order, to the tokens that it would keep."""
    view.tail_sizes = view.tail_sizes or _tail_sizes(view)
    return view.tail_sizes


def _tail_sizes(view: View) -> dict[int, int]:
    by_position: Counter[int] = Counter()
    for shown in view.shown:
        if shown.message.role != "system":
            by_position[shown.position] += shown.tokens
    positions = range(len(view.branch), view.state.cut - 1, -1)
    instructions = sum(shown.tokens for shown in view.shown if shown.message.role == "system")
    instructions += sum(message.text_tokens for message in view.briefing)
    if is_briefed(view.branch.messages[view.branch.slid : view.branch.slid + OPENING_MESSAGES]):
        for shown in view.shown[len(view.briefing) :]:
            for _, part in briefing_parts(shown.message):
                by_position[shown.position] -= (tokens := estimate_tokens(part.text))
                instructions += tokens
    kept = dict(zip(positions, accumulate(by_position[position] for position in positions), strict=True))
    return {
        cut: instructions + kept[cut] for cut in (view.state.cut, *legal_cuts(view.branch.messages, view.state.cut))
    }


def deepest_cut(view: View) -> tuple[int, int]:
    """Return the last legal cut and the tokens that it keeps, which no compaction can free."""
    return max(tail_sizes(view).items())


def least_checkpoint_tokens(budget: Budget) -> int:
    return budget.share_tokens * _LEAST_CHECKPOINT_PERCENT // 100


def checkpoint_allowance(budget: Budget, tail: int) -> int:
    """Return the tokens that a checkpoint may take in front of this tail."""
    # A long tail may not starve the ledger, unless nothing else fits.
    allowance = max(budget.share_tokens - tail, least_checkpoint_tokens(budget))
    allowance, limit = min(allowance, budget.summary_tokens + MAX_LEDGER_TOKENS), budget.wait_above_tokens
    if limit - tail <= LEAST_GAIN_TOKENS and budget.refuse_above_tokens is not None:
        limit = budget.refuse_above_tokens
    return min(allowance, limit - tail) if limit > tail else allowance


def has_outgrown(view: View, budget: Budget) -> bool:
    """Whether the checkpoint takes more than it now may, as after a switch to a smaller model."""
    if not view.state.checkpoint:
        return False
    _, tail = deepest_cut(view)
    allowed = min(budget.share_tokens, checkpoint_allowance(budget, tail) * 3 // 2)
    if budget.refuse_above_tokens:
        allowed = min(allowed, budget.refuse_above_tokens - tail)
    return estimate_tokens(view.state.checkpoint.text) > max(allowed, LEAST_GAIN_TOKENS)


def plan_cut(view: View, budget: Budget, *, tail_tokens: int, least_gain: int, rewrite: bool = False) -> Plan | None:
    """Plan the earliest cut that keeps at most `tail_tokens`, or None if it would free less than `least_gain`.

    With `rewrite`, the summary is written anew, even if the cut stays where it is.
    """
    state, sizes = view.state, tail_sizes(view)
    first = max(cut for cut in sizes if cut <= view.start)
    cut = next((cut for cut, kept in sizes.items() if cut >= first and kept <= tail_tokens), max(sizes))
    freed = sizes[state.cut] - sizes[cut] + view.slid_tokens(cut)
    if freed < max(least_gain, 1) and not (rewrite and state.checkpoint):
        return None
    cap = min(budget.summary_tokens, checkpoint_allowance(budget, sizes[cut]) // 2)
    start = max(view.branch.end_of(state.summary.through), state.floor)
    previous = estimate_tokens(state.summary.text)
    section = min(budget.section_tokens, max(cap // 2, _SHORTEST_SECTION_TOKENS))
    extends = bool(previous) and start < cut and not rewrite and previous + section <= cap
    if extends or not previous:
        cap = min(cap - previous, budget.section_tokens)
    if start == state.cut < cut:
        cap = min(cap, freed * 4 // 10 + (0 if extends else previous))
    return Plan(
        branch=view.branch.snapshot(),
        gleaner=view.gleaner,
        floor=state.floor,
        start=start,
        cut=cut,
        basis=state.basis,
        previous=state.summary,
        previous_tokens=previous,
        extends=extends,
        summary_tokens=max(cap, LEAST_SUMMARY_TOKENS),
    )


def plan_handover(view: View, budget: Budget) -> Plan | None:
    """Plan a cut to the pending exchange: all of the user's last turn if it is short enough, else its newest rounds."""
    sizes, messages = tail_sizes(view), view.branch.messages
    asked = max((cut for cut in sizes if cut < len(messages) and user_voice(messages[cut])), default=view.state.cut)
    pending = sizes[asked] if asked > view.state.cut else 0
    if (plan := plan_cut(view, budget, tail_tokens=min(pending, budget.tail_tokens), least_gain=1)) is None:
        return None
    return replace(plan, extends=False, summary_tokens=min(plan.summary_tokens, HANDOVER_TOKENS))


def plan_flush(branch: Branch, gleaner: Gleaner, floor: int, end: int, basis: int) -> Plan:
    """Plan a call that writes notes on the messages up to `end`, and no summary."""
    return Plan(
        branch=branch.snapshot(),
        gleaner=gleaner,
        floor=floor,
        start=floor,
        cut=end,
        basis=basis,
        previous=Summary(),
        previous_tokens=0,
        extends=False,
        summary_tokens=0,
    )
