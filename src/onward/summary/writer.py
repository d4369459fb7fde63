"""Getting a summary written: which models to try, and by which route."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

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
from onward.core.script import script
from onward.core.usage import TYPICAL_RATES, Usage
from onward.models.access import Access
from onward.models.calls import CallError, timed_out
from onward.models.http import origin
from onward.models.resolver import Resolver, Target
from onward.summary.attempt import Attempt
from onward.summary.cold import Cold
from onward.summary.custom import SummariserSource, SummaryRequest
from onward.summary.fallbacks import healthy_first, rest
from onward.summary.order import NO_MODEL, JobStore, NoSummaryError, Order, Written
from onward.summary.prompts import Guidance
from onward.summary.warm import Warm
from onward.threads import in_thread

logger = logging.getLogger("onward")

Chain = tuple[str | None, ...]
"""Models to try, in order. None is the conversation's own."""

_LASTING_FAULT_SECONDS = 300


class Writer:
    """Writes what an order asks for, and keeps nothing between calls. `models` replace the usual ones."""

    def __init__(
        self,
        settings: AgentSettings,
        resolver: Resolver,
        job_store: JobStore,
        clock: Callable[[], float],
        summariser: SummariserSource | None,
        models: Sequence[str] | None,
    ) -> None:
        self._models: Chain = (*settings.compaction.model, None, *settings.model) if models is None else tuple(models)
        self._settings = settings.compaction
        self._resolver = resolver
        self._job_store = job_store
        self._clock = clock
        self._summariser = summariser

    def check(self, access: Access) -> None:
        """Warn now, rather than at the first cut, if a configured model is unusable."""
        if not self._summariser:
            next(self._targets(access, self._models, []), None)
        if self._settings.memory_flush.model:
            next(self._targets(access, self._settings.memory_flush.model, []), None)

    def flushes_with_summary(self, order: Order) -> bool:
        """Whether the same model is first in line for both, so that one call can write them."""
        if self._summariser:
            return False
        chains = (self._chain(order), (*self._settings.memory_flush.model, *self._chain(order)))
        first = [next(self._targets(order.access, chain, []), None) for chain in chains]
        return len({target and target.model.key for target in first}) == 1

    def preview(self, order: Order) -> tuple[Route, str, float | None]:
        """Return the route, the model and the expected cost, without a call."""
        if self._summariser:
            return "custom", _name(self._summariser), None
        causes: list[str] = []
        for target in self._targets(order.access, self._chain(order), causes):
            route = self._routes(order, target, [])[0]
            return route.name, target.model.ref, target.model.cost_usd(route.expected_usage())
        raise NoSummaryError(_sentences(causes), 0)

    async def write(self, order: Order) -> Written:
        """Return the first good answer that any of the models gives.

        Whatever reads the plan's messages runs on a thread, since they may be many, or have to come from the store.
        """
        plan, access = order.plan, order.access
        if plan.is_long and order.form != "notes":
            await in_thread(glean_ahead, plan.gleaner, plan.branch, plan.floor, plan.cut, MAX_LEDGER_TOKENS)
        if self._summariser and order.form == "summary":
            return Written(await self._write_custom(self._summariser, order))
        causes: list[str] = []
        spent: list[Housekeeping] = []
        waits: list[float] = []
        targets = self._targets(access, self._chain(order), causes)
        for target in targets if order.is_manual else healthy_first(targets, access, self._clock()):
            await access.grant.servers.discover(target.model, target.endpoint)
            doing = "Taking notes on" if order.form == "notes" else "Summarising"
            self._job_store.progress(f"{doing} {plan.cut - plan.start:,} messages with {target.model.ref}")
            try:
                if target.endpoint is not access.endpoint:
                    await access.grant.permit(access.own)
                route, answer = await _first_answer(await in_thread(self._routes, order, target, spent))
            except SummaryError as error:
                causes.append(f"{target.model.ref}: {error}")
                waits.append(_least_wait(error))
                rest(access.limits_of(target.model), error, self._clock())
                continue
            access.limits_of(target.model).rest = (0, 0)
            if waits:
                failures = _sentences(causes)
                self._job_store.warn(f"{target.model.ref} wrote the {order.form}, after this failure: {failures}")
            return Written(await in_thread(_draft, order, answer, route, target.model.ref, spent), answer.notes)
        raise NoSummaryError(_sentences(causes), min(waits, default=0))

    def _chain(self, order: Order) -> Chain:
        chain = (order.only_model,) if order.only_model else self._models
        return chain if order.form == "summary" else (*self._settings.memory_flush.model, *chain)

    def _targets(self, access: Access, chain: Chain, causes: list[str]) -> Iterator[Target]:
        # A model's name does not say where a conversation goes: a private server may call its model gpt-4.1.
        own = access.own
        is_reachable = own or access.server or self._resolver.is_named(access.model)
        refs = [ref for ref in chain if ref or is_reachable]
        if not refs:
            causes.append(NO_MODEL)
        seen: set[tuple[str, str]] = set()
        for ref in refs:
            try:
                if ref is None:
                    target = own or self._without_client(access)
                else:
                    target = self._resolver.reach(self._resolver.find(ref), own)
            except ConfigError as error:
                causes.append(str(error))
                if ref in (*self._settings.model, *self._settings.memory_flush.model):
                    setting = "compaction.model" if ref in self._settings.model else "memoryFlush.model"
                    self._job_store.warn(f'{setting} "{ref}" is unusable, so the next model in line is used. {error}')
                continue
            if target.model.key not in seen:
                seen.add(target.model.key)
                yield target

    def _without_client(self, access: Access) -> Target:
        """Reach the conversation's own model, but never at another server than the one that it has been using."""
        model, server = access.model, access.server
        advice = (
            f"This conversation goes to {server}, and only a running gateway or a wrapped client that has relayed a "
            "turn of it has its credential. Send a turn first, give its Session a client, or name a summary model."
        )
        try:
            target = self._resolver.reach(model, wire=access.wire)
        except ConfigError as error:
            raise ConfigError(f"{error} {advice}" if model.provider else advice) if server else error from None
        if server and origin(target.endpoint.url) != server:
            raise ConfigError(advice)
        return target

    def _routes(self, order: Order, target: Target, spent: list[Housekeeping]) -> list[Warm | Cold]:
        """List the routes to try: warm first if it is possible and costs no more."""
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
        is_own = target.model.key == order.access.model.key
        attempt = Attempt(
            job_store=self._job_store,
            settings=self._settings,
            target=target,
            limits=order.access.limits_of(target.model),
            guessed_ceiling=order.access.limits.ceiling if order.access.guess and is_own else None,
            plan=plan,
            guidance=guidance,
            notes_from=start,
            spent=spent,
        )
        warm, cold = Warm.offer(attempt, order), Cold(attempt)
        return [warm, cold] if warm and _cost(warm, target) <= _cost(cold, target) else [cold]

    def _request(self, order: Order) -> SummaryRequest:
        plan = order.plan
        speeches = script(plan.branch, plan.start, plan.cut, whole=self._settings.mode == "safeguard")
        return SummaryRequest(
            messages=tuple(message.payload for message in plan.branch.messages[plan.start : plan.cut]),
            transcript="\n".join(frame(*speech) for speech in speeches),
            previous_summary=plan.previous.text,
            instructions=self._settings.custom_instructions or "",
            focus=order.focus,
            max_tokens=plan.summary_tokens + (plan.previous_tokens if plan.extends else 0),
        )

    async def _write_custom(self, summariser: SummariserSource, order: Order) -> Draft:
        request, name = await in_thread(self._request, order), _name(summariser)
        try:
            async with asyncio.timeout(self._settings.timeout_seconds):
                text = await in_thread(getattr(summariser, "summarise", cast(Any, summariser)), request)
                answer = read_answer(await text if inspect.isawaitable(text) else text, request.max_tokens)
        except Exception as error:  # Whatever the user's code raises is a failed summary.
            cause = timed_out(self._settings.timeout_seconds) if isinstance(error, TimeoutError) else error
            raise NoSummaryError(_sentences([f"{name}: {str(cause) or type(error).__name__}"]), 0) from error
        return await in_thread(_draft, order, answer, "custom", name, [])


def _cost(route: Warm | Cold, target: Target) -> float:
    usage = route.expected_usage()
    known = target.model.cost_usd(usage)
    return TYPICAL_RATES.price(usage) if known is None else known


async def _first_answer(routes: list[Warm | Cold]) -> tuple[Route, Answer]:
    *earlier, last = routes
    for route in earlier:
        try:
            return route.name, await route.write()
        except SummaryError as error:
            if isinstance(error, CallError) and error.fault.is_unavailable:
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
        warm_usd=_warm_price(order, spent) if route == "cold" and model != order.access.model.ref else None,
        is_handover=order.form == "handover",
    )
    seen = order.cached.head if order.cached and route == "warm" else summary.through
    return Draft(anchor=seen, basis=plan.basis, summary=summary)


def _warm_price(order: Order, spent: list[Housekeeping]) -> float | None:
    """Price the same answer from the conversation's own model, if its cache was live."""
    if not (order.cached and spent):
        return None
    read, output = order.cached.usage.input_tokens, spent[-1].usage.output_tokens
    usage = Usage(input_tokens=read + TASK_TOKENS, cache_read_tokens=read, output_tokens=output)
    return order.access.model.cost_usd(usage)


def _name(summariser: SummariserSource) -> str:
    return getattr(summariser, "__name__", type(summariser).__name__)


def _least_wait(error: SummaryError) -> float:
    if not isinstance(error, CallError):
        return 0
    lasting = error.fault.kind in ("billing", "authentication")
    return _LASTING_FAULT_SECONDS if lasting else error.fault.retry_after_seconds or 0


def _sentences(causes: list[str]) -> str:
    return " ".join(cause.rstrip(". ") + "." for cause in causes)
