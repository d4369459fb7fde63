"""The warm route: a recent request of the conversation with the task appended, billed as a cache read."""

from onward.core.answer import TooLongError
from onward.core.budget import TASK_TOKENS
from onward.core.entries import Answer, Route
from onward.core.jsontext import Json
from onward.core.message import text_part
from onward.core.tokens import estimate_tokens
from onward.core.usage import Usage
from onward.core.view import ACKNOWLEDGEMENT
from onward.engine.turn import Cached
from onward.models.requests import reasoning
from onward.summary.attempt import Attempt

_THINKING_TOKENS = 8_000
_REMEMBERED_CALLS = 3


class Warm:
    name: Route = "warm"

    def __init__(self, attempt: Attempt, cached: Cached, envelope: Json, cap: int) -> None:
        self._attempt = attempt
        self._cached = cached
        self._envelope = envelope
        self._cap = cap

    @classmethod
    def offer(cls, attempt: Attempt, cached: Cached | None) -> "Warm | None":
        """Return the route if the settings, the request and the window all allow it."""
        settings, target, cap = attempt.settings, attempt.target, attempt.plan.summary_tokens
        if cached is None or settings.thinking_level or settings.mode == "safeguard":
            return None
        turn, wire = cached.turn, cached.turn.request.wire
        if target.model != turn.model or target.endpoint.wire is not wire or not turn.envelope.is_whole:
            return None
        task = attempt.guidance.task(["pause", "removed", "shorter", *attempt.continuity], 2 * cap)
        left = (
            attempt.window
            - cached.usage.input_tokens
            - attempt.real(estimate_tokens(task + _reply(attempt, cached)) * 1.1)
            - 30
        )
        thinks = cached.thought or reasoning(target, attempt.limits.kind, None)[1] or _asks_to_think(turn.envelope.body)
        thinking = _THINKING_TOKENS * bool(thinks)
        cap = attempt.fit_output(cap, thinking)
        envelope = wire.warm_envelope(turn.envelope.body, min(attempt.output_cap(cap, thinking), left), turn.payloads)
        return (
            cls(attempt, cached, envelope, cap)
            if envelope and left >= attempt.real((cap + attempt.guidance.notes_tokens) * 0.8)
            else None
        )

    def expected_usage(self) -> Usage:
        seen, ref = self._cached.usage, self._attempt.target.model.ref
        spent = self._attempt.conversation.log.housekeeping
        thinking = [each.thinking_tokens for each in spent if each.route == "warm" and each.model == ref]
        thinking = thinking[-_REMEMBERED_CALLS:]
        is_marked = self._cached.turn.request.wire.caches_only_at_marks
        return Usage(
            input_tokens=seen.input_tokens + TASK_TOKENS,
            cache_read_tokens=seen.cache_read_tokens + seen.cache_write_tokens if is_marked else seen.input_tokens,
            output_tokens=self._attempt.expected_output() + sum(thinking) // max(len(thinking), 1),
        )

    async def write(self) -> Answer:
        try:
            return await self._ask([])
        except TooLongError:
            return await self._ask(["shorter"])

    async def _ask(self, extra: list[str]) -> Answer:
        attempt, turn = self._attempt, self._cached.turn
        wire = turn.request.wire
        task = attempt.guidance.task(["pause", "removed", *attempt.continuity, *extra], self._cap)
        # A turn of its own keeps the task apart from the user's last message.
        added = wire.write("assistant", [text_part(_reply(attempt, self._cached) or ACKNOWLEDGEMENT)])
        text = await attempt.ask(
            wire.join(self._envelope, turn.payloads + added + wire.write("user", [text_part(task)])), "warm"
        )
        return attempt.guidance.read(text, attempt.plan.summary_tokens)


def _reply(attempt: Attempt, cached: Cached) -> str:
    """Return the reply to the cached request, if the plan reaches that far, as a flush may."""
    branch = attempt.plan.branch
    return "\n".join(each.text for each in branch.messages[branch.end_of(cached.turn.head) : attempt.plan.cut]).strip()


def _asks_to_think(envelope: Json) -> bool:
    return any(envelope.get(key) for key in ("thinking", "reasoning", "reasoning_effort"))
