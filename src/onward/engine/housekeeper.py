"""Summary jobs: which models to try, in the background, and when to try again."""

import asyncio
import inspect
import logging
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from onward.config import AgentSettings
from onward.core.answer import Answer, read_answer
from onward.core.entries import Draft, Failure, Housekeeping, Route, Summary
from onward.core.errors import ConfigError, OnwardError, SummaryError
from onward.core.frames import handle
from onward.core.ledger.rules import carry_rules
from onward.core.plan import Plan
from onward.core.script import chunks, script
from onward.core.view import View
from onward.engine.bridge import in_thread
from onward.engine.conversation import Conversation
from onward.engine.prompting import Guidance
from onward.engine.routes import Progress, Writer
from onward.engine.summariser import Summariser, SummaryRequest
from onward.engine.turn import Cached
from onward.models.calls import CallError
from onward.models.catalog import Model
from onward.models.http import Endpoint
from onward.models.resolver import Resolver, Target
from onward.models.server import Servers
from onward.wire.base import Wire

logger = logging.getLogger("onward")

FIRST_BACK_OFF_SECONDS = 15
LONGEST_BACK_OFF_SECONDS = 3_600
_LASTING_FAULT_SECONDS = 300


class Order(Struct, frozen=True, kw_only=True):
    """A plan, with the conversation's own model and client as they were when it was made."""

    plan: Plan
    model: Model
    client: Endpoint | None
    cached: Cached | None
    focus: str = ""


class Housekeeper:
    def __init__(
        self,
        conversation: Conversation,
        settings: AgentSettings,
        resolver: Resolver,
        servers: Servers,
        summariser: Summariser | None,
    ) -> None:
        self.warnings: list[str] = []
        self.progress: Progress = logger.info
        self.uses_own_model = True
        self._conversation = conversation
        self._settings = settings
        self._resolver = resolver
        self._servers = servers
        self._summariser = summariser
        self._jobs: dict[asyncio.Task[None], Plan] = {}

    @property
    def is_backing_off(self) -> bool:
        failures = self._conversation.log.failures
        return bool(failures) and self._conversation.clock() < failures[-1].retry_at

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings = [*self.warnings[-19:], message]
            logger.warning("Onward, session %s: %s", self._conversation.key, message)

    def job(self, view: View) -> asyncio.Task[None] | None:
        """Return the running job whose summary this view could use."""
        for task, plan in self._jobs.items():
            if plan.basis == view.state.basis and view.branch.holds(plan.branch.ids[plan.cut - 1]) and not task.done():
                return task
        return None

    def start(self, order: Order) -> asyncio.Task[None]:
        task = asyncio.create_task(self._run(order))
        self._jobs[task] = order.plan
        task.add_done_callback(self._jobs.pop)
        return task

    async def wait(self) -> None:
        while running := [task for task in self._jobs if not task.done()]:
            await asyncio.wait(running)

    def cancel(self) -> None:
        for task in self._jobs:
            task.cancel()

    def fail(self, cause: str, at_least_seconds: float = 0) -> None:
        """Record that there is no summary, and back off."""
        doubled = FIRST_BACK_OFF_SECONDS * 2 ** min(len(self._conversation.log.failures), 10)
        seconds = min(max(doubled, at_least_seconds), LONGEST_BACK_OFF_SECONDS)
        self._conversation.append(Failure(cause=cause, retry_at=self._conversation.clock() + seconds))

    async def meet(self, model: Model, client: Endpoint | None, wire: Wire) -> None:
        """Ask a new model's server for its limits, and warn now of an unusable `compaction.model`."""
        endpoint = client
        with suppress(ConfigError):
            endpoint = client or self._resolver.reach(model, wire=wire).endpoint
        await self._servers.discover(model, endpoint)
        if not self._summariser:
            next(self._targets(model, client, []), None)

    def preview(self, order: Order) -> tuple[Route, str, float | None]:
        """Return the route, the model and the expected cost, without a call."""
        if self._summariser:
            return "custom", type(self._summariser).__name__, None
        causes: list[str] = []
        for target in self._targets(order.model, order.client, causes):
            writer = self._writer(order, target)
            cached, cost = writer.choose(self._warmth(order, target))
            return "warm" if cached else writer.route, target.model.ref, cost
        raise SummaryError(_no_summary(causes))

    async def summarise(self, order: Order) -> Draft:
        """Try each model in turn and log the first good summary as a draft. Raise SummaryError if there is none."""
        causes: list[str] = []
        spent: list[Housekeeping] = []
        waits: list[float] = []
        if self._summariser:
            name = type(self._summariser).__name__
            try:
                return self._draft(order, await self._ask_custom(self._summariser, order), "custom", name, spent)
            except Exception as error:  # Whatever the user's code raises is a failed summary.
                causes.append(f"{name}: {error or type(error).__name__}")
        for target in () if self._summariser else self._targets(order.model, order.client, causes):
            await self._servers.discover(target.model, target.endpoint)
            writer = self._writer(order, target)
            self.progress(f"Summarising {order.plan.cut - order.plan.start:,} messages with {target.model.ref}")
            try:
                answer = await self._write(writer, self._warmth(order, target))
            except SummaryError as error:
                causes.append(f"{target.model.ref}: {error}")
                waits.append(_least_wait(error))
                continue
            finally:
                spent += writer.spent
            if waits:
                self.warn(
                    f"{target.model.ref} wrote the summary, after this failure: {' '.join(map(_sentence, causes))}"
                )
            return self._draft(order, answer, writer.route, target.model.ref, spent)
        self.fail(" ".join(map(_sentence, causes)), min(waits, default=0))
        raise SummaryError(_no_summary(causes))

    async def _run(self, order: Order) -> None:
        try:
            await self.summarise(order)
        except OnwardError as error:
            self.warn(str(error))
        except Exception as error:
            logger.exception("A summary job failed unexpectedly")
            self.fail(f"Onward failed: {error!r}.")

    @staticmethod
    async def _write(writer: Writer, cached: Cached | None) -> Answer:
        if cached and writer.choose(cached)[0]:
            try:
                return await writer.warm(cached)
            except SummaryError as error:
                if isinstance(error, CallError) and error.fault.kind in (
                    "billing",
                    "authentication",
                    "throttling",
                    "outage",
                ):
                    raise
                logger.info("The warm summary failed, so the next call is cold: %s", error)
        return await writer.cold()

    def _targets(self, model: Model, client: Endpoint | None, causes: list[str]) -> Iterator[Target]:
        """Yield `compaction.model`, then the conversation's own model, then the agent's, each if it is usable."""
        own = Target(model=model, endpoint=client) if client else None
        overrides = self._settings.compaction.model
        seen: set[str] = set()
        for ref in (*overrides, *([None] if model.id and self.uses_own_model else []), *self._settings.model):
            try:
                if ref is None:
                    target = own or self._resolver.reach(model, wire=self._conversation.envelope.wire)
                else:
                    target = self._resolver.reach(self._resolver.find(ref), own)
            except ConfigError as error:
                causes.append(str(error))
                if ref in overrides:
                    self.warn(f'compaction.model "{ref}" is unusable, so the next model in line is used. {error}')
                continue
            if target.model.ref not in seen:
                seen.add(target.model.ref)
                yield target

    def _warmth(self, order: Order, target: Target) -> Cached | None:
        compaction, cached = self._settings.compaction, order.cached
        if not cached or compaction.thinking_level or compaction.mode == "safeguard":
            return None
        turn = cached.turn
        same = target.model == turn.model and target.endpoint.wire is turn.request.wire
        return cached if same and turn.envelope.is_whole else None

    def _writer(self, order: Order, target: Target) -> Writer:
        compaction, limits = self._settings.compaction, self._servers.limits(target.model)
        guidance = Guidance(
            instructions=(compaction.custom_instructions or "").strip(),
            focus=order.focus,
            has_rules=bool(order.plan.previous.rules),
        )
        return Writer(self._conversation, compaction, target, limits, order.plan, guidance, self.progress)

    async def _ask_custom(self, summariser: Summariser, order: Order) -> Answer:
        plan, compaction = order.plan, self._settings.compaction
        request = SummaryRequest(
            messages=tuple(message.payload for message in plan.branch.messages[plan.start : plan.cut]),
            transcript="".join(
                chunks(script(plan.branch, plan.start, plan.cut, whole=compaction.mode == "safeguard"), 1 << 40)
            ),
            previous_summary=plan.previous.text,
            instructions=compaction.custom_instructions or "",
            focus=order.focus,
            max_tokens=plan.summary_tokens,
        )
        try:
            async with asyncio.timeout(compaction.timeout_seconds):
                text = await in_thread(summariser.summarise, request)
                return read_answer(await text if inspect.isawaitable(text) else text, plan.summary_tokens)
        except TimeoutError:
            raise SummaryError(
                f"no answer within {compaction.timeout_seconds:g} s (compaction.timeoutSeconds)"
            ) from None

    def _draft(self, order: Order, answer: Answer, route: Route, model: str, spent: list[Housekeeping]) -> Draft:
        plan, text = order.plan, answer.summary
        if plan.extends and route != "custom":
            text = f"{plan.previous.text}\n\n[From {handle(plan.start)} on]\n{text}"
        costs = [entry.cost_usd for entry in spent]
        summary = Summary(
            text=text,
            through=plan.branch.ids[plan.cut - 1],
            rules=carry_rules(plan.previous.rules, answer.rules, answer.withdrawn, plan.branch, plan.floor, plan.cut),
            route=route,
            model=model,
            calls=len(spent),
            cost_usd=None if None in costs or route == "custom" else sum(filter(None, costs)),
        )
        seen = order.cached.turn.head if order.cached and route == "warm" else summary.through
        return self._conversation.append(Draft(anchor=max(seen, summary.through), basis=plan.basis, summary=summary))


def _least_wait(error: SummaryError) -> float:
    if not isinstance(error, CallError):
        return 0
    lasting = error.fault.kind in ("billing", "authentication")
    return _LASTING_FAULT_SECONDS if lasting else error.fault.retry_after_seconds or 0


def _sentence(cause: str) -> str:
    return cause.rstrip(". ") + "."


def _no_summary(causes: list[str]) -> str:
    reasons = " ".join(map(_sentence, causes)) or "No model is configured. Set compaction.model."
    return f"No summary was written, and the conversation is unchanged. {reasons}"
