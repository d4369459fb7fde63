"""A request as the engine takes it, and what is remembered of one that the provider has cached."""

from typing import Any, NamedTuple

from msgspec import Struct

from onward.core.jsontext import Json
from onward.core.usage import Usage
from onward.history.envelope import Envelope
from onward.history.reply_digests import Traces
from onward.models.access import Access
from onward.models.catalog import Model
from onward.wire.base import Wire


class Sender(NamedTuple):
    """What a door knows of a request's client.

    `user` is the end user that a program gave with its session's name, and None if the door chose the session.
    A client that `may_be_partial` has named its session, and may send only its newest turn. One that `uses_log` has
    no history but the stored main line. With `traces`, the reply is noted so that a later request can be traced here.
    """

    user: str | None = None
    may_be_partial: bool = False
    uses_log: bool = False
    traces: Traces | None = None


class Request(Struct, frozen=True, kw_only=True):
    """What a client asked for, split into its envelope and its history.

    One that `is_parsed` from bytes is Onward's own, so its messages need be neither copied nor watched for changes.
    """

    body: Json
    wire: Wire
    envelope: Json
    history: list[Any]
    access: Access
    sender: Sender
    is_parsed: bool = False


class Cached(Struct, frozen=True, kw_only=True):
    """A request whose usage showed a cache, with all that a summary needs to share that cache."""

    model: Model
    envelope: Envelope
    payloads: list[Json]
    head: int
    basis: int
    at: float
    cache_seconds: int
    usage: Usage
    thought: bool
