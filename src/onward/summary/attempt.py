"""One model's attempt at one plan: what the warm and the cold route share."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from onward.config.schema import CompactionSettings
from onward.core.answer import TooLongError
from onward.core.entries import Housekeeping, Route
from onward.core.errors import SummaryError
from onward.core.jsontext import Json, to_text
from onward.core.plan import Plan
from onward.core.provenance import foreign_texts
from onward.core.tokens import estimate_tokens
from onward.core.usage import Usage
from onward.models.calls import call_model
from onward.models.http import Wanted
from onward.models.resolver import Target
from onward.models.server import Limits
from onward.summary.order import JobStore
from onward.summary.prompts import Guidance
from onward.wire.base import Reply

ASSUMED_WINDOW_TOKENS = 128_000
_RULE_TOKENS = 150
_RECENT_MESSAGES = 500


@dataclass(kw_only=True)
class Attempt:
    job_store: JobStore
    settings: CompactionSettings
    target: Target
    limits: Limits
    guessed_ceiling: int | None
    plan: Plan
    guidance: Guidance
    notes_from: int
    spent: list[Housekeeping] = field(default_factory=list)

    def __post_init__(self) -> None:
        # Sources lengthen the answer, and are of use only where someone other than the user has spoken.
        if self.guidance.notes_tokens and foreign_texts(self.plan.branch.messages[-_RECENT_MESSAGES:]):
            self.guidance = replace(self.guidance, wants_sources=True)

    @property
    def window(self) -> int:
        known = (self.limits.largest_request(self.target.model), self.guessed_ceiling or self.limits.ceiling)
        return min(filter(None, known), default=ASSUMED_WINDOW_TOKENS)

    @property
    def continuity(self) -> list[str]:
        """Name the prompt that says what becomes of the previous summary."""
        return ["extend" if self.plan.extends else "carry"] if self.plan.previous.text else []

    def real(self, estimated: float) -> int:
        return int(estimated * self.target.model.traits.tokens_per_estimate)

    def expected_output(self) -> int:
        return self.real((self.plan.summary_tokens + self.guidance.notes_tokens) * 0.6)

    def output_cap(self, summary_tokens: int, thinking_tokens: int) -> int:
        wanted = self._answer_tokens(summary_tokens) + thinking_tokens
        return min(wanted, self._most_output or wanted)

    def fit_output(self, summary_tokens: int, thinking_tokens: int) -> int:
        """Ask for no more notes, and return no longer a summary, than the model can write beside its thinking."""
        if not (most := self._most_output):
            return summary_tokens
        room, notes = most - min(thinking_tokens, most // 2), self.guidance.notes_tokens
        while self._answer_tokens(summary_tokens) > room and (summary_tokens > 1 or notes > 1):
            summary_tokens, notes = (min(size, max(size * 9 // 10, 1)) for size in (summary_tokens, notes))
            self.guidance = replace(self.guidance, notes_tokens=notes)
        return summary_tokens

    @property
    def _most_output(self) -> int | None:
        listed = self.target.model.settings
        return min(filter(None, (self.limits.output, listed.max_tokens if listed else None)), default=None)

    def _answer_tokens(self, summary_tokens: int) -> int:
        rules = min(summary_tokens, max(_RULE_TOKENS, summary_tokens // 4))
        return self.real(summary_tokens * 1.1) + rules + self.real(self.guidance.notes_tokens * 1.3)

    async def ask(self, body: Json, route: Route, wanted: Wanted) -> str:
        """Return the text of a normal stop. Every answer is logged as spent, good or not."""
        reply = await call_model(self.target.endpoint, body, self.settings.timeout_seconds, wanted)
        await self._account(body, reply, route)
        if reply.stop == "cut_short":
            raise TooLongError(f"the answer was cut off ({reply.stop_reason})", reply.text)
        if reply.stop != "complete":
            raise SummaryError(f"the model stopped with {reply.stop_reason or 'no reason'} instead of a summary")
        return reply.text

    async def _account(self, body: Json, reply: Reply, route: Route) -> None:
        model, visible = self.target.model, self.real(estimate_tokens(reply.text))
        usage = reply.usage or Usage(input_tokens=self.real(estimate_tokens(to_text(body))), output_tokens=visible)
        thinking = max(usage.output_tokens - visible * 5 // 4, 0)
        cost = model.cost_usd(usage)
        entry = Housekeeping(model=model.ref, route=route, usage=usage, thinking_tokens=thinking, cost_usd=cost)
        self.spent.append(await self.job_store.save(entry))
