"""How a request reaches its model, and what may be spent on its behalf."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple

from msgspec import Struct

from onward.core.errors import SummaryError
from onward.models.calls import CallError, call_model
from onward.models.catalog import Model
from onward.models.http import Endpoint, origin
from onward.models.requests import cold_request
from onward.models.resolver import Target
from onward.models.server import Guess, Limits, Servers
from onward.wire.base import Wire

_PROBE_SECONDS = 60

Permit = Callable[[Target | None], Awaitable[None]]
"""Is given the conversation's own model, and raises SummaryError if the keys in the settings may not be spent."""


async def always(own: Target | None) -> None:
    """The permit of the owner, and of a program that uses the library."""


class Grant(NamedTuple):
    """What is known of the servers that a credential reaches, and the check before any other key is spent."""

    servers: Servers
    permit: Permit


class Access(Struct, frozen=True, kw_only=True):
    """A conversation's model, and its `endpoint` with the client's credential if Onward has that.

    `server` is where the conversation is known to go. A `guess` stays here until it has helped a retry.
    """

    model: Model
    wire: Wire
    endpoint: Endpoint | None
    server: str
    grant: Grant
    guess: Guess | None = None

    @property
    def own(self) -> Target | None:
        return Target(model=self.model, endpoint=self.endpoint) if self.endpoint else None

    @property
    def limits(self) -> Limits:
        """The model's limits for this request: with a guess, a private copy."""
        limits = self.limits_of(self.model)
        return replace(limits, **self.guess._asdict()) if self.guess else limits

    def limits_of(self, model: Model) -> Limits:
        return self.grant.servers.limits(model)


class Credential:
    """What a gateway has learned through one client's credential."""

    def __init__(self) -> None:
        self.accepted_by: set[str] = set()
        self._servers = Servers()

    def grant(self, *, is_trusted: bool) -> Grant:
        return Grant(self._servers, always if is_trusted else self._verify)

    async def _verify(self, own: Target | None) -> None:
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
