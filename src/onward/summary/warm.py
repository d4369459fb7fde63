"""The warm route: a recent request of the conversation with the task appended, billed as a cache read."""

from onward.core.answer import TooLongError
from onward.core.budget import TASK_TOKENS
from onward.core.entries import Answer, Route
from onward.core.jsontext import Json
from onward.core.message import text_part
from onward.core.tokens import estimate_tokens
from onward.core.usage import Usage
from onward.core.view import ACKNOWLEDGEMENT
from onward.history.request import Cached
from onward.models.requests import reasoning
from onward.summary.attempt import Attempt
from onward.summary.order import Order

_THINKING_TOKENS = 8_000
_FRAMING_TOKENS = 30


class Warm:
    name: Route = "warm"

    def __init__(self, attempt: Attempt, cached: Cached, envelope: Json, cap: int, thinking_tokens: int) -> None:
        self._attempt = attempt
        self._cached = cached
        self._envelope = envelope
        self._cap = cap
        self._thinking_tokens = thinking_tokens
        self._reply = _reply(attempt, cached)

    @classmethod
    def offer(cls, attempt: Attempt, order: Order) -> "Warm | None":
        """Return the route if the settings, the request and the window all allow it."""
        settings, target, cap = attempt.settings, attempt.target, attempt.plan.summary_tokens
        if (cached := order.cached) is None or settings.thinking_level or settings.mode == "safeguard":
            return None
        wire = cached.envelope.wire
        if target.model != cached.model or target.endpoint.wire is not wire or not cached.envelope.is_whole:
            return None
        task = attempt.guidance.task(["pause", "removed", "shorter", *attempt.continuity], 2 * cap)
        added = attempt.real(estimate_tokens(task + _reply(attempt, cached)) * 1.1) + _FRAMING_TOKENS
        left = attempt.window - cached.usage.input_tokens - added
        thinks = (
            cached.thought or reasoning(target, attempt.limits.kind, None)[1] or _asks_to_think(cached.envelope.body)
        )
        thinking = _THINKING_TOKENS if thinks else 0
        cap = attempt.fit_output(cap, thinking)
        envelope = wire.warm_envelope(
            cached.envelope.body, min(attempt.output_cap(cap, thinking), left), cached.payloads
        )
        if not envelope or left < attempt.real((cap + attempt.guidance.notes_tokens) * 0.8):
            return None
        return cls(attempt, cached, envelope, cap, order.warm_thinking_tokens)

    def expected_usage(self) -> Usage:
        seen, is_marked = self._cached.usage, self._cached.envelope.wire.caches_only_at_marks
        return Usage(
            input_tokens=seen.input_tokens + TASK_TOKENS,
            cache_read_tokens=seen.cache_read_tokens + seen.cache_write_tokens if is_marked else seen.input_tokens,
            output_tokens=self._attempt.expected_output() + self._thinking_tokens,
        )

    async def write(self) -> Answer:
        try:
            return await self._ask([])
        except TooLongError:
            return await self._ask(["shorter"])

    async def _ask(self, extra: list[str]) -> Answer:
        attempt, wire = self._attempt, self._cached.envelope.wire
        names = ["pause", "removed", *attempt.continuity, *extra]
        # A turn of its own keeps the task apart from the user's last message.
        added = wire.write("assistant", [text_part(self._reply or ACKNOWLEDGEMENT)])
        added += wire.write("user", [text_part(attempt.guidance.task(names, self._cap))])
        body = wire.join(self._envelope, self._cached.payloads + added)
        text = await attempt.ask(body, "warm", attempt.guidance.wanted(names, self._cap))
        return attempt.guidance.read(text, attempt.plan.summary_tokens)


def _reply(attempt: Attempt, cached: Cached) -> str:
    """Return the reply to the cached request, if the plan reaches that far, as a flush may."""
    branch = attempt.plan.branch
    return "\n".join(each.text for each in branch.messages[branch.end_of(cached.head) : attempt.plan.cut]).strip()


def _asks_to_think(envelope: Json) -> bool:
    return any(envelope.get(key) for key in ("thinking", "reasoning", "reasoning_effort"))
