"""`onward.wrap`, for the official Anthropic and OpenAI clients."""

import inspect
from dataclasses import dataclass
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

import httpx2

from onward.config import ConfigSource
from onward.core.errors import InputError, StoreError
from onward.core.limits import parse_body
from onward.core.pruning import PruningPolicy
from onward.integrations.transport import AsyncTransport, Carrier, SyncTransport
from onward.integrations.unnamed import Conversations
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.pool import StoreSource
from onward.session.relay import Relay
from onward.session.replies import refusal
from onward.session.session import AsyncSession, Session
from onward.summary.custom import SummariserSource
from onward.wire.base import Wire

Client = TypeVar("Client")

_sessions: WeakKeyDictionary[object, Session | AsyncSession] = WeakKeyDictionary()


def wrap(
    client: Client,
    session: str | Session | AsyncSession | None = None,
    *,
    user: str | None = None,
    agent: str | None = None,
    config: ConfigSource = None,
    store: StoreSource = None,
    summariser: SummariserSource | None = None,
    pruning: PruningPolicy | None = None,
    commands: bool = False,
) -> Client:
    """Return a copy of the client whose conversation never runs out of context. The original is not changed.

    `session` is a key, or a session of your own, which then brings all the other settings and is yours to close.
    With none, each request goes to the session that it proves to continue. `user` names the end user.
    With `commands`, a user message such as `/status` is answered by Onward.
    """
    inner = http_client(client)
    kind = AsyncSession if is_async(inner) else Session
    options: dict[str, Any] = {
        "user": user,
        "agent": agent,
        "config": config,
        "store": store,
        "summariser": summariser,
        "pruning": pruning,
    }
    carrier: Carrier
    if session is None:
        carrier = conversations = Conversations(commands=commands, **options)
        session = conversations if is_async(inner) else Session.over(conversations)
    else:
        owned = isinstance(session, str)
        if isinstance(session, str):
            session = kind(session, **options)
        elif not isinstance(session, kind):
            raise InputError(f"This client needs a session key or an onward.{kind.__name__}.")
        elif any(each is not None for each in options.values()):
            raise InputError("A session object brings its own settings. Pass them to it, not to wrap.")
        carrier = _SessionCarrier(session.inner if isinstance(session, Session) else session, owned, commands)
    wrapped = rerouted(client, (AsyncTransport if is_async(inner) else SyncTransport)(inner, carrier))
    _sessions[cast(Any, wrapped)._client] = session
    return wrapped


@dataclass(frozen=True)
class _SessionCarrier:
    session: AsyncSession
    owns_session: bool
    commands: bool

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        try:
            engine = await self.session.engine()
        except StoreError as error:
            return refusal(wire, error)
        sender = self.session.sender._replace(may_be_partial=True)
        return await Relay(engine, wire, request, send, sender, commands=self.commands).run(parse_body(request.body))

    async def release(self) -> None:
        await (self.session.close() if self.owns_session else self.session.wait())


def rerouted(client: Client, transport: SyncTransport | AsyncTransport) -> Client:
    """Return a copy of an SDK client that sends through this transport."""
    inner = http_client(client)
    timeout = httpx2.Timeout(**inner.timeout.as_dict())
    defaults = {"timeout": timeout, "headers": inner.headers.raw, "params": str(inner.params)}
    http: httpx2.Client | httpx2.AsyncClient
    if isinstance(transport, SyncTransport):
        http = httpx2.Client(transport=transport, **defaults)
    else:
        http = httpx2.AsyncClient(transport=transport, **defaults)
    return cast(Client, cast(Any, client).with_options(http_client=http))


def session_of(client: object) -> Any:
    """Return the `Session` of a wrapped client, or the `AsyncSession` of an async one."""
    if (session := _sessions.get(getattr(client, "_client", session_of))) is None:
        raise InputError("This client was not returned by onward.wrap.")
    return session


def is_async(http: Any) -> bool:
    return inspect.iscoroutinefunction(http.send)


def http_client(client: object) -> Any:
    # The SDKs have no public way to get at the HTTP client, which holds the user's proxies and certificates.
    inner = getattr(client, "_client", None)
    if not (hasattr(client, "with_options") and hasattr(inner, "build_request")):
        raise InputError(f"wrap takes an Anthropic or OpenAI client, not {type(client).__name__}. Use onward.Session.")
    if any(cloud in type(client).__name__ for cloud in ("Bedrock", "Vertex", "AWS")):
        raise InputError(
            f"{type(client).__name__} signs or reshapes its requests before wrap sees them. Use onward.Session."
        )
    if inner in _sessions:
        raise InputError("This client is already wrapped. Wrap the original for each session.")
    return inner
