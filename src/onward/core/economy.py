"""Cutting where the bill is lowest.

Every call pays to read the whole context, and every cut pays for a summary and for writing what it keeps to the cache.
Between cuts the context grows by some span. The mean cost of a call, `read * span / 2 + cut * growth / span`, is least
at `span = sqrt(2 * cut * growth / read)`.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import sqrt

from msgspec import Struct
from msgspec.structs import replace

from onward.core.budget import Budget
from onward.core.entries import Call
from onward.core.usage import SMALLEST_CACHED_TOKENS, Rates

SHORT_SESSION_CALLS = 50
"""An early cut pays only if the session goes on, and one that has come this far is likely to."""
OBSERVED_CALLS = 100

_LEAST_SPAN_TOKENS = 8_000
_LEAST_TAIL_TOKENS = 4_000
_TAIL_CALLS = 6
_SECTION_TOKENS = 1_000
_FIRST_CHECKPOINT_TOKENS = 5_000


class Habits(Struct, frozen=True):
    """How much a call adds to the context, and the share of calls that must pay for all of it again."""

    growth_tokens: int
    miss_share: float

    @classmethod
    def of(cls, calls: Sequence[Call]) -> "Habits":
        steps = [(before, after) for before, after in pairwise(calls) if before.revision == after.revision]
        growth = [max(after.estimated_tokens - before.estimated_tokens, 0) for before, after in steps]
        missed = sum(
            after.at - before.at > before.cache_seconds or _is_uncached(before, after) for before, after in steps
        )
        return cls(sum(growth) // max(len(steps), 1), missed / max(len(steps), 1))


def _is_uncached(before: Call, after: Call) -> bool:
    could_hit = before.usage is not None and before.usage.input_tokens >= SMALLEST_CACHED_TOKENS
    return could_hit and after.usage is not None and not after.usage.cache_read_tokens


def economise(
    budget: Budget,
    rates: Rates,
    habits: Habits,
    *,
    fixed: int,
    fixed_stays_cached: bool,
    checkpoint: int,
    keeps_tail: bool,
) -> Budget:
    """Bring the trigger forward and the tail down. `fixed` is the envelope, and `checkpoint` the present one's size."""
    rewrite = max(rates.cache_write, rates.input)
    read = rates.cache_read + habits.miss_share * (rewrite - rates.cache_read)
    tail = budget.tail_tokens
    if not keeps_tail:
        tail = min(max(_TAIL_CALLS * habits.growth_tokens, _LEAST_TAIL_TOKENS), tail)
    kept = (checkpoint or _FIRST_CHECKPOINT_TOKENS) + tail
    cut = (
        (rewrite - read) * (kept + (0 if fixed_stays_cached else fixed))
        + read * (fixed + kept)
        + rates.output * (_SECTION_TOKENS + budget.notes_tokens) * 0.6
    )
    span = max(int(sqrt(2 * cut * habits.growth_tokens / read)), _LEAST_SPAN_TOKENS)
    if kept + span >= budget.trigger_tokens - budget.lead(habits.growth_tokens, one_slot=False):
        return budget
    section = min(max(span // 20, _SECTION_TOKENS), budget.section_tokens)
    return replace(
        budget,
        trigger_tokens=kept + span,
        tail_tokens=tail,
        section_tokens=section,
        least_gain_tokens=span // 2,
        is_early=True,
    )
