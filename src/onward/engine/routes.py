"""Getting one model to write a summary: on the conversation's warm cache, or from a fresh prompt."""

import asyncio
import re
from collections.abc import Callable
from hashlib import blake2b

from onward.config.schema import CompactionSettings
from onward.core.answer import Answer, TooLongError, read_answer
from onward.core.entries import Chunk, Housekeeping, Route
from onward.core.errors import SummaryError
from onward.core.frames import frame
from onward.core.jsontext import Json, to_bytes, to_text
from onward.core.message import text_part
from onward.core.plan import Plan
from onward.core.script import Line, chunks, script
from onward.core.tokens import estimate_tokens
from onward.core.usage import Usage
from onward.engine.conversation import Conversation
from onward.engine.prompting import Guidance, prompt
from onward.engine.turn import Cached
from onward.models.calls import CallError, call_model
from onward.models.catalog import priced
from onward.models.requests import cold_request, reasoning
from onward.models.resolver import Target
from onward.models.server import Limits
from onward.wire.base import Reply

PARALLEL_CALLS = 4
ASSUMED_WINDOW_TOKENS = 128_000
ON_HOLD = "(My reply is on hold.)"
_RULE_TOKENS = 150
_WARM_THINKING_TOKENS = 8_000
_SPLIT_ATTEMPTS = 4
_TYPICAL_RATES = (1.0, 0.1, 1.25, 5.0)

Progress = Callable[[str], None]


class Writer:
    """One model's attempt at one plan."""

    def __init__(
        self,
        conversation: Conversation,
        settings: CompactionSettings,
        target: Target,
        limits: Limits,
        plan: Plan,
        guidance: Guidance,
        progress: Progress,
    ) -> None:
        self.route: Route = "safeguard" if settings.mode == "safeguard" else "cold"
        self.spent: list[Housekeeping] = []
        self._conversation = conversation
        self._settings = settings
        self._target = target
        self._limits = limits
        self._plan = plan
        self._guidance = guidance
        self._progress = progress
        self._slope = target.model.traits.tokens_per_estimate
        self._options, self._thinking = reasoning(target, limits.kind, settings.thinking_level)
        self._largest_cap = (target.model.settings and target.model.settings.max_tokens) or 1 << 30
        self._lines = script(plan.branch, plan.start, plan.cut, whole=self.route == "safeguard")

    def choose(self, cached: Cached | None) -> tuple[Cached | None, float | None]:
        """Return the turn to build a warm call on, if that is the cheaper route, and the expected cost."""
        output = int(self._plan.summary_tokens * self._slope * 0.6)
        read = sum(estimate_tokens(text) + 12 for _, text in self._earlier() + self._lines) + 300
        cold = Usage(input_tokens=int(read * self._slope) * (1 + (self.route == "safeguard")), output_tokens=output)
        model = self._target.model
        if cached and self._warm_body(cached, self._plan.summary_tokens):
            seen = cached.usage
            writes_are_reported = cached.turn.request.wire.api == "anthropic-messages"
            warm = Usage(
                input_tokens=seen.input_tokens + 300,
                cache_read_tokens=seen.cache_read_tokens + seen.cache_write_tokens
                if writes_are_reported
                else seen.input_tokens,
                output_tokens=output + self._warm_thinking(),
            )
            costs = [model.cost_usd(usage) for usage in (warm, cold)]
            compared = [
                priced(usage, *_TYPICAL_RATES) if cost is None else cost
                for usage, cost in zip((warm, cold), costs, strict=True)
            ]
            if compared[0] <= compared[1]:
                return cached, costs[0]
        return None, model.cost_usd(cold)

    async def warm(self, cached: Cached) -> Answer:
        cap = self._plan.summary_tokens
        try:
            answer = await self._warm(cached, cap, [])
        except TooLongError:
            answer = await self._warm(cached, cap // 2, ["shorter"])
        self.route = "warm"
        return answer

    async def cold(self) -> Answer:
        for _ in range(_SPLIT_ATTEMPTS):
            window = self._window()
            try:
                return await self._reduce(window)
            except CallError as error:
                fault = error.fault
                if fault.kind not in ("overflow", "rate_ceiling", "body_size"):
                    raise
                if fault.kind != "body_size":
                    self._limits.learn(fault, 0, 0)
                if self._window() >= window:
                    self._slope *= 2
                last = error
        raise last

    def _window(self) -> int:
        known = (self._limits.largest_request(self._target.model), self._limits.ceiling)
        return min(filter(None, known), default=ASSUMED_WINDOW_TOKENS)

    def _earlier(self) -> list[Line]:
        previous = self._plan.previous
        rules = "\n".join(rule.text for rule in previous.rules if not rule.withdrawn)
        return [(name, text) for name, text in (("earlier-summary", previous.text), ("earlier-rules", rules)) if text]

    def _continuity(self) -> list[str]:
        return [("extend" if self._plan.extends else "carry")] if self._plan.previous.text else []

    def _warm_thinking(self) -> int:
        ref = self._target.model.ref
        seen = [e.thinking_tokens for e in self._conversation.log.housekeeping if e.route == "warm" and e.model == ref][
            -3:
        ]
        return sum(seen) // max(len(seen), 1)

    def _warm_body(self, cached: Cached, words_cap: int, extra: list[str] | None = None) -> Json | None:
        turn, wire = cached.turn, cached.turn.request.wire
        task = self._guidance.task(["warm", *self._continuity(), *(extra or [])], words_cap)
        needed = self._answer_tokens(self._plan.summary_tokens)
        left = self._window() - cached.usage.input_tokens - int(estimate_tokens(task) * self._slope * 1.2) - 30
        thinks = self._thinking or any(
            key in turn.envelope.body for key in ("thinking", "reasoning", "reasoning_effort")
        )
        envelope = wire.warm_envelope(
            turn.envelope.body, min(needed + _WARM_THINKING_TOKENS * bool(thinks), left, self._largest_cap)
        )
        if envelope is None or left < self._plan.summary_tokens * self._slope:
            return None
        # A turn of its own keeps the task apart from the user's last message.
        asked = wire.write("assistant", [text_part(ON_HOLD)]) + wire.write("user", [text_part(task)])
        return wire.join(envelope, turn.payloads + asked)

    async def _warm(self, cached: Cached, words_cap: int, extra: list[str]) -> Answer:
        body = self._warm_body(cached, words_cap, extra)
        if body is None:
            raise SummaryError("a warm call does not fit")
        return read_answer(await self._ask(body, "warm"), self._plan.summary_tokens)

    async def _reduce(self, window: int) -> Answer:
        """Summarise in one call if the material fits, or else in parts that are merged until one is left."""
        size = int(window / self._slope)
        cap = min(self._plan.summary_tokens, size // 7)
        room = size * 65 // 100 - estimate_tokens(self._guidance.text) - 350
        if room < 2 * cap + 100:
            raise SummaryError(f"its {window:,}-token window leaves no room for the conversation")
        self._thinking = min(self._thinking, window // 10) if self._settings.thinking_level is None else self._thinking
        texts = chunks(self._earlier() + self._lines, room) or [""]
        if len(texts) == 1:
            return await self._write(texts[0], ["cold", *self._continuity()], cap)
        if self._plan.extends:
            texts = chunks(self._lines, room)
        answers: list[Answer] = []
        name = "chunk"
        while True:
            parts = await self._write_all(texts, name, cap)
            answers += parts
            if len(parts) == 1:
                return Answer(
                    summary=parts[0].summary,
                    rules=tuple(rule for answer in answers for rule in answer.rules),
                    withdrawn=tuple(rule for answer in answers for rule in answer.withdrawn),
                )
            texts, name = chunks([("part-summary", part.summary) for part in parts], room), "merge"

    async def _write_all(self, texts: list[str], name: str, cap: int) -> list[Answer]:
        slots = asyncio.Semaphore(1 if self._limits.one_slot else PARALLEL_CALLS)
        errors: list[SummaryError] = []
        done: dict[int, Answer] = {}

        async def write(index: int) -> None:
            digest = blake2b(
                to_bytes([self._target.model.ref, self.route, self._guidance.text, name, texts[index]])
            ).hexdigest()[:32]
            saved = self._conversation.log.chunks.get(digest)
            async with slots:
                try:
                    if saved and estimate_tokens(saved.summary) <= cap:
                        done[index] = saved
                    elif not errors:
                        done[index] = await self._write(texts[index], [name], cap)
                        self._conversation.append(Chunk(digest=digest, answer=done[index]))
                except SummaryError as error:
                    errors.append(error)  # Calls under way still finish and are saved.
                if not errors:
                    self._progress(f"{'Merged' if name == 'merge' else 'Summarised'} {len(done)} of {len(texts)} parts")

        await asyncio.gather(*map(write, range(len(texts))))
        if errors:
            raise errors[0]
        return [done[index] for index in range(len(texts))]

    async def _write(self, material: str, task: list[str], cap: int) -> Answer:
        answer = await self._draft(material, task, cap)
        if self.route != "safeguard":
            return answer
        verdict, faults = await self._audit(material, answer, cap)
        if verdict == "PASS":
            return answer
        answer = await self._draft(f"{material}\n{frame('faults', faults[: 3 * cap])}", [*task, "correct"], cap)
        if verdict == "UNUSABLE" and (await self._audit(material, answer, cap))[0] == "UNUSABLE":
            raise SummaryError(f"the audit rejected the summary twice: {faults[:200]}")
        return answer

    async def _draft(self, material: str, task: list[str], cap: int) -> Answer:
        try:
            return read_answer(await self._fresh(f"{material}\n\n{self._guidance.task(task, cap)}", cap), cap)
        except TooLongError:
            if self._thinking:
                self._thinking = min(3 * self._thinking, max(self._window() // 10, self._thinking))
            shorter = self._guidance.task([*task, "shorter"], cap // 2)
            return read_answer(await self._fresh(f"{material}\n\n{shorter}", cap), cap)

    async def _audit(self, material: str, answer: Answer, cap: int) -> tuple[str, str]:
        question = prompt("audit", guidance=frame("writer-instructions", self._guidance.text))
        try:
            text = await self._fresh(f"{material}\n{frame('draft', answer.summary)}\n\n{question}", cap // 2)
        except TooLongError as error:
            text = error.text  # The verdict comes first, so a list that was cut off still serves.
        verdict = re.search(r"\b(PASS|REVISE|UNUSABLE)\b", text.rpartition("</think>")[2][:200].upper())
        return verdict[1] if verdict else "REVISE", text

    def _answer_tokens(self, cap: int) -> int:
        return int(cap * self._target.model.traits.tokens_per_estimate * 1.1) + min(cap, max(_RULE_TOKENS, cap // 4))

    async def _fresh(self, text: str, cap: int) -> str:
        while True:
            tokens = min(self._answer_tokens(cap) + self._thinking, self._largest_cap)
            try:
                return await self._ask(
                    cold_request(self._target, prompt("system"), text, tokens, self._options), self.route
                )
            except CallError as error:
                fault = error.fault
                if fault.kind == "output_cap" and fault.limit and fault.limit < tokens:
                    self._largest_cap = fault.limit
                elif (
                    fault.kind == "other"
                    and fault.status == 400
                    and self._options
                    and not self._settings.thinking_level
                ):
                    self._options = {}  # Our own guess at how to turn reasoning down was wrong for this server.
                else:
                    raise

    async def _ask(self, body: Json, route: Route) -> str:
        reply = await call_model(self._target.endpoint, body, self._settings.timeout_seconds)
        self._account(body, reply, route)
        if reply.stop == "cut_short":
            raise TooLongError(f"the answer was cut off ({reply.stop_reason})", reply.text)
        if reply.stop != "complete":
            raise SummaryError(f"the model stopped with {reply.stop_reason or 'no reason'} instead of a summary")
        return reply.text

    def _account(self, body: Json, reply: Reply, route: Route) -> None:
        model = self._target.model
        visible = int(estimate_tokens(reply.text) * model.traits.tokens_per_estimate)
        usage = reply.usage or Usage(input_tokens=estimate_tokens(to_text(body)), output_tokens=visible)
        thinking = max(usage.output_tokens - visible * 5 // 4, 0)
        entry = Housekeeping(
            model=model.ref, route=route, usage=usage, thinking_tokens=thinking, cost_usd=model.cost_usd(usage)
        )
        self.spent.append(self._conversation.append(entry))
