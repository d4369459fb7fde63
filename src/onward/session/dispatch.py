"""Many callers' sessions behind one door."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import lru_cache

from msgspec.structs import replace

from onward.config import Config
from onward.core.errors import InputError, OnwardError, SummaryError
from onward.core.jsontext import Json
from onward.core.message import Message
from onward.engine import controls
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.engine.reports import Report
from onward.engine.turn import Sender
from onward.gateway.body_cache import Bodies
from onward.history.envelope import Envelope
from onward.history.reply_digests import Traces
from onward.models.calls import CallError, call_model
from onward.models.http import Endpoint, HttpReply, HttpRequest, Send, origin
from onward.models.requests import cold_request
from onward.models.resolver import Target
from onward.models.server import Servers
from onward.session.callers import Caller
from onward.session.commands import Outcome
from onward.session.finder import Finder
from onward.session.pool import OpenSessions
from onward.session.relay import Relay, bypass, pass_through, refusal, with_headers
from onward.session.tools import Toolbox
from onward.store import Store
from onward.store.directory import Directory, Found
from onward.store.replies import Replies
from onward.wire.base import Wire

_KNOWN_CREDENTIALS = 1_024
_PROBE_SECONDS = 60

SESSION_HEADER = "x-onward-session"


OnFound = Callable[[Engine, Finder], Awaitable[None]]


class _Known:
    """What has been learned through one credential."""

    def __init__(self) -> None:
        self.servers = Servers()
        self.accepted_by: set[str] = set()

    async def verify(self, own: Target | None) -> None:
        """Let a caller spend the gateway's own keys only once its provider has accepted the caller's."""
        if own is None:
            raise SummaryError("not used until the client's own credential is accepted. Send a turn first")
        if origin(own.endpoint.url) in self.accepted_by:
            return
        try:
            await call_model(own.endpoint, cold_request(own, "Answer in one word.", "Ready?", 16, {}), _PROBE_SECONDS)
        except CallError as error:
            raise SummaryError(f"not used until the client's own credential is accepted ({error})") from error
        self.accepted_by.add(origin(own.endpoint.url))


class Switchboard:
    def __init__(
        self,
        config: Config,
        store: Store,
        clock: Callable[[], float] = time.time,
        new_engine: Callable[..., Engine] = Engine,
        *,
        commands: bool = True,
    ) -> None:
        self.config = config
        self._commands = commands
        self.bodies = Bodies(clock)
        self.store = store
        self._clock = clock
        self._directory = Directory(store)
        self.sessions = OpenSessions(config, store, clock, new_engine)
        self._engines = self.sessions.engines
        self._known: Callable[[bytes], _Known] = lru_cache(_KNOWN_CREDENTIALS)(lambda credential: _Known())

    async def relay(
        self, caller: Caller, wire: Wire, request: HttpRequest, body: Json, send: Send, on_found: OnFound | None = None
    ) -> HttpReply:
        """`on_found` is shown the session that was found, before the request goes to it."""
        if wire.is_server_managed(body):
            return await pass_through(request, send)
        async with AsyncExitStack() as stack:
            try:
                reply = await self._converse(stack, caller, wire, request, body, send, on_found)
            except OnwardError as error:
                return refusal(wire, error)
            # A streamed reply is logged as it ends, so the visit lasts until then.
            stack.push_async_callback(reply.close)
            return replace(reply, close=stack.pop_all().aclose)

    async def _converse(
        self,
        stack: AsyncExitStack,
        caller: Caller,
        wire: Wire,
        request: HttpRequest,
        body: Json,
        send: Send,
        on_found: OnFound | None,
    ) -> HttpReply:
        finder = Finder(self.store, self._directory, self.sessions, self._clock, caller, wire, body)
        try:
            session, traces = await finder.find(), finder.traces
        except OnwardError:
            raise
        except Exception as bug:
            named = finder.by_name()
            found = await stack.enter_async_context(self.sessions.visit(named)) if named else None
            client = Endpoint(wire=wire, url=request.url, headers=request.headers, send=send)
            reply = await bypass(bug, found, client, request, body, commands=self._commands)
            return _naming(named, reply) if named else reply
        session = self._serving(session, caller.program)
        engine = await stack.enter_async_context(self.sessions.visit(session))
        if engine.memory.owner != finder.identity.owner:
            engine.memory.locate()
        if on_found:
            await on_found(engine, finder)
        if engine.memory.flushes and engine.conversation.main.is_new:
            self._flush_predecessor(engine, finder.envelope, is_named=bool(caller.key or caller.hint))
        known = self._known(self._directory.digest(caller.credential or ""))
        engine.meter.servers = known.servers
        engine.author.permit = None if caller.trusted else known.verify
        on_reply = self._reply_noter(stack, engine, traces, lambda: relay.was_accepted)
        sender = Sender(may_be_partial=caller.may_be_partial)
        relay: Relay = Relay(engine, wire, request, send, commands=self._commands, sender=sender, on_reply=on_reply)
        reply = await relay.run(body)
        if relay.was_accepted:
            known.accepted_by.add(origin(request.url))
            finder.identity.accepted(session.id)
        return _naming(session, reply)

    def _serving(self, session: Found, program: str) -> Found:
        """Record the program that a session serves, whose settings apply to it from now on."""
        if session.program == program:
            return session
        self._directory.set_program(session.id, program)
        if engine := self.sessions.close(session.id):
            engine.cancel()
        return session._replace(program=program)

    def _reply_noter(
        self, stack: AsyncExitStack, engine: Engine, traces: Traces, was_accepted: Callable[[], bool]
    ) -> Callable[[list[Message]], None]:
        """Return what notes a request's reply. One that ends without a reply leaves its question as the last mark."""
        conversation, noted = engine.conversation, False

        def note(reply: list[Message]) -> None:
            nonlocal noted
            noted = True
            marks = traces.answered_by(reply, was_accepted=was_accepted())
            Replies(self.store).note(conversation.id, marks, self._clock(), is_main=conversation.line.is_main)

        def end() -> None:
            if not noted:
                with suppress(OnwardError):  # The client has the request's own error.
                    note([])

        stack.callback(end)
        return note

    async def compact(self, key: str, ask: Compaction) -> Report:
        async with self._for_owner(key) as engine:
            return await controls.compact(engine, ask)

    async def reset(self, key: str) -> str:
        async with self._for_owner(key) as engine:
            return await controls.reset(engine, patient=True)

    async def call_tool(self, handle: str, name: str, arguments: Json) -> Outcome:
        """Run an agent's tool in the session that was given this handle."""
        if (found := self._directory.by_handle(handle.strip())) is None:
            raise InputError(
                "That is not a session handle. Give the one in <onward-session> in your instructions. "
                "If there is none, this conversation does not go through Onward's gateway."
            )
        async with self.sessions.visit(found[0]) as engine:
            engine.follow_lane(found[1])
            outcome = await Toolbox(engine).call(name, arguments)
        if outcome is None:
            raise InputError(f'There is no tool "{name}".')
        return outcome

    async def forget(self, key: str) -> None:
        self.bodies.clear()
        if (session := self._directory.by_key(key)) and (engine := self.sessions.close(session.id)):
            engine.cancel()
            await engine.wait()

    async def wait(self) -> None:
        await asyncio.gather(*(engine.wait() for engine in self._engines.values()))

    async def close(self, grace_seconds: float = 0) -> None:
        """Give the last flushes some time, then stop. Finished summaries and parts of them are already saved."""
        for engine in self._engines.values():
            engine.flushing.leave()
        if flushes := [job for engine in self._engines.values() for job in engine.flusher.jobs]:
            await asyncio.wait(flushes, timeout=grace_seconds)
        self.cancel()
        await self.wait()

    def cancel(self) -> None:
        for engine in self._engines.values():
            engine.cancel()

    @asynccontextmanager
    async def main_line(self, key: str) -> AsyncIterator[Engine]:
        """Turn to a session's main line, with the session's last credential if it has one."""
        if (session := self._directory.by_key(key)) is None:
            raise InputError(f'There is no session "{key}".')
        async with self.sessions.visit(session) as engine:
            engine.follow_main()
            yield engine

    @asynccontextmanager
    async def _for_owner(self, key: str) -> AsyncIterator[Engine]:
        """What the gateway's owner asks for may spend the gateway's own keys. The session's later work may not."""
        async with self.main_line(key) as engine:
            permit, engine.author.permit = engine.author.permit, None
            try:
                yield engine
            finally:
                engine.author.permit = engine.author.permit or permit

    def _flush_predecessor(self, engine: Engine, envelope: Envelope, *, is_named: bool) -> None:
        """A client that begins a new conversation has usually left its last one, whose notes it will need."""
        same = (each for each in reversed(self._engines.values()) if each is not engine and _are_kin(each, engine))
        last = next(same, None)
        if last and (is_named or envelope.instruction_tokens) and envelope.resembles(last.conversation.main.envelope):
            last.flushing.leave()


def _naming(session: Found, reply: HttpReply) -> HttpReply:
    return with_headers(reply, {SESSION_HEADER: session.key.encode("ascii", "backslashreplace").decode()})


def _are_kin(one: Engine, other: Engine) -> bool:
    return (one.memory.owner, one.memory.workspace) == (other.memory.owner, other.memory.workspace)
