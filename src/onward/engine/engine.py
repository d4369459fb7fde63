"""The engine of one session: the only part of `engine/` that changes a session for a door.

The state. A session is its log, which the `Journal` keeps in step with the store. `Lines` holds what is derived from
the log for each line that a client is on. The other parts each own a little more, such as the recall index's progress.
There is no current line, model or credential: a `Request` brings its `Access`, and an action brings its `Scope`.

Who changes it. Only a step does: an ordinary function that may use the store and never awaits. `Steps` runs them one
at a time on the store's worker threads, so a slow store or a long history never holds up an event loop. A `Reading`
is true only within its step, and does not leave it. `history_now` takes the same lock, on its caller's thread.

The background. A step that wants a summary, a flush or an index asks `Jobs`, whose tasks run on the caller's event
loop. A job gets all that it needs in its `Order`. It calls models outside any step, and takes steps to save results.

A turn is `prepare`, the provider's call, and `record`. `turns.py` has their steps.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from onward import threads
from onward.config import Config
from onward.core.amounts import counted
from onward.core.entries import Answered, Strip
from onward.core.errors import ConfigError, InputError, OnwardError, cause_of
from onward.core.jsontext import Json
from onward.core.keys import TERMINAL_CHAT, agent_of
from onward.core.message import Message, text_part
from onward.core.notes import vetted
from onward.core.provenance import Claim
from onward.core.pruning import PruningPolicy
from onward.engine import controls, reports
from onward.engine.boot import Booter
from onward.engine.compaction import Compaction, Compactor
from onward.engine.drafts import Drafts
from onward.engine.events import Events, Listener, Waiting
from onward.engine.flush import Flusher
from onward.engine.flush_schedule import FlushSchedule
from onward.engine.job_store import JobStore
from onward.engine.jobs import FLUSH, SUMMARY, Job, Jobs
from onward.engine.measure import Meter, Reading
from onward.engine.pruning import Pruner
from onward.engine.recall.recaller import Recaller
from onward.engine.reports import Bill, Breakdown, Report, Status
from onward.engine.resets import TimedResets
from onward.engine.scope import MAIN, History, Overview, Scope
from onward.engine.steps import Steps
from onward.engine.turn import Turn
from onward.engine.turns import Turns
from onward.history import logged_chat
from onward.history.end_users import check_admitted
from onward.history.journal import Journal
from onward.history.lines import Lines
from onward.history.request import Request, Sender
from onward.models.access import Access, Grant, always
from onward.models.http import Endpoint, origin
from onward.models.resolver import Resolver
from onward.models.sdk_client import SdkClient
from onward.models.server import Servers
from onward.store import Store
from onward.store.directory import Found, Owner
from onward.summary.custom import SummariserSource
from onward.summary.writer import Writer
from onward.wire.base import Reply, Wire
from onward.wire.errors import Fault

logger = logging.getLogger("onward")

T = TypeVar("T")

_MAX_ATTEMPTS = 4
_MAX_WAITS = 3
_FLUSH_WAIT_SECONDS = 15
_GUESSED_PERCENT = 90
_ANYONE = Sender()


class Engine:
    """Making one touches no store: the session is read at its first step.

    `client` serves wherever a request brings no endpoint. `summary_models` replace those in the settings.
    """

    def __init__(
        self,
        session: Found,
        config: Config,
        store: Store,
        *,
        clock: Callable[[], float] = time.time,
        summariser: SummariserSource | None = None,
        pruning: PruningPolicy | None = None,
        client: SdkClient | None = None,
        resolver: Resolver | None = None,
        summary_models: Sequence[str] | None = None,
        allows_workspace: bool = True,
    ) -> None:
        self.session, self.key, self.clock = session, session.key, clock
        config = config.for_program(session.program)
        self.settings = settings = config.agent(agent_of(self.key))
        self._resolver, self._client = resolver or Resolver(config, settings), client
        self._grant = Grant(Servers(), always)
        self._is_open = False

        self._steps = steps = Steps(store.workers, self._around_step)
        self._events = events = Events(self.key, steps)
        self.warn = warn = events.warn
        self._jobs = jobs = Jobs(steps, lambda error: warn(cause_of(error)))
        self._journal = journal = Journal(session, store, clock, events.announce)
        self._lines = lines = Lines(journal, self.access)
        self._booter = booter = Booter(lines, settings, allows_workspace, is_local=session.program == TERMINAL_CHAT)
        self._meter = meter = Meter(journal, settings, booter)
        job_store = JobStore(journal, steps, jobs, events)
        writer = Writer(settings, self._resolver, job_store, clock, summariser, summary_models)
        self._flusher = flusher = Flusher(journal, steps, jobs, job_store, writer, booter)
        self._drafts = Drafts(journal, steps, jobs, job_store, writer, flusher)
        self._compactor = Compactor(journal, settings.compaction, meter, self._drafts, writer, warn)
        self._pruner = Pruner(journal, settings, meter, pruning)
        self._recaller = Recaller(journal, settings.recall, meter, booter, steps, jobs, warn)
        self._resets = TimedResets(lines, config.session.reset)
        idle_seconds = 60 * settings.compaction.memory_flush.idle_minutes
        self._schedule = FlushSchedule(lines, booter, flusher, jobs, idle_seconds, partial(self._read, MAIN))
        self._turns = Turns(
            lines,
            jobs,
            booter=booter,
            meter=meter,
            resets=self._resets,
            pruner=self._pruner,
            compactor=self._compactor,
            recaller=self._recaller,
            schedule=self._schedule,
            writer=writer,
            warn=warn,
            compacts=settings.compaction.enabled,
        )
        self.overview = self._overview()

    # A turn

    def access(self, model_id: str, wire: Wire, endpoint: Endpoint | None, grant: Grant | None = None) -> Access:
        endpoint = endpoint or (self._client.endpoint(wire) if self._client else None)
        model, server = self._resolver.describe(model_id, endpoint), origin(endpoint.url) if endpoint else ""
        return Access(model=model, wire=wire, endpoint=endpoint, server=server, grant=grant or self._grant)

    def request(
        self,
        body: Json,
        wire: Wire,
        endpoint: Endpoint | None = None,
        sender: Sender = _ANYONE,
        grant: Grant | None = None,
    ) -> Request:
        envelope, history = wire.split(body)
        access = self.access(str(envelope.get("model") or ""), wire, endpoint, grant)
        return Request(body=body, wire=wire, envelope=envelope, history=history, access=access, sender=sender)

    async def prepare(self, request: Request) -> Turn:
        """Return the turn to send. This waits for a model only if the request cannot fit without a summary."""
        await self._discover(request.access)
        waits = 0
        while isinstance(outcome := await self._steps.run(self._turns.prepare, request, waits < _MAX_WAITS), Job):
            logger.info("Session %s waits for a summary, since its request cannot fit without one", self.key)
            self._events.announce(Waiting())
            await threads.result_of(outcome.ended)
            waits += 1
        return outcome

    def record(self, turn: Turn, wire: Wire, reply: Reply, *, is_announced: bool = False) -> Future[list[Message]]:
        """Log a reply, whether or not the caller waits for that. One that `is_announced` carries the turn's notice."""
        return self._steps.submit(self._turns.record, turn, wire, reply, is_announced)

    def abandon(self, request: Request, *, was_accepted: bool) -> Future[None]:
        """Note that a request has ended with no reply to log."""
        return self._steps.submit(self._turns.end, request, [], was_accepted)

    async def recover(self, turn: Turn, fault: Fault) -> Turn | None:
        """Learn from a rejection and return a turn that differs as it must, or None if Onward cannot help."""
        request, retry, may_retry = turn.request, None, turn.attempt < _MAX_ATTEMPTS
        if may_retry and fault.kind == "stale_thinking":
            await self._steps.run(self._journal.append, Strip(anchor=turn.head))
            stripped = await self.prepare(request)
            retry = stripped if stripped.payloads != turn.payloads else None
        elif fault.kind == "output_cap" and fault.limit and fault.limit < turn.output_cap:
            request.access.limits_of(request.access.model).learn(fault, turn.size_bytes, turn.media)
            retry = await self.prepare(request) if may_retry else None
        elif may_retry and fault.is_about_size and self.settings.compaction.enabled:
            retry = await self._shrunk(turn, fault)
        return replace(retry, request=request, attempt=turn.attempt + 1) if retry else None

    async def _shrunk(self, turn: Turn, fault: Fault) -> Turn | None:
        """Try again with a guess at the limits, which other requests are spared unless it helps."""
        access = turn.request.access
        limits = access.limits_of(access.model)
        guess = limits.learn_facts(fault, turn.size_bytes, turn.media)
        if fault.input_tokens:
            await self._steps.run(self._turns.record_rejection, turn, fault.input_tokens)
        for tried in (guess, guess._replace(ceiling=turn.tokens * _GUESSED_PERCENT // 100)):
            retry = await self.prepare(replace(turn.request, access=replace(access, guess=tried)))
            if retry.is_smaller_than(turn):
                limits.adopt(tried)
                return retry
        return None

    async def _discover(self, access: Access) -> None:
        """Ask the model's server for its limits, if that is due."""
        servers, endpoint = access.grant.servers, access.endpoint
        if servers.knows(access.model):
            return
        if endpoint is None and self._resolver.is_named(access.model):
            with suppress(ConfigError):
                endpoint = self._resolver.reach(access.model, wire=access.wire).endpoint
        await threads.with_loop(servers.discover(access.model, endpoint))

    # A request that calls no model, such as a chat command

    async def present(self, request: Request, *, admits: bool = True) -> Scope:
        """Log a request's messages without making it fit, and return its line. With none, that is the main line.

        Unless it `admits` the request, its end user is not checked and its server is not asked for its limits.
        """

        def step() -> Scope:
            self._journal.catch_up()
            if admits:
                self._turns.admit(request)
            if request.history or request.sender.uses_log or self._lines.main_line.is_new:
                return Scope(self._turns.place(request), request.access)
            self._booter.locate()
            return Scope(self._lines.main(), self._lines.main_access(request.access))

        if admits:
            await self._discover(request.access)
        return await self._steps.run(step)

    async def answer(self, request: Request, scope: Scope, text: str, change: Answered | None) -> int:
        """Note Onward's own answer to a command, and return the context's size."""

        def step(reading: Reading) -> int:
            if change:
                self._journal.append(change)
            self._turns.end(request, [Message.of("assistant", [text_part(text)], {})], False, reading.line)
            return reading.tokens

        return await self._act(scope, step)

    # The owner's actions

    async def compact(self, ask: Compaction, scope: Scope = MAIN) -> Report:
        """Compact now. If no summary can be had, raise SummaryError and leave the conversation as it is."""
        begun = await self._act(scope, partial(self._compactor.begin_manual, ask=ask))
        if isinstance(begun, Report):
            return begun
        draft = await begun.job.result()
        return await self._act(scope, partial(self._compactor.end_manual, draft=draft, may_grow=begun.may_grow))

    async def excerpt(self, scope: Scope) -> bool:
        """Shorten the newest round if it leaves no room for a checkpoint, and return whether it did."""
        return await self._act(scope, lambda reading: self._pruner.excerpt(reading) is not reading)

    async def pin(self, text: str, scope: Scope = MAIN, *, deferred: bool = False) -> str:
        return await self._act(scope, partial(controls.pin, self._journal, text=text, deferred=deferred))

    async def unpin(self, text: str | None, scope: Scope = MAIN, *, deferred: bool = False) -> str:
        return await self._act(scope, partial(controls.unpin, self._journal, text=text, deferred=deferred))

    async def undo(self, scope: Scope = MAIN) -> str | None:
        def step(reading: Reading) -> str | None:
            if undone := controls.undo(self._journal, reading):
                self._meter.publish(self._meter.again(reading))
            return undone

        return await self._act(scope, step)

    async def reset(self, scope: Scope = MAIN, *, patient: bool = False, in_history: bool = False) -> str:
        """Hide everything so far, and say what became of its flush. Only if `patient` is a slow one waited for."""

        def step(reading: Reading) -> tuple[Job[int] | None, bool]:
            if in_history:
                controls.reset_branch(self._journal, reading)
            else:
                controls.reset_session(self._journal, reading, self._lines.rival_heads)
            job = self._schedule.flush(reading, asked=True)
            self._meter.publish(self._meter.again(reading))
            return job, reading.limits.one_slot

        job, has_one_slot = await self._act(scope, step)
        if job is None:
            return ""
        # On a server with one slot, the next message would wait for the flush anyway.
        await threads.end_of(job.ended, None if patient or has_one_slot else _FLUSH_WAIT_SECONDS)
        if not job.ended.done() or job.is_cancelled:
            return "Notes on them are still being written."
        try:
            return f"Saved {counted(await job.result(), 'new note')} to the workspace."
        except OnwardError as error:
            return str(error)

    async def flush(self, scope: Scope = MAIN) -> int:
        """Flush whatever has not been, and return the number of new notes."""
        job = await self._act(scope, partial(self._schedule.flush, asked=True))
        self.require_flush()
        return await job.result() if job else 0

    def require_flush(self) -> None:
        if not self.overview.flushes:
            raise InputError("This agent has no memory flush. Give it a workspace, and leave memoryFlush.enabled on.")

    async def vet(self, claims: list[Claim], scope: Scope) -> list[str]:
        """Turn an agent's notes into lines that may be saved."""
        gleaner, branch = await self._act(scope, lambda reading: (reading.view.gleaner, reading.view.branch.snapshot()))
        return await threads.in_thread(vetted, claims, gleaner, branch, len(branch))

    async def note(self, notes: list[str]) -> int:
        return await self._flusher.note(notes)

    async def recall(self, query: str, scope: Scope = MAIN) -> str:
        return await self._recaller.search(query, partial(self._read, scope))

    async def publish(self, scope: Scope = MAIN) -> None:
        await self._act(scope, self._meter.publish)

    async def append(self, *turns: logged_chat.Said) -> None:
        await self._steps.run(logged_chat.append, self._lines, turns)

    async def withdraw(self, count: int) -> None:
        await self._steps.run(logged_chat.withdraw, self._lines, count)

    # Reading

    async def status(self, scope: Scope = MAIN) -> Status:
        def step(reading: Reading) -> Status:
            preparing, workspace = self._drafts.under_way(reading.view) is not None, self._booter.workspace
            status = reports.status(self.key, reading, self._journal.log, self.warnings, preparing=preparing)
            return replace(status, workspace=str(workspace.folder)) if workspace else status

        return await self._act(scope, step)

    async def context(self, scope: Scope = MAIN) -> Breakdown:
        return await self._act(scope, partial(reports.breakdown, settings=self.settings))

    async def usage(self, scope: Scope = MAIN) -> Bill:
        return await self._act(scope, partial(reports.bill, self._journal.log))

    async def history(self, reader: Callable[[History], T], scope: Scope = MAIN) -> T:
        return await self._steps.run(lambda: self._lend(reader, scope))

    def history_now(self, reader: Callable[[History], T]) -> T:
        """Do as `history` does, for a caller that is not on an event loop."""
        return self._steps.run_now(lambda: self._lend(reader, MAIN))

    @property
    def warnings(self) -> list[str]:
        return list(self._events.warnings)

    @property
    def is_summarising(self) -> bool:
        return bool(self._jobs.running(SUMMARY))

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs.running())

    @property
    def is_busy(self) -> bool:
        return self._steps.is_busy or self.has_jobs

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call a listener with each event, until the function that is returned is called."""

        def unsubscribe() -> None:
            self._events.tell()
            self._events.listeners.remove(listener)

        self._events.listeners.append(listener)
        return unsubscribe

    # Opening and closing

    async def open(self, owner: Owner | None = None) -> None:
        """Bring `overview` up to date, if the session has not been read yet or has passed to this owner."""
        if not self._is_open or owner not in (None, self.overview.owner):
            await self._steps.run(self._booter.locate)

    def leave(self) -> None:
        """Start the flush that would have come once the session was idle."""
        if self.overview.is_flush_pending:
            self._steps.submit(self._schedule.leave)

    async def wait(self) -> None:
        """Return when no step or job is left."""
        await self._steps.drained()
        await self._jobs.wait()
        self._events.tell()

    async def close(self, *, wait: bool, flush_seconds: float | None = None) -> None:
        """Stop all work, first letting it finish if `wait`. With `flush_seconds`, flush and wait so long for that."""
        try:
            if flush_seconds is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(flush_seconds):
                        await self._steps.drained()
                        self.leave()
                        await self._steps.drained()
                        await self._jobs.wait(FLUSH)
            if wait:
                await self.wait()
        finally:
            self._jobs.cancel()
        await self._jobs.wait()
        await self._steps.drained()

    # Steps

    async def _act(self, scope: Scope, action: Callable[[Reading], T]) -> T:
        return await self._steps.run(lambda: action(self._read(scope)))

    def _read(self, scope: Scope) -> Reading:
        self._journal.catch_up()
        if (line := scope.line) is None:
            self._booter.locate()
            check_admitted(self._journal, scope.user)
            line = self._lines.lane(scope.lane) if scope.lane else self._lines.main()
        access = scope.access or self._lines.main_access()
        if scope.is_owner:
            access = replace(access, grant=access.grant._replace(permit=always))
        return self._meter.read(line, access, scope.budget)

    def _lend(self, reader: Callable[[History], T], scope: Scope) -> T:
        self._journal.catch_up()
        return reader(History(self._lines, self.settings, self._resets, partial(self._read, scope)))

    @contextmanager
    def _around_step(self) -> Iterator[None]:
        try:
            if not self._is_open:
                self._journal.catch_up(is_first=True)
                self.overview, self._is_open = self._overview(), True
            yield
        finally:
            self.overview = self._overview()

    def _overview(self) -> Overview:
        main, booter = self._lines.main_line, self._booter
        return Overview(
            owner=booter.owner,
            workspace=booter.workspace,
            flushes=booter.flushes,
            is_flush_pending=self._schedule.is_pending,
            envelope=main.envelope,
            is_new=main.is_new,
            is_established=main.is_established,
            has_endpoint=main.endpoint is not None,
            weight_bytes=self._lines.weight_bytes,
        )
