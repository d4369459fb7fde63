"""One request on its way to the provider."""

from typing import Any

from msgspec import Struct

from onward.core.jsontext import Json
from onward.core.usage import Usage
from onward.engine.envelope import Envelope
from onward.models.catalog import Model
from onward.models.http import Endpoint
from onward.wire.base import Wire


class Request(Struct, frozen=True, kw_only=True):
    """What a client asked for. `client` is how it reaches its provider, if Onward can use that too."""

    body: Json
    wire: Wire
    model: Model
    envelope: Json
    history: list[Any]
    client: Endpoint | None


class Turn(Struct, frozen=True, kw_only=True):
    """`body` is what to send: the request's own object if nothing had to change."""

    request: Request
    body: Json
    envelope: Envelope
    payloads: list[Json]
    model: Model
    head: int
    born: int
    revision: int
    basis: int
    estimated: int
    tokens: int
    output_cap: int
    cache_seconds: int
    size_bytes: int
    media: int
    at: float
    attempt: int = 1

    def is_smaller_than(self, other: "Turn") -> bool:
        return (self.estimated, self.size_bytes, self.output_cap) < (
            other.estimated,
            other.size_bytes,
            other.output_cap,
        )


class Cached(Struct, frozen=True):
    """A turn that the provider answered, with usage that shows a cache."""

    turn: Turn
    usage: Usage
