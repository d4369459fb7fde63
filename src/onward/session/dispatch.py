"""Taking each of many callers' requests to the session that it continues."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import lru_cache

from onward import threads
from onward.core.errors import OnwardError
from onward.core.jsontext import Json
from onward.engine.engine import Engine
from onward.history.envelope import Envelope
from onward.history.request import Sender
from onward.models.access import Credential
from onward.models.http import HttpReply, HttpRequest, Send, origin
from onward.session.bypass import bypass
from onward.session.callers import Caller
from onward.session.finder import Finder
from onward.session.pool import SessionPool
from onward.session.relay import Relay, closing_later, endpoint_of
from onward.session.replies import SESSION_HEADER, pass_through, refusal, with_headers
from onward.store.directory import Directory, Found
from onward.wire.base import Wire

_KNOWN_CREDENTIALS = 1_024

OnFound = Callable[[Engine, Finder], Awaitable[None]]


class Dispatcher:
    """`on_found` is shown each request's session before the request goes to it."""

    def __init__(self, pool: SessionPool, *, commands: bool, on_found: OnFound | None = None) -> None:
        self._pool = pool
        self._commands = commands
        self._on_found = on_found
        self._credential: Callable[[bytes], Credential] = lru_cache(_KNOWN_CREDENTIALS)(lambda digest: Credential())
        self._relays: dict[Relay, Credential] = {}
        """Those that are under way, or whose reply is still being logged."""

    async def relay(self, caller: Caller, wire: Wire, request: HttpRequest, body: Json, send: Send) -> HttpReply:
        if wire.is_server_managed(body):
            return await pass_through(request, send)
        async with AsyncExitStack() as stack:
            try:
                return closing_later(stack, await self._converse(stack, caller, wire, request, body, send))
            except OnwardError as error:
                return refusal(wire, error)

    async def _converse(
        self, stack: AsyncExitStack, caller: Caller, wire: Wire, request: HttpRequest, body: Json, send: Send
    ) -> HttpReply:
        store = await self._pool.store()
        directory, finder = Directory(store), Finder(self._pool, caller, wire, body)
        credential = self._credential(directory.digest(caller.credential or ""))
        grant = credential.grant(is_trusted=caller.trusted)
        if not (caller.key or caller.hint):
            # A stream may end before its reply is logged, and that reply may be all that proves this request's session.
            for logged in [each.logged for each, sender in list(self._relays.items()) if sender is credential]:
                if logged and not logged.done():
                    await threads.end_of(logged)
        try:
            # Not on the store's workers, which it would take up while it waits to read a busy session.
            session, traces = await threads.in_thread(lambda: (finder.find(), finder.traces))
        except OnwardError:
            raise
        except Exception as bug:
            named = await store.run(finder.by_name)
            found = stack.enter_context(self._pool.holding(named)) if named else None
            reply = await bypass(bug, found, endpoint_of(wire, request, send), grant, request, commands=self._commands)
            stack.push_async_callback(reply.close)
            return _naming(named, reply) if named else reply
        if session.program != caller.program:
            await store.run(directory.set_program, session.id, caller.program)
            session = session._replace(program=caller.program)
        while self._pool.get(session).session.program != caller.program:  # That program's settings apply from now on.
            await self._pool.drop(session.id)
        engine = stack.enter_context(self._pool.holding(session))
        await engine.open(finder.identity.owner)
        if self._on_found:
            await self._on_found(engine, finder)
        if engine.overview.flushes and engine.overview.is_new:
            self._flush_predecessor(engine, finder.envelope, is_named=bool(caller.key or caller.hint))
        sender = Sender(may_be_partial=caller.may_be_partial, traces=traces)
        relay = Relay(engine, wire, request, send, sender, commands=self._commands, grant=grant)
        self._relays[relay] = credential
        stack.push_async_callback(self._end, relay)
        reply = await relay.run(body)
        stack.push_async_callback(reply.close)
        if relay.was_accepted:
            credential.accepted_by.add(origin(request.url))
            if finder.identity.awaits_acceptance:
                await store.run(finder.identity.accepted, session.id)
        return _naming(session, reply)

    async def _end(self, relay: Relay) -> None:
        if relay.logged:
            relay.logged.add_done_callback(lambda _: self._relays.pop(relay))
        else:
            del self._relays[relay]
        await relay.end()

    def _flush_predecessor(self, engine: Engine, envelope: Envelope, *, is_named: bool) -> None:
        """A client that begins a new conversation has usually left its last one, whose notes it will need."""
        mine = (engine.overview.owner, engine.overview.workspace)
        others = (each for each in reversed(self._pool.engines) if each is not engine)
        last = next((each for each in others if (each.overview.owner, each.overview.workspace) == mine), None)
        if last and (is_named or envelope.instruction_tokens) and envelope.resembles(last.overview.envelope):
            last.leave()


def _naming(session: Found, reply: HttpReply) -> HttpReply:
    return with_headers(reply, {SESSION_HEADER: session.key.encode("ascii", "backslashreplace").decode()})
