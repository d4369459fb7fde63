"""One request on its way to the provider."""

from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from onward.core.entries import Call
from onward.core.jsontext import Json
from onward.core.usage import Usage
from onward.history.envelope import Envelope
from onward.history.line import Line
from onward.models.catalog import Model
from onward.models.http import Endpoint
from onward.wire.base import Wire

if TYPE_CHECKING:
    from onward.engine.measure import Reading


class Sender(NamedTuple):
    """What a door knows of a request's client.

    `user` is the end user that a program gave with its session's name, and None if the door chose the session by its
    person. A client that `may_be_partial` has named its session, and may send only its newest turn.
    """

    user: str | None = None
    may_be_partial: bool = False


class Request(Struct, frozen=True, kw_only=True):
    """What a client asked for. `client` is how it reaches its provider, if Onward can use that too.

    One that `is_parsed` from bytes is Onward's own, so its messages need be neither copied nor watched for changes.
    """

    body: Json
    wire: Wire
    model: Model
    envelope: Json
    history: list[Any]
    client: Endpoint | None
    is_parsed: bool = False
    sender: Sender = Sender()


class Turn(Struct, frozen=True, kw_only=True):
    """`body` is what to send: the request's own object if nothing had to change. `payloads` are its durable history."""

    request: Request
    body: Json
    envelope: Envelope
    line: Line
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
    added_tokens: int
    dropped: int
    is_one_turn: bool
    attempt: int = 1

    @classmethod
    def of(cls, request: Request, line: Line, reading: "Reading", *, last: Call | None, born: int, at: float) -> "Turn":
        view, wire = reading.view, request.wire
        if reading.envelope.appendix:
            body = wire.join(reading.envelope.given, view.payloads)
        elif view.payloads == line.presented.payloads:
            body = request.body
        else:
            body = wire.join(request.envelope, view.payloads)
        if cap := reading.output_cap():
            body = wire.with_output_cap(body, cap)
        return cls(
            request=request,
            body=body,
            envelope=reading.envelope,
            line=line,
            payloads=view.payloads[: len(view.payloads) - len(view.branch.transient)],
            model=reading.model,
            head=view.branch.head,
            born=born,
            revision=view.state.revision,
            basis=view.state.basis,
            estimated=reading.estimated,
            tokens=reading.tokens,
            output_cap=cap or reading.envelope.output_cap or 0,
            cache_seconds=wire.cache_seconds(body) or reading.model.traits.cache_seconds,
            size_bytes=view.totals.size_bytes + reading.envelope.size_bytes,
            media=view.totals.media,
            at=at,
            added_tokens=_added_tokens(reading, last),
            dropped=line.dropped,
            is_one_turn=line.is_one_turn,
        )

    def call(self, usage: Usage | None, *, credible: bool) -> Call:
        return Call(
            at=self.at,
            head=self.head,
            model=self.model.ref,
            revision=self.revision,
            estimated_tokens=self.estimated,
            cache_seconds=self.cache_seconds,
            added_tokens=self.added_tokens,
            setup=self.envelope.checksum,
            usage=usage,
            credible=credible,
            dropped=self.dropped,
            is_one_turn=self.is_one_turn,
            cost_usd=self.model.cost_usd(usage) if usage else None,
        )

    def is_smaller_than(self, other: "Turn") -> bool:
        return (self.estimated, self.size_bytes, self.output_cap) < (
            other.estimated,
            other.size_bytes,
            other.output_cap,
        )


def _added_tokens(reading: "Reading", last: Call | None) -> int:
    view = reading.view
    if last is None or last.revision == view.state.revision:
        return 0
    return reading.scale.part(sum(each.text_tokens for each in view.branch.messages[view.branch.end_of(last.head) :]))


class Cached(Struct, frozen=True):
    """A turn that the provider answered, with usage that shows a cache."""

    turn: Turn
    usage: Usage
    thought: bool
