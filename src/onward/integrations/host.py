"""What the framework integrations share: a session for each conversation, reached at the model's HTTP client."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

from onward import threads
from onward.config import ConfigSource, load_config
from onward.core.errors import InputError, StoreError
from onward.core.keys import is_random, key_prefix
from onward.core.limits import parse_body
from onward.core.pruning import PruningPolicy
from onward.engine.engine import Engine
from onward.engine.scope import MAIN
from onward.history.request import Sender
from onward.integrations.crossing import CrossingTransport
from onward.integrations.sdk import http_client, is_async, rerouted
from onward.integrations.transport import SyncTransport
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.people import checked_user, open_named
from onward.session.pool import SessionPool, StoreSource
from onward.session.relay import Relay, closing_later
from onward.session.replies import refusal
from onward.session.session import check_hooks
from onward.session.tools import Toolbox, descriptions, usable_tools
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
        check_hooks(summariser, pruning)
        self._agent = agent or "main"
        tools = {name: descriptions()[name] for name in usable_tools(settings.agent(self._agent))}
        self._usable_tools = {name: (tool["description"], tool["schema"]) for name, tool in tools.items()}
        self._user = user if callable(user) else checked_user(user)
        self._pool = SessionPool(settings, store, summariser=summariser, pruning=pruning)
        self._is_closed = False

    def _route(self, conversation: object, context: object) -> "Conversation":
        user = checked_user(self._user(context)) if callable(self._user) else self._user
        return Conversation(self, str(conversation), user)

    @asynccontextmanager
    async def visit(self, route: "Conversation") -> AsyncIterator[Engine]:
        if self._is_closed:
            raise InputError("This Onward integration is closed. Make a new one with the same store to go on.")
        name = route.conversation
        if name.startswith("agent:"):
            name = key_prefix(self._agent) + name  # An id that looks like a session key is still only an id.
        store = await self._pool.store()
        with self._pool.holding(
            await store.run(open_named, store, name, self._agent, route.user, time.time())
        ) as engine:
            yield engine

    def wait(self) -> None:
        """Block until no summary or flush is being written."""
        threads.run(self._pool.wait())

    def close(self) -> None:
        """Finish and save background work."""
        self._is_closed = True
        threads.run(self._pool.close(wait=True))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class Conversation:
    """The conversation that a run belongs to."""

    host: Host
    conversation: str
    user: str
    is_named: bool = True
    """Whether the program gave the conversation its id."""

    async def call_tool(self, name: str, arguments: object) -> str:
        return await threads.on_loop(threads.own_loop(), self._call_tool(name, arguments))

    async def _call_tool(self, name: str, arguments: object) -> str:
        async with self.host.visit(self) as engine:
            outcome = await Toolbox(engine, MAIN).call(name, arguments)
            assert outcome, f"{name} is not one of Onward's tools"
            return outcome.text


def routed(model: object, client: Any, find_route: Callable[[], Conversation | None]) -> Any:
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
    find_route: Callable[[], Conversation | None]

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        if (route := self.find_route()) is None:
            return await send(request)
        async with AsyncExitStack() as stack:
            try:
                engine = await stack.enter_async_context(route.host.visit(route))
            except StoreError as error:
                return refusal(wire, error)
            # Ids such as "1" recur from run to run, and a framework that keeps no history then begins afresh.
            is_same_run = engine.overview.has_endpoint or is_random(route.conversation)
            sender = Sender(route.user, may_be_partial=route.is_named and is_same_run)
            reply = await Relay(engine, wire, request, send, sender).run(parse_body(request.body))
            stack.push_async_callback(reply.close)
            return closing_later(stack, reply)

    async def release(self) -> None:
        """The sessions outlive each client."""
