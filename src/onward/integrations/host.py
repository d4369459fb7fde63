"""What the framework integrations share: a session for each conversation, reached at the model's HTTP client."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from msgspec.structs import replace

from onward import threads
from onward.config import ConfigSource, load_config
from onward.core.errors import InputError
from onward.core.keys import is_random, key_prefix
from onward.core.limits import parse_body
from onward.core.pruning import PruningPolicy
from onward.engine.engine import Engine
from onward.engine.turn import Sender
from onward.integrations.crossing import CrossingTransport
from onward.integrations.sdk import http_client, is_async, rerouted
from onward.integrations.transport import SyncTransport
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.people import checked_user, open_named
from onward.session.pool import OpenSessions
from onward.session.relay import Relay
from onward.session.session import Session, StoreSource, store_of
from onward.session.tools import Toolbox
from onward.summary.custom import SummariserSource
from onward.wire.base import Wire


class Host:
    """Serves any number of conversations, from any thread or event loop. The arguments are those of `Session`.

    `user` may also be a function that is given the framework's context of a run, and returns its end user.
    """

    def __init__(
        self,
        *,
        user: str | Callable[[Any], str | None] | None = None,
        agent: str | None = None,
        config: ConfigSource = None,
        store: StoreSource = None,
        summariser: SummariserSource | None = None,
        pruning: PruningPolicy | None = None,
    ) -> None:
        settings = load_config(config)
        with Session(agent=agent, config=settings, store=":memory:", summariser=summariser, pruning=pruning) as sample:
            usable = sample.tools("anthropic-messages")
        self._usable_tools = {each["name"]: (each["description"], each["input_schema"]) for each in usable}
        self._agent = agent or "main"
        self._user = user if callable(user) else checked_user(user)
        self._store, self._owns_store = store_of(store, settings)
        new_engine = partial(Engine, summariser=summariser, pruning=pruning)
        self._open = OpenSessions(settings, self._store, time.time, new_engine)
        self._is_closed = False

    def _route(self, conversation: object, context: object) -> "Route":
        user = checked_user(self._user(context)) if callable(self._user) else self._user
        return Route(self, str(conversation), user)

    @asynccontextmanager
    async def visit(self, route: "Route") -> AsyncIterator[Engine]:
        if self._is_closed:
            raise InputError("This Onward integration is closed. Make a new one with the same store to go on.")
        name = route.conversation
        if name.startswith("agent:"):
            name = key_prefix(self._agent) + name  # An id that looks like a session key is still only an id.
        async with self._open.visit(open_named(self._store, name, self._agent, route.user, time.time())) as engine:
            yield engine

    def wait(self) -> None:
        """Block until no summary or flush is being written."""
        threads.run(self._wait())

    def close(self) -> None:
        """Finish and save background work."""
        threads.run(self._close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def _wait(self) -> None:
        for engine in list(self._open.engines.values()):
            await engine.wait()

    async def _close(self) -> None:
        self._is_closed = True
        await self._wait()
        for session, engine in list(self._open.engines.items()):
            engine.cancel()
            self._open.close(session)
        if self._owns_store:
            self._store.close()


@dataclass(frozen=True)
class Route:
    host: Host
    conversation: str
    user: str
    is_named: bool = True
    """Whether the program gave the conversation its id."""

    async def call_tool(self, name: str, arguments: object) -> str:
        return await threads.on_loop(threads.own_loop(), self._call_tool(name, arguments))

    async def _call_tool(self, name: str, arguments: object) -> str:
        async with self.host.visit(self) as engine:
            engine.follow_main()  # A sub-agent may have made the latest request.
            outcome = await Toolbox(engine).call(name, arguments)
            assert outcome, f"{name} is not one of Onward's tools"
            return outcome.text


def routed(model: object, client: Any, find_route: Callable[[], Route | None]) -> Any:
    """Return a copy of a model's SDK client. Each request takes the route found for it, or else goes as it is."""
    try:
        inner = http_client(client)
        return rerouted(client, (CrossingTransport if is_async(inner) else SyncTransport)(inner, _Router(find_route)))
    except (InputError, TypeError) as error:  # Other vendors' SDKs look alike, but take only the older httpx.
        raise unsupported(model) from error


def unsupported(model: object) -> InputError:
    return InputError(
        f"Onward cannot reach the requests of this {type(model).__name__}. It needs a model that sends them over HTTP "
        "with an Anthropic or OpenAI client: not one for Bedrock or Vertex, nor one that onward.wrap returned. "
        "Use the framework's OpenAI model class with your provider's OpenAI-compatible URL."
    )


@dataclass(frozen=True)
class _Router:
    find_route: Callable[[], Route | None]

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        if (route := self.find_route()) is None:
            return await send(request)
        async with AsyncExitStack() as visit:
            engine = await visit.enter_async_context(route.host.visit(route))
            # Ids such as "1" recur from run to run, and a framework that keeps no history then begins afresh.
            is_same_run = engine.conversation.main.client is not None or is_random(route.conversation)
            sender = Sender(route.user, may_be_partial=route.is_named and is_same_run)
            relay = Relay(engine, wire, request, send, commands=False, sender=sender)
            reply = await relay.run(parse_body(request.body))
            visit.push_async_callback(reply.close)
            return replace(reply, close=visit.pop_all().aclose)  # A stream is logged only when it ends.

    async def release(self) -> None:
        """The sessions outlive each client."""
