"""How a window is shared out, and how estimates map to a model's own tokens."""

from math import ceil

from msgspec import Struct

DEFAULT_AIM_TOKENS = 200_000
DEFAULT_RESERVE_TOKENS = 20_000
DEFAULT_TAIL_TOKENS = 20_000
DEFAULT_LEAD_TOKENS = 4_000
MAX_SUMMARY_TOKENS = 8_000
SECTION_TOKENS = 2_500
MAX_LEDGER_TOKENS = 24_000
LEAST_NOTES_TOKENS, MAX_NOTES_TOKENS = 200, 1_000
SHORTEST_REPLY_TOKENS = 256
TASK_TOKENS = 350
_PRIOR_WEIGHT_TOKENS = 2_000
_MAX_TEMPLATE_TOKENS = 600
_LEAD_TURNS = 12
_TAIL_PERCENT, _CHOSEN_TAIL_PERCENT, _SUMMARY_PERCENT = 40, 60, 30
"""The most that each may take of a budget's `share_tokens`."""


class Scale(Struct, frozen=True):
    """A model's tokens as a linear function of the estimate, passing through the last reported usage."""

    slope: float = 1.0
    offset: float = 0.0
    known: int = 0
    caution: float = 1.0
    """What lies beyond the `known` estimate counts this many times."""

    def anchored(self, estimated: int, reported: int) -> "Scale":
        # In a short request the chat template's overhead would pass for a steep slope, so the prior weighs in.
        slope = (reported + self.slope * _PRIOR_WEIGHT_TOKENS) / (estimated + _PRIOR_WEIGHT_TOKENS)
        is_overhead = 2.5 * estimated < reported and estimated < _PRIOR_WEIGHT_TOKENS  # No tokenizer explains it.
        slope = self.slope if is_overhead else min(max(slope, 0.5), 2.5)
        return Scale(slope, reported - slope * estimated, estimated, self.caution)

    def unanchored(self) -> "Scale":
        """Keep what holds after a rewrite: the slope, and no more offset than a chat template explains."""
        return Scale(self.slope, min(max(self.offset, 0), _MAX_TEMPLATE_TOKENS), self.known, self.caution)

    def real(self, estimated: int) -> int:
        unproven = max(estimated - self.known, 0) * (self.caution - 1)
        return round(self.offset + self.slope * (estimated + unproven))

    def part(self, estimated: int) -> int:
        return ceil(self.slope * estimated)

    def estimated(self, real: int) -> int:
        plain = (real - self.offset) / self.slope
        return int(min(plain, self.known + (plain - self.known) / self.caution))


def is_credible(estimated: int, reported: int, *, has_media: bool) -> bool:
    """Far less than the estimate means truncation, and far more that a server tool's own reading is included."""
    return reported >= 0.4 * estimated and (has_media or reported <= 2.5 * estimated + _PRIOR_WEIGHT_TOKENS)


class Allowances(Struct, frozen=True, kw_only=True):
    """The user's settings, in a model's own tokens. None takes the default, which shrinks with the window."""

    context_tokens: int | None = None
    reserve_tokens: int | None = None
    keep_recent_tokens: int | None = None
    soft_threshold_tokens: int | None = None
    recall_tokens: int = 0
    flushes: bool = False


class Budget(Struct, frozen=True, kw_only=True):
    """Sizes for the history alone, in estimated tokens.

    Above `trigger_tokens` a finished summary is committed. Above `wait_above_tokens` the request waits for one, and
    above `refuse_above_tokens` it cannot be sent. `room_tokens` is what the history may fill between cuts, and
    `share_tokens` what a checkpoint and its tail may take of that.
    """

    trigger_tokens: int
    wait_above_tokens: int
    refuse_above_tokens: int | None
    room_tokens: int
    share_tokens: int
    tail_tokens: int
    summary_tokens: int
    least_lead_tokens: int
    recall_tokens: int = 0
    notes_tokens: int = 0
    section_tokens: int = SECTION_TOKENS
    """The most that one cycle adds to the summary."""
    least_gain_tokens: int = 0
    is_exact: bool = False
    is_early: bool = False
    """Whether the trigger is so far below the window that a summary need not start ahead of it."""

    def lead(self, growth_per_turn: int, *, one_slot: bool) -> int:
        """Return how far ahead of the trigger to start a summary, so that a slow one is done in time."""
        if self.is_early:
            return 0
        longest = 0 if one_slot else self.room_tokens // 4
        lead = max(self.least_lead_tokens, min(max(_LEAD_TURNS * growth_per_turn, self.room_tokens // 10), longest))
        # Either a recall fits under the trigger, or a summary is on its way to make room for it.
        lead = max(lead, self.recall_tokens)
        if self.refuse_above_tokens is None:
            return lead
        # A warm call needs the last request, the task and the answer to fit in the window together.
        last_chance = self.refuse_above_tokens - self.summary_tokens - self.notes_tokens - TASK_TOKENS - growth_per_turn
        return max(lead, min(self.trigger_tokens - last_chance, self.room_tokens * 4 // 10))


def reserve_tokens(window: int, requested_output: int | None, allowances: Allowances) -> int:
    configured = DEFAULT_RESERVE_TOKENS if allowances.reserve_tokens is None else allowances.reserve_tokens
    return min(requested_output or configured, configured, window // 4)


def make_budget(
    *, window: int | None, ceiling: int | None, fixed: int, output: int | None, allowances: Allowances, scale: Scale
) -> Budget:
    """Share out a window. `ceiling` is a size to stay under that, unlike the window, never refuses a request."""
    limit = min(filter(None, (window, ceiling, allowances.context_tokens)), default=None)
    aim = limit if limit and allowances.context_tokens else min(limit or DEFAULT_AIM_TOKENS, DEFAULT_AIM_TOKENS)

    def history(size: int, at: Scale) -> int:
        return at.estimated(size - reserve_tokens(size, output, allowances)) - fixed

    most = None
    if window:
        # No call goes out to correct a refusal, so one odd usage report must not cause it.
        size = window - min(reserve_tokens(window, output, allowances), SHORTEST_REPLY_TOKENS)
        most = (
            max(scale.estimated(size), scale.unanchored().estimated(size) if scale.offset > window // 4 else 0) - fixed
        )
    # Instructions that fill a lowered window must not squeeze the history to nothing.
    least = max(min(aim // 8, aim if most is None else most), 0)
    room = max(history(aim, scale.unanchored()), least)
    trigger = max(history(aim, scale), least)
    share = room // 2
    tail = allowances.keep_recent_tokens
    longest_tail = share * (_CHOSEN_TAIL_PERCENT if tail else _TAIL_PERCENT) // 100
    lead = allowances.soft_threshold_tokens
    return Budget(
        trigger_tokens=trigger,
        wait_above_tokens=max(history(limit, scale), least) if limit else 1 << 40,
        refuse_above_tokens=most,
        room_tokens=room,
        share_tokens=share,
        tail_tokens=min(int((DEFAULT_TAIL_TOKENS if tail is None else tail) / scale.slope), longest_tail),
        summary_tokens=min(MAX_SUMMARY_TOKENS, share * _SUMMARY_PERCENT // 100),
        least_lead_tokens=min(DEFAULT_LEAD_TOKENS, room // 6) if lead is None else min(int(lead / scale.slope), share),
        least_gain_tokens=room // 5,
        recall_tokens=min(int(allowances.recall_tokens / scale.slope), room // 4),
        notes_tokens=max(min(MAX_NOTES_TOKENS, room // 10), LEAST_NOTES_TOKENS) if allowances.flushes else 0,
    )


def exact_budget(history_tokens: int, tail_tokens: int | None, *, summarised: bool) -> Budget:
    """Fill a size that the user named, keeping no room for later turns."""
    share = max(history_tokens, 0)
    if tail_tokens is None:
        tail = max(share * _TAIL_PERCENT // 100, share - MAX_LEDGER_TOKENS * 3 // 2)
    else:
        tail = min(tail_tokens, share * _CHOSEN_TAIL_PERCENT // 100)
    return Budget(
        trigger_tokens=history_tokens,
        wait_above_tokens=history_tokens,
        refuse_above_tokens=history_tokens,
        room_tokens=2 * share,
        share_tokens=share,
        tail_tokens=tail,
        summary_tokens=min(MAX_SUMMARY_TOKENS, share * (25 if summarised else 12) // 100),
        least_lead_tokens=0,
        is_exact=True,
    )
