"""The one pipeline: measure, plan, summarise, validate, append. Every door and every trigger runs it."""

import asyncio
import logging
import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from onward.config import Config
from onward.core.budget import Budget, is_credible
from onward.core.checkpoint import build_checkpoint
from onward.core.cuts import legal_cuts
from onward.core.entries import Call, Checkpoint, Draft, Strip, Summary, Trigger
from onward.core.jsontext import Json
from onward.core.plan import LEAST_GAIN_TOKENS, Plan, has_outgrown, plan_cut, tail_sizes
from onward.core.pruning import PruningPolicy, shed_media
from onward.core.state import State
from onward.core.usage import Usage
from onward.core.view import View
from onward.engine.conversation import Conversation
from onward.engine.housekeeper import Housekeeper, Order
from onward.engine.meter import Meter, Reading
from onward.engine.pruner import Pruner
from onward.engine.reports import Report, compaction_report
from onward.engine.summariser import Summariser
from onward.engine.turn import Cached, Request, Turn
from onward.models.http import Endpoint
from onward.models.resolver import Resolver
from onward.models.server import Servers
from onward.store import Store
from onward.wire.base import Reply, Wire
from onward.wire.errors import Fault

logger = logging.getLogger("onward")

MAX_ATTEMPTS = 4
_MAX_WAITS = 3


class Engine:
    """One session. State changes only between `await`s, so concurrent turns need no lock."""

    def __init__(
        self,
        key: str,
        agent: str,
        config: Config,
        store: Store,
        *,
        summariser: Summariser | None = None,
        pruning: PruningPolicy | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.settings = config.agent(agent)
        self.conversation = Conversation(key, store, clock)
        self.resolver = Resolver(config, self.settings, os.environ)
        self._servers = Servers()
        self.housekeeper = Housekeeper(self.conversation, self.settings, self.resolver, self._servers, summariser)
        self._meter = Meter(self.conversation, self.settings)
        self.pruner = Pruner(self.conversation, self.settings.context_pruning, pruning)
        self._model = self.resolver.describe(self.conversation.envelope.model)
        self._client: Endpoint | None = None
        self._cached: Cached | None = None
        self._unrecorded = False
        if self.conversation.log.directives and self.conversation.branch:
            self.conversation.remember(self.read().view)

    def read(self) -> Reading:
        return self._meter.read(self._model, self._servers.limits(self._model))

    def request(self, body: Json, wire: Wire, client: Endpoint | None = None) -> Request:
        envelope, history = wire.split(body)
        if echo := self.conversation.echo:
            unfolded = echo.unfold(history) if wire is self.conversation.envelope.wire else history
            if unfolded is not history:
                body, history = wire.join(envelope, unfolded), unfolded
        model = self.resolver.describe(str(envelope.get("model") or ""), client)
        return Request(model=model, body=body, wire=wire, envelope=envelope, history=history, client=client)

    def present(self, request: Request) -> Reading:
        """Log a request's messages and move to its branch, without making it fit."""
        self.conversation.present(request.wire, request.envelope, request.history)
        self._model, self._client = request.model, request.client
        return self.read()

    async def prepare(self, request: Request) -> Turn:
        """Return the turn to send. This waits only if the request cannot fit without a summary."""
        if not self._servers.knows(request.model):
            await self.housekeeper.meet(request.model, request.client, request.wire)
        for waits in range(_MAX_WAITS + 1):
            reading = self._rewrite(self.present(request))
            job = self._forced_job(reading) if waits < _MAX_WAITS else None
            if job is None:
                break
            await asyncio.wait([job])  # Unlike a plain await, this leaves the job running if the client gives up.
        reading = self._last_resort(reading)
        if self._unrecorded and not reading.limits.one_slot:
            self._look_ahead(reading)
        self._unrecorded = True
        return self._turn(request, reading)

    def record(self, turn: Turn, wire: Wire, reply: Reply) -> None:
        """Log a reply and its usage, and start whatever summary will soon be needed."""
        usage, self._unrecorded = reply.usage, False
        credible = usage is not None and is_credible(turn.estimated, usage.input_tokens)
        if usage and not credible and usage.input_tokens and turn.estimated > 1_000 and not turn.media:
            self.housekeeper.warn(
                f"{turn.model.ref} reported far less input than was sent, so its server may be truncating. "
                "Set its contextWindow under models.providers."
            )
        call = self._call(turn, usage, credible=credible)
        self.conversation.add_reply(wire, turn.head, reply.payloads, turn.born, call)
        if usage:
            self._cached = Cached(turn, usage) if usage.cache_read_tokens + usage.cache_write_tokens else None
        if self.conversation.branch.holds(turn.head):
            self._look_ahead(self.read())

    async def recover(self, turn: Turn, fault: Fault) -> Turn | None:
        """Learn from a rejection and return a turn that differs as it must, or None if compaction cannot help."""
        if turn.attempt >= MAX_ATTEMPTS:
            return None
        if fault.kind == "stale_thinking":
            self.conversation.append(Strip(anchor=turn.head))
            retry = await self.prepare(turn.request)
            return replace(retry, attempt=turn.attempt + 1) if retry.payloads != turn.payloads else None
        if fault.kind not in ("overflow", "rate_ceiling", "body_size") or not self.settings.compaction.enabled:
            return None
        limits = self._servers.limits(turn.model)
        guesses = (limits.ceiling, limits.body_bytes, limits.media_count)
        limits.learn(fault, turn.size_bytes, turn.media)
        if fault.input_tokens:
            usage = Usage(input_tokens=fault.input_tokens)
            self.conversation.append(replace(self._call(turn, usage, credible=True), rejected=True, cost_usd=None))
        retry = await self.prepare(turn.request)
        if not retry.is_smaller_than(turn):
            limits.ceiling = turn.tokens * 9 // 10
            retry = await self.prepare(turn.request)
        if retry.is_smaller_than(turn):
            return replace(retry, attempt=turn.attempt + 1)
        limits.ceiling, limits.body_bytes, limits.media_count = guesses
        return None

    async def compact(
        self, focus: str = "", *, dry_run: bool = False, model_free: bool = False, budget: Budget | None = None
    ) -> Report:
        """Compact now. If no summary can be had, raise SummaryError and leave the conversation as it is."""
        self.conversation.catch_up()
        before = self._with_budget(budget)
        tail = before.budget.tail
        if not (budget or self.settings.compaction.keep_recent_tokens):
            tail = min(tail, before.history // 4)
        checkpoint = before.view.state.checkpoint
        rewrite = bool(focus or (checkpoint and checkpoint.through != checkpoint.summary.through)) and not model_free
        least_gain = 1 if before.history > before.budget.must else LEAST_GAIN_TOKENS
        plan = plan_cut(before.view, before.budget, tail_tokens=tail, least_gain=least_gain, rewrite=rewrite)
        if plan is None:
            return _unchanged(before, "there is too little before the newest exchange")
        order = self._order(plan, focus.strip())
        summary, seen = plan.previous, 0
        if not (model_free or dry_run):
            self.housekeeper.cancel()  # A summary of the old checkpoint would lapse anyway.
            draft = await self.housekeeper.summarise(order)
            before, summary, seen = self._with_budget(budget), draft.summary, draft.anchor
            if not _is_usable(draft, before.view):
                return _unchanged(before, "the conversation moved to another branch meanwhile")
        entry, after = self._propose(before, plan.cut, summary, seen, "manual")
        if after.totals.tokens >= before.history and not (rewrite and checkpoint):
            return _unchanged(before, "a checkpoint would be no smaller than what it replaces")
        if not dry_run:
            self._commit(entry, before)
            return compaction_report(before, entry, after)
        report = replace(compaction_report(before, entry, after), dry_run=True)
        if model_free:
            return report
        route, model, cost = self.housekeeper.preview(order)
        return replace(report, route=route, model=model, cost_usd=cost)

    def _with_budget(self, budget: Budget | None) -> Reading:
        return replace(self.read(), budget=budget) if budget else self.read()

    def _rewrite(self, reading: Reading) -> Reading:
        """Make each change that is due and needs no waiting."""
        if self.pruner.prune(reading):
            reading = self.read()
        if not self.settings.compaction.enabled:
            return reading
        if reading.spare_bytes < 0 or reading.view.totals.media > reading.media_limit:
            room = reading.limits.body_bytes - reading.envelope.size_bytes
            if entry := shed_media(reading.view, room, reading.media_limit):
                self.conversation.append(entry)
                reading = self.read()
        if self.pruner.excerpt(reading):
            reading = self.read()
        checkpoint = reading.view.state.checkpoint
        is_due = reading.history > reading.budget.trigger or (checkpoint and checkpoint.degraded)
        if is_due and (draft := self._held(reading.view)):
            return self._apply(draft, reading)
        return reading

    def _held(self, view: View) -> Draft | None:
        log = self.conversation.log
        since = max(view.state.basis, log.failures[-1].id if log.failures else 0)
        recent = (draft for draft in log.drafts[:-9:-1] if draft.id > since)
        return next((draft for draft in recent if _is_usable(draft, view)), None)

    def _apply(self, draft: Draft, reading: Reading) -> Reading:
        cut, state = reading.view.branch.end_of(draft.summary.through), reading.view.state
        heals = state.checkpoint is not None and bool(state.checkpoint.degraded) and cut == state.cut
        entry, after = self._propose(
            reading, cut, draft.summary, draft.anchor, "heal" if heals else self._trigger(reading)
        )
        if after.totals.tokens >= reading.history and not (heals and after.totals.tokens <= reading.budget.must):
            self.housekeeper.fail("The summary would not have made the request smaller.")
            return reading
        return self._commit(entry, reading)

    def _forced_plan(self, reading: Reading) -> Plan | None:
        """Plan the cut without which this request cannot be sent."""
        view, budget = reading.view, reading.budget
        if reading.history <= budget.must or not self.settings.compaction.enabled:
            return None
        newest, kept = max(tail_sizes(view).items())
        if budget.most is not None and kept > budget.most:
            raise reading.too_large(newest)
        is_sendable = budget.most is None or reading.history <= budget.most
        least_gain = max(budget.room // 10, LEAST_GAIN_TOKENS) if is_sendable else 1
        rewrite = has_outgrown(view, budget)
        return plan_cut(view, budget, tail_tokens=budget.tail, least_gain=least_gain, rewrite=rewrite)

    def _forced_job(self, reading: Reading) -> asyncio.Task[None] | None:
        if (plan := self._forced_plan(reading)) is None:
            return None
        if job := self.housekeeper.job(reading.view):
            return job
        return None if self.housekeeper.is_backing_off else self.housekeeper.start(self._order(plan))

    def _last_resort(self, reading: Reading) -> Reading:
        """Cut without a model if the request still does not fit, and refuse it if that is not enough."""
        if plan := self._forced_plan(reading):
            failures = self.conversation.log.failures
            cause = failures[-1].cause if failures else "No summary made enough room."
            entry, after = self._propose(reading, plan.cut, plan.previous, 0, self._trigger(reading), cause)
            if after.totals.tokens < reading.history:
                reading = self._commit(entry, reading)
                self.housekeeper.warn(f"The context was cut without a summary, which will be added later. {cause}")
        if reading.budget.most is not None and reading.history > reading.budget.most:
            off = not self.settings.compaction.enabled
            raise reading.too_large(remedy="Automatic compaction is off: compact, or turn it on." if off else "")
        if reading.spare_bytes < 0 and reading.limits.body_bytes_known:
            raise reading.too_heavy()
        return reading

    def _look_ahead(self, reading: Reading) -> None:
        """Start a summary in the background if the trigger is near or a degraded checkpoint lacks one."""
        view, budget, checkpoint = reading.view, reading.budget, reading.view.state.checkpoint
        is_near = reading.history > budget.trigger - reading.lead
        if not (self.settings.compaction.enabled and (is_near or (checkpoint and checkpoint.degraded))):
            return
        if self.housekeeper.is_backing_off or self.housekeeper.job(view) or self._held(view):
            return
        plan = None
        if is_near:
            # What arrives before the trigger joins the tail.
            tail = budget.tail - max(budget.trigger - reading.history, 0)
            plan = plan_cut(view, budget, tail_tokens=tail, least_gain=max(budget.room // 5, LEAST_GAIN_TOKENS))
        if plan is None and checkpoint and checkpoint.degraded:
            plan = plan_cut(view, budget, tail_tokens=reading.history, least_gain=0, rewrite=True)
        if plan:
            self.housekeeper.start(self._order(plan))

    def _order(self, plan: Plan, focus: str = "") -> Order:
        cached = self._cached
        if cached:
            turn = cached.turn
            is_live = self.conversation.clock() - turn.at < turn.cache_seconds or self._servers.limits(turn.model).kind
            saw_all = plan.branch.holds(turn.head) and plan.branch.end_of(turn.head) >= plan.cut
            # Under a degraded checkpoint the request lacks messages that were never summarised.
            is_complete = turn.basis == plan.basis and plan.start == self.read().view.state.cut
            cached = cached if is_live and saw_all and is_complete else None
        return Order(plan=plan, model=self._model, client=self._client, cached=cached, focus=focus)

    def _propose(
        self, reading: Reading, cut: int, summary: Summary, seen: int, trigger: Trigger, degraded: str = ""
    ) -> tuple[Checkpoint, View]:
        """Build a checkpoint and the view that it would give, without committing it."""
        view, log = reading.view, self.conversation.log
        entry = build_checkpoint(view, reading.budget, cut, summary, seen=seen, trigger=trigger, degraded=degraded)
        state = State([*view.state.directives, replace(entry, id=log.length + 1)], view.branch)
        return entry, View(log, view.branch, view.audience, state)

    def _commit(self, entry: Checkpoint, before: Reading) -> Reading:
        tokens_before = before.tokens
        self.conversation.append(entry)
        reading = self.read()
        author = entry.summary.model if entry.summary is not before.view.state.summary else "no model"
        logger.info(
            "Session %s compacted from %d to %d tokens (%s; summary by %s)",
            *(self.conversation.key, tokens_before, reading.tokens, entry.trigger, author),
        )
        return reading

    @staticmethod
    def _trigger(reading: Reading) -> Trigger:
        return "overflow" if reading.budget.most is not None and reading.history > reading.budget.most else "threshold"

    def _turn(self, request: Request, reading: Reading) -> Turn:
        view, wire = reading.view, request.wire
        self.conversation.sending(view)
        body = wire.join(request.envelope, view.payloads) if view.totals.altered else request.body
        if cap := reading.output_cap():
            body = wire.with_output_cap(body, cap)
        return Turn(
            request=request,
            body=body,
            envelope=reading.envelope,
            payloads=view.payloads.copy(),
            model=reading.model,
            head=view.branch.head,
            born=self.conversation.log.length,
            revision=view.state.revision,
            basis=view.state.basis,
            estimated=reading.estimated,
            tokens=reading.tokens,
            output_cap=cap or reading.envelope.output_cap or 0,
            cache_seconds=wire.cache_seconds(body) or reading.model.traits.cache_seconds,
            size_bytes=view.totals.size_bytes + reading.envelope.size_bytes,
            media=view.totals.media,
            at=self.conversation.clock(),
        )

    @staticmethod
    def _call(turn: Turn, usage: Usage | None, *, credible: bool) -> Call:
        return Call(
            at=turn.at,
            head=turn.head,
            model=turn.model.ref,
            cache_seconds=turn.cache_seconds,
            revision=turn.revision,
            estimated_tokens=turn.estimated,
            usage=usage,
            credible=credible,
            cost_usd=turn.model.cost_usd(usage) if usage else None,
        )


def _is_usable(draft: Draft, view: View) -> bool:
    if draft.basis != view.state.basis or not view.branch.holds(draft.anchor):
        return False
    cut = view.branch.end_of(draft.summary.through)
    return cut == view.state.cut or cut in legal_cuts(view.branch.messages, view.state.cut)


def _unchanged(reading: Reading, reason: str) -> Report:
    return Report(compacted=False, reason=reason, tokens_before=reading.tokens, tokens_after=reading.tokens)
