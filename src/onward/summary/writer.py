"""Getting a summary written: which models to try, and by which route."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, cast

from msgspec import Struct

from onward.config import AgentSettings
from onward.core.answer import read_answer
from onward.core.budget import MAX_LEDGER_TOKENS, TASK_TOKENS
from onward.core.entries import Answer, Draft, Housekeeping, Route, Summary
from onward.core.errors import ConfigError, SummaryError
from onward.core.frames import frame, handle
from onward.core.ledger import glean_ahead
from onward.core.ledger.gleanings import Gleanings
from onward.core.ledger.rules import carry_rules
from onward.core.notes import landmark
from onward.core.plan import Plan
from onward.core.script import script
from onward.core.usage import TYPICAL_RATES, Usage
from onward.engine.measure import Meter
from onward.engine.turn import Cached
from onward.history.lines import Conversation
from onward.models.calls import CallError, timed_out
from onward.models.catalog import Model
from onward.models.http import Endpoint, origin
from onward.models.resolver import Resolver, Target
from onward.summary.attempt import Attempt, Progress
from onward.summary.cold import Cold
from onward.summary.custom import SummariserSource, SummaryRequest
from onward.summary.fallbacks import healthy_first, rest
from onward.summary.prompts import Form, Guidance
from onward.summary.warm import Warm
from onward.threads import in_thread, in_thread_if

logger = logging.getLogger("onward")

Chain = tuple[str | None, ...]

NO_MODEL = (
    "No model is named for summaries and notes, so none is called and automatic cuts have no summary. "
    "Pass your SDK client to Session as client=, or set compaction.model."
)

_LASTING_FAULT_SECONDS = 300


class Order(Struct, frozen=True, kw_only=True):
    """A plan, with the conversation's own model, client and cache as they were when it was made.

    The cached request shows the messages from `shown_from` on. A flush may spend `notes` tokens, and is part of the
    call if `notes_from` says where it starts. `handover` is a plan to try first, for a reset in place of a summary.
    """

    plan: Plan
    model: Model
    client: Endpoint | None
    cached: Cached | None = None
    shown_from: int = 0
    focus: str = ""
    only_model: str | None = None
    is_manual: bool = False
    notes_tokens: int = 0
    notes_from: int | None = None
    handover: Plan | None = None

    @property
    def form(self) -> Form:
        return "handover" if self.handover else "summary" if self.plan.summary_tokens else "notes"


class Written(Struct, frozen=True):
    """`notes` is None if none were asked for."""

    draft: Draft
    notes: tuple[str, ...] | None = None


class NoSummaryError(SummaryError):
    """Every model failed. None is worth asking again for `wait_seconds`."""

    def __init__(self, cause: str, wait_seconds: float) -> None:
        super().__init__(cause, wait_seconds)
        self.cause = cause
        self.wait_seconds = wait_seconds

    def __str__(self) -> str:
        return f"No summary was written, and the conversation is unchanged. {self.cause}"


class Author:
    def __init__(
        self,
        conversation: Conversation,
        settings: AgentSettings,
        resolver: Resolver,
        meter: Meter,
        summariser: SummariserSource | None,
        warn: Callable[[str], None],
    ) -> None:
        self.progress: Progress = logger.info
        self.models: Chain = (*settings.compaction.model, None, *settings.model)
        """The models to try, in order. None is the conversation's own."""
        self.permit: Callable[[Target | None], Awaitable[None]] | None = None
        """Given the conversation's own client or None, raises SummaryError if no other credential may be spent."""
        self._conversation = conversation
        self._settings = settings.compaction
        self._resolver = resolver
        self._meter = meter
        self._summariser = summariser
        self._warn = warn

    def check(self, model: Model, client: Endpoint | None) -> None:
        """Warn now, rather than at the first cut, if a configured model is unusable."""
        if not self._summariser:
            next(self._targets(model, client, self.models, []), None)
        if self._settings.memory_flush.model:
            next(self._targets(model, client, self._settings.memory_flush.model, []), None)

    def flushes_with_summary(self, order: Order) -> bool:
        """Whether the same model is first in line for both, so that one call can write them."""
        if self._summariser:
            return False
        own = self._settings.memory_flush.model
        chains = (self._chain(order), (*own, *self._chain(order)))
        first = [next(self._targets(order.model, order.client, chain, []), None) for chain in chains]
        return len({target and target.model.key for target in first}) == 1

    def preview(self, order: Order) -> tuple[Route, str, float | None]:
        """Return the route, the model and the expected cost, without a call."""
        if self._summariser:
            return "custom", _name(self._summariser), None
        causes: list[str] = []
        for target in self._targets(order.model, order.client, self._chain(order), causes):
            route = _routes(self._attempt(order, target), order)[0]
            return route.name, target.model.ref, target.model.cost_usd(route.expected_usage())
        raise NoSummaryError(_sentences(causes), 0)

    async def write(self, order: Order) -> Written:
        """Return the first good answer that any of the models gives."""
        if order.plan.is_long and order.form != "notes":
            await in_thread(
                glean_ahead, order.plan.gleaner, order.plan.branch, order.plan.floor, order.plan.cut, MAX_LEDGER_TOKENS
            )
        if self._summariser and order.form == "summary":
            return Written(await self._write_custom(self._summariser, order))
        causes: list[str] = []
        spent: list[Housekeeping] = []
        waits: list[float] = []
        permit = self.permit
        targets, clock = self._targets(order.model, order.client, self._chain(order), causes), self._conversation.clock
        for target in targets if order.is_manual else healthy_first(targets, self._meter.servers, clock()):
            await self._meter.servers.discover(target.model, target.endpoint)
            attempt = self._attempt(order, target, spent)
            doing = "Taking notes on" if order.form == "notes" else "Summarising"
            self.progress(f"{doing} {order.plan.cut - order.plan.start:,} messages with {target.model.ref}")
            try:
                if permit and target.endpoint is not order.client:
                    await permit(Target(model=order.model, endpoint=order.client) if order.client else None)
                route, answer = await _first_answer(await in_thread_if(order.plan.is_long, _routes, attempt, order))
            except SummaryError as error:
                causes.append(f"{target.model.ref}: {error}")
                waits.append(_least_wait(error))
                rest(attempt.limits, error, clock())
                continue
            attempt.limits.rest = (0, 0)
            if waits:
                self._warn(f"{target.model.ref} wrote the {order.form}, after this failure: {_sentences(causes)}")
            draft = await in_thread_if(order.plan.is_long, _draft, order, answer, route, target.model.ref, spent)
            return Written(draft, answer.notes)
        raise NoSummaryError(_sentences(causes), min(waits, default=0))

    def _chain(self, order: Order) -> Chain:
        chain = (order.only_model,) if order.only_model else self.models
        return chain if order.form == "summary" else (*self._settings.memory_flush.model, *chain)

    def _targets(self, model: Model, client: Endpoint | None, chain: Chain, causes: list[str]) -> Iterator[Target]:
        own = Target(model=model, endpoint=client) if client else None
        # A model's name does not say where a conversation goes: a private server may call its model gpt-4.1.
        is_reachable = own or self._conversation.main.server or self._resolver.is_named(model)
        refs = [ref for ref in chain if ref or is_reachable]
        if not refs:
            causes.append(NO_MODEL)
        seen: set[tuple[str, str]] = set()
        for ref in refs:
            try:
                if ref is None:
                    target = own or self._without_client(model)
                else:
                    target = self._resolver.reach(self._resolver.find(ref), own)
            except ConfigError as error:
                causes.append(str(error))
                if ref in (*self._settings.model, *self._settings.memory_flush.model):
                    setting = "compaction.model" if ref in self._settings.model else "memoryFlush.model"
                    self._warn(f'{setting} "{ref}" is unusable, so the next model in line is used. {error}')
                continue
            if target.model.key not in seen:
                seen.add(target.model.key)
                yield target

    def _without_client(self, model: Model) -> Target:
        """Reach the conversation's own model, but never at another server than the one that it has been using."""
        server = self._conversation.main.server
        advice = (
            f"This conversation goes to {server}, and only a running gateway or a wrapped client that has relayed a "
            "turn of it has its credential. Send a turn first, give its Session a client, or name a summary model."
        )
        try:
            target = self._resolver.reach(model, wire=self._conversation.envelope.wire)
        except ConfigError as error:
            raise ConfigError(f"{error} {advice}" if model.provider else advice) if server else error from None
        if server and origin(target.endpoint.url) != server:
            raise ConfigError(advice)
        return target

    def _attempt(self, order: Order, target: Target, spent: list[Housekeeping] | None = None) -> Attempt:
        plan, start = order.plan, order.notes_from or 0
        seen_from = min(order.shown_from, plan.start)
        guidance = Guidance(
            form=order.form,
            instructions=(self._settings.custom_instructions or "").strip(),
            focus=order.focus,
            has_rules=bool(order.plan.previous.rules),
            notes_tokens=0 if order.notes_from is None else order.notes_tokens,
            notes_prompt=(self._settings.memory_flush.prompt or "").strip(),
            saved_until=landmark(plan.branch.messages[seen_from:], start - seen_from) if start > plan.floor else "",
        )
        return Attempt(
            conversation=self._conversation,
            settings=self._settings,
            target=target,
            limits=self._meter.servers.limits(target.model),
            plan=order.plan,
            guidance=guidance,
            notes_from=start,
            progress=self.progress,
            spent=[] if spent is None else spent,
        )

    async def _write_custom(self, summariser: SummariserSource, order: Order) -> Draft:
        plan, name = order.plan, _name(summariser)
        lines = script(plan.branch, plan.start, plan.cut, whole=self._settings.mode == "safeguard")
        request = SummaryRequest(
            messages=tuple(message.payload for message in plan.branch.messages[plan.start : plan.cut]),
            transcript="\n".join(frame(*line) for line in lines),
            previous_summary=plan.previous.text,
            instructions=self._settings.custom_instructions or "",
            focus=order.focus,
            max_tokens=plan.summary_tokens + plan.extends * plan.previous_tokens,
        )
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                text = await in_thread(getattr(summariser, "summarise", cast(Any, summariser)), request)
                answer = read_answer(await text if inspect.isawaitable(text) else text, request.max_tokens)
        except Exception as error:  # Whatever the user's code raises is a failed summary.
            cause = timed_out(self._settings.timeout_seconds) if isinstance(error, TimeoutError) else error
            raise NoSummaryError(_sentences([f"{name}: {str(cause) or type(error).__name__}"]), 0) from error
        return _draft(order, answer, "custom", name, [])


def _routes(attempt: Attempt, order: Order) -> list[Warm | Cold]:
    """List the routes to try: warm first if it is possible and costs no more."""
    warm, cold = Warm.offer(attempt, order.cached), Cold(attempt)

    def cost(route: Warm | Cold) -> float:
        usage = route.expected_usage()
        known = attempt.target.model.cost_usd(usage)
        return TYPICAL_RATES.price(usage) if known is None else known

    return [warm, cold] if warm and cost(warm) <= cost(cold) else [cold]


async def _first_answer(routes: list[Warm | Cold]) -> tuple[Route, Answer]:
    *earlier, last = routes
    for route in earlier:
        try:
            return route.name, await route.write()
        except SummaryError as error:
            if isinstance(error, CallError) and error.fault.kind in (
                "billing",
                "authentication",
                "throttling",
                "outage",
            ):
                raise
            logger.info("The %s summary failed: %s", route.name, error)
    return last.name, await last.write()


def _draft(order: Order, answer: Answer, route: Route, model: str, spent: list[Housekeeping]) -> Draft:
    plan, text = order.plan, answer.summary
    if plan.extends and route != "custom":
        text = f"{plan.previous.text}\n\n[From {handle(plan.start)} on]\n{text}"
    costs = [entry.cost_usd for entry in spent]
    summary = Summary(
        text=text,
        through=plan.branch.ids[plan.cut - 1],
        rules=carry_rules(
            plan.previous.rules,
            answer.rules,
            answer.withdrawn,
            Gleanings(plan.gleaner, plan.branch, plan.floor, plan.cut),
        ),
        route=route,
        model=model,
        calls=len(spent),
        cost_usd=None if None in costs or route == "custom" else sum(filter(None, costs)),
        warm_usd=_warm_price(order, spent) if route == "cold" and model != order.model.ref else None,
        is_handover=order.form == "handover",
    )
    seen = order.cached.turn.head if order.cached and route == "warm" else summary.through
    return Draft(anchor=seen, basis=plan.basis, summary=summary)


def _warm_price(order: Order, spent: list[Housekeeping]) -> float | None:
    """Price the same answer from the conversation's own model, if its cache was live."""
    if not (order.cached and spent):
        return None
    read, output = order.cached.usage.input_tokens, spent[-1].usage.output_tokens
    return order.model.cost_usd(Usage(input_tokens=read + TASK_TOKENS, cache_read_tokens=read, output_tokens=output))


def _name(summariser: SummariserSource) -> str:
    return getattr(summariser, "__name__", type(summariser).__name__)


def _least_wait(error: SummaryError) -> float:
    if not isinstance(error, CallError):
        return 0
    lasting = error.fault.kind in ("billing", "authentication")
    return _LASTING_FAULT_SECONDS if lasting else error.fault.retry_after_seconds or 0


def _sentences(causes: list[str]) -> str:
    return " ".join(cause.rstrip(". ") + "." for cause in causes)
