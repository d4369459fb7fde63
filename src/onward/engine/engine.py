"""The life of a turn: prepare a request, record its reply, recover from its rejection."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from onward.config import Config
from onward.core.budget import is_credible
from onward.core.entries import Draft, Strip
from onward.core.errors import ConfigError, InputError
from onward.core.jsontext import Json
from onward.core.lanes import head_of, lane_of
from onward.core.message import Message
from onward.core.pruning import PruningPolicy
from onward.core.usage import Usage
from onward.engine.boot import Memory
from onward.engine.compaction import Compactor
from onward.engine.drafts import Housekeeper
from onward.engine.flush import Flusher
from onward.engine.flush_schedule import FlushSchedule
from onward.engine.loop_guard import LoopGuard
from onward.engine.manual import ManualCompactor
from onward.engine.measure import Meter, Reading
from onward.engine.orders import Cutter
from onward.engine.pruning import Pruner
from onward.engine.recall.recaller import Recaller
from onward.engine.resets import Timers
from onward.engine.turn import Cached, Request, Sender, Turn
from onward.engine.visits import Visits
from onward.history.lines import Conversation
from onward.models.http import Endpoint, origin
from onward.models.resolver import Resolver
from onward.models.sdk_client import SdkClient
from onward.session.people import admit
from onward.store import Listing, Store
from onward.summary.custom import SummariserSource
from onward.summary.writer import NO_MODEL, Author
from onward.wire.base import Reply, Wire
from onward.wire.errors import Fault

logger = logging.getLogger("onward")

MAX_ATTEMPTS = 4
MANY_MESSAGES = 100
"""Going through more than these would hold up other sessions."""
_MAX_WAITS = 3
_KEPT_WARNINGS = 20
_ANYONE = Sender()


class Engine:
    """One session. State changes only between `await`s, so concurrent turns need no lock."""

    def __init__(
        self,
        key: str,
        agent: str,
        config: Config,
        store: Store,
        *,
        summariser: SummariserSource | None = None,
        pruning: PruningPolicy | None = None,
        clock: Callable[[], float] = time.time,
        default_workspace: bool | None = False,
        resolver: Resolver | None = None,
        client: SdkClient | None = None,
    ) -> None:
        """With `default_workspace` there is one even if no setting asks for it, and with None there never is.

        `client` serves wherever a request has brought no client of its own.
        """
        self._client = client
        self.settings = settings = config.agent(agent)
        compaction, warn = settings.compaction, self.warn
        self.conversation = conversation = Conversation(key, store, clock)
        self.resolver = resolver or Resolver(config, settings)
        self.warnings: list[str] = []
        self.memory = memory = Memory(conversation, agent, settings, default_workspace, self._forget_client)
        endpoint = self._endpoint(conversation.envelope.wire)
        model = self.resolver.describe(conversation.envelope.model, endpoint)
        self.meter = meter = Meter(conversation, settings, memory, model)
        self.author = Author(conversation, settings, self.resolver, meter, summariser, warn)
        self.cutter = cutter = Cutter(conversation, compaction, meter)
        cutter.client = endpoint
        self.flusher = Flusher(conversation, memory, self.author, warn)
        self.housekeeper = Housekeeper(conversation, self.flusher, warn)
        self.compactor = Compactor(conversation, compaction, cutter, self.housekeeper, warn)
        self.manual = ManualCompactor(conversation, compaction, meter, cutter, self.housekeeper, self.author)
        self.pruner = Pruner(conversation, settings, meter, pruning)
        self.recaller = Recaller(conversation, settings.recall, meter, lambda: memory.workspace, warn)
        idle_seconds = 60 * compaction.memory_flush.idle_minutes
        self.flushing = FlushSchedule(conversation, memory, self.flusher, cutter, idle_seconds, self._read_main)
        self.timers = Timers(conversation, config.session.reset)
        self._loops = LoopGuard()
        self.waiting = 0
        """How many turns are waiting for a summary."""
        self.visits = Visits(lambda: bool(self.housekeeper.jobs or self.flusher.jobs))
        self._unrecorded = False
        self._checked: set[str] = set()
        self.on_wait: Callable[[], None] = lambda: None
        conversation.on_served_elsewhere.append(self._served_elsewhere)

    def _endpoint(self, wire: Wire) -> Endpoint | None:
        return self._client.endpoint(wire) if self._client else None

    def _served_elsewhere(self) -> None:
        self._unrecorded = False
        if self.memory.workspace:
            self.memory.locate()

    def _forget_client(self) -> None:
        """The session has passed to another account, whose key now applies."""
        main = self.conversation.main
        main.client, self.cutter.client = None, self._endpoint(main.envelope.wire)

    def warn(self, message: str) -> None:
        if NO_MODEL in message:
            message = NO_MODEL  # Every summary, cut and flush fails for this one reason.
        if message not in self.warnings:
            self.warnings = [*self.warnings[1 - _KEPT_WARNINGS :], message]
            logger.warning("Onward, session %s: %s", self.conversation.key, message)

    def publish(self, reading: Reading) -> None:
        """Save the figures that list this session."""
        conversation, state = self.conversation, reading.view.state
        if not conversation.line.is_main:
            return
        last = next(reversed(conversation.log.recent_calls(reading.view.branch)), None)
        usage = (last.usage if last else None) or Usage()
        listing = Listing(
            model=reading.model.id,
            provider=reading.model.provider,
            window_tokens=reading.window,
            context_tokens=reading.tokens,
            is_measured=last is not None and last.credible and last.revision == state.revision,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            messages=len(reading.view.branch),
            compactions=len(state.checkpoints),
            degraded=bool(state.degraded),
        )
        conversation.store.save_listing(conversation.id, listing, conversation.clock())

    def request(self, body: Json, wire: Wire, client: Endpoint | None = None, sender: Sender = _ANYONE) -> Request:
        envelope, history = wire.split(body)
        client = client or self._endpoint(wire)
        model = self.resolver.describe(str(envelope.get("model") or ""), client)
        return Request(
            body=body, wire=wire, model=model, envelope=envelope, history=history, client=client, sender=sender
        )

    async def meet(self, request: Request) -> None:
        """Check whose request this is. If that is due, learn its server's limits and check the summary model."""
        if request.sender.user is not None and admit(self.conversation, request, request.sender.user):
            self.memory.locate()
        if not self.meter.servers.knows(request.model):
            endpoint = request.client
            if endpoint is None and self.resolver.is_named(request.model):
                with suppress(ConfigError):
                    endpoint = self.resolver.reach(request.model, wire=request.wire).endpoint
            await self.meter.servers.discover(request.model, endpoint)
        if request.model.ref not in self._checked:
            self._checked.add(request.model.ref)
            self.author.check(request.model, request.client)

    def follow_main(self, request: Request | None = None) -> None:
        """Turn to the main line, for a command that comes without a history. Its own last client is used."""
        self.conversation.catch_up()
        self.memory.locate()
        main = self.conversation.main
        offered = request.client if request and request.model.id == main.envelope.model else None
        client = offered if offered and origin(offered.url) == main.server else main.client
        client = client or self._endpoint(main.envelope.wire)
        self.conversation.follow_main()
        self.meter.model, self.cutter.client = self.resolver.describe(main.envelope.model, client), client

    def follow_lane(self, lane: int) -> None:
        """Turn to the branch that was given an agent's handle."""
        self.follow_main()
        conversation = self.conversation
        if conversation.log.roots.get(lane) != conversation.main.root:
            raise InputError("This handle belongs to a conversation that another has replaced.")
        if lane_of(conversation.log, conversation.branch) != lane:
            conversation.follow(conversation.stored_line(head_of(conversation.log, lane)))

    def present(self, request: Request) -> Reading:
        """Log a request's messages and move to its branch, without making it fit."""
        self.conversation.present(request)
        self.meter.model, self.cutter.client = request.model, request.client
        return self.meter.read()

    async def take_in(self, request: Request) -> Reading:
        """Do as `present` does, but off the loop if there is much that is new."""
        is_slow = request.is_parsed and self.conversation.unread(request) > MANY_MESSAGES
        return await self.visits.run(is_slow, self.present, request)

    async def prepare(self, request: Request) -> Turn:
        """Return the turn to send. This waits only if the request cannot fit without a summary."""
        await self.meet(request)
        for waits in range(_MAX_WAITS + 1):
            reading = await self.take_in(request)
            if request.wire.resumes(request.body):
                break
            reading = await self.visits.run(_is_slow_to_cut(reading), self._trimmed, reading)
            if waits == _MAX_WAITS or (job := self.compactor.needed_job(reading)) is None:
                break
            self.recaller.index_ahead()
            await self._wait_for(job)
        if reading.overflows or not request.wire.resumes(request.body):
            reading = await self.visits.run(_is_slow_to_cut(reading), self.compactor.last_resort, reading)
        self._check(request, reading)
        self.memory.freeze(reading.boot, reading.view)
        reading = self.recaller.attach(reading)
        self.flushing.arrive(reading)
        if self._unrecorded and not reading.limits.one_slot:
            self._look_ahead(reading)
        self._unrecorded = True
        line, born = self.conversation.line, self.conversation.log.length
        line.asked = (line.branch.head, born)
        last = next(reversed(self.conversation.log.recent_calls(line.branch)), None)
        return Turn.of(request, line, reading, last=last, born=born, at=self.conversation.clock())

    async def _wait_for(self, job: asyncio.Task[Draft]) -> None:
        logger.info("Session %s waits for a summary, since its request cannot fit without one", self.conversation.key)
        self.on_wait()
        self.waiting += 1
        try:
            await asyncio.wait([job])  # Unlike a plain await, this leaves the job running if the client gives up.
        finally:
            self.waiting -= 1

    def _trimmed(self, reading: Reading) -> Reading:
        """Make every rewrite that is due and needs no waiting."""
        if self.timers.reset_if_due(reading.view, self.conversation.known_length, flushes=self.memory.flushes):
            reading = self.meter.read()
        reading = self.pruner.prune(reading)
        if self.settings.compaction.enabled:
            reading = self.pruner.excerpt(self.pruner.shed_media(reading))
        return self.compactor.apply_held(
            reading, self.recaller.wanted(reading), cache_expired=self.pruner.cache_expired(reading)
        )

    def _check(self, request: Request, reading: Reading) -> None:
        if request.history and not reading.view.payloads:
            raise InputError("A reset has hidden all of this history. Add a new message, or undo the reset.")
        self._loops.check(reading.view)
        if reading.overflows:
            automatic = self.settings.compaction.enabled
            raise reading.too_large(remedy="" if automatic else "Automatic compaction is off: compact, or turn it on.")
        if reading.spare_bytes < 0 and reading.limits.body_bytes_known:
            raise reading.too_heavy()

    def _look_ahead(self, reading: Reading) -> None:
        self.compactor.look_ahead(reading)
        if self.housekeeper.jobs:
            self.recaller.index_ahead()
        self.flushing.catch_up(reading)

    def _read_main(self) -> Reading | None:
        if self.visits.is_away:
            return None
        self.follow_main()
        return self.meter.read()

    @property
    def is_busy(self) -> bool:
        return bool(self.housekeeper.jobs or self.flusher.jobs or self.recaller.is_busy or self.visits.is_away)

    async def wait(self) -> None:
        """Return when no background work is left."""
        await self.visits.returned()
        while jobs := [*self.housekeeper.jobs, *self.flusher.jobs]:
            await asyncio.wait(jobs)
        await self.recaller.wait()

    async def finish(self) -> None:
        """Flush what an idle session would, and wait for all background work."""
        self.flushing.leave()
        await self.wait()

    def cancel(self) -> None:
        self.flushing.stop()
        self.recaller.cancel()
        for job in (*self.housekeeper.jobs, *self.flusher.jobs):
            job.cancel()

    def record(self, turn: Turn, wire: Wire, reply: Reply) -> list[Message]:
        """Log a reply and its usage, and start whatever summary will soon be needed."""
        usage, self._unrecorded = reply.usage, False
        credible = usage is not None and is_credible(turn.estimated, usage.input_tokens, has_media=turn.media > 0)
        if usage and not credible and 0 < usage.input_tokens < turn.estimated - 1_000 and not turn.media:
            self.warn(
                f"{turn.model.ref} reported far less input than was sent, so its server may be truncating. "
                "Set its contextWindow under models.providers."
            )
        self.meter.servers.limits(turn.model).observe(reply, turn.tokens)
        messages = [wire.read(payload) for payload in reply.payloads]
        self.conversation.add_reply(turn.line, wire, messages, turn.born, turn.call(usage, credible=credible))
        shows_cache = usage is not None and usage.cache_read_tokens + usage.cache_write_tokens > 0
        thought = any(message.has("thinking") for message in messages)
        if usage and shows_cache:
            turn.line.cached.append(Cached(turn, usage, thought))
        if turn.line.branch.holds(turn.head):
            self.meter.model, self.cutter.client = turn.model, turn.request.client
            reading = self.meter.read()
            self._look_ahead(reading)
            self.publish(reading)
        return messages

    async def recover(self, turn: Turn, fault: Fault) -> Turn | None:
        """Learn from a rejection and return a turn that differs as it must, or None if Onward cannot help."""
        retry = None
        if turn.attempt < MAX_ATTEMPTS and fault.kind == "stale_thinking":
            self.conversation.append(Strip(anchor=turn.head))
            stripped = await self.prepare(turn.request)
            retry = stripped if stripped.payloads != turn.payloads else None
        elif fault.kind == "output_cap" and fault.limit and fault.limit < turn.output_cap:
            self.meter.servers.limits(turn.model).learn(fault, turn.size_bytes, turn.media)
            retry = await self.prepare(turn.request) if turn.attempt < MAX_ATTEMPTS else None
        elif turn.attempt < MAX_ATTEMPTS and fault.is_about_size and self.settings.compaction.enabled:
            retry = await self._shrunk(turn, fault)
        return replace(retry, attempt=turn.attempt + 1) if retry else None

    async def _shrunk(self, turn: Turn, fault: Fault) -> Turn | None:
        limits = self.meter.servers.limits(turn.model)
        guesses = (limits.ceiling, limits.body_bytes, limits.media_count)
        limits.learn(fault, turn.size_bytes, turn.media)
        if fault.input_tokens:
            call = turn.call(Usage(input_tokens=fault.input_tokens), credible=True)
            self.conversation.append(replace(call, rejected=True, cost_usd=None))
        retry = await self.prepare(turn.request)
        if not retry.is_smaller_than(turn):
            limits.ceiling = turn.tokens * 9 // 10
            retry = await self.prepare(turn.request)
        if retry.is_smaller_than(turn):
            return retry
        limits.ceiling, limits.body_bytes, limits.media_count = guesses
        return None


def _is_slow_to_cut(reading: Reading) -> bool:
    return reading.history_tokens > reading.budget.trigger_tokens and len(reading.view.branch) > MANY_MESSAGES
