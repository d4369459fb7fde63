"""One request on its way to the provider."""

from msgspec import Struct

from onward.core.entries import Call
from onward.core.jsontext import Json
from onward.core.usage import Usage
from onward.engine.measure import Reading
from onward.history.envelope import Envelope
from onward.history.line import Line
from onward.history.request import Cached, Request


class Turn(Struct, frozen=True, kw_only=True):
    """`body` is what to send: the request's own object if nothing had to change. `payloads` are its durable history."""

    request: Request
    body: Json
    envelope: Envelope
    line: Line
    """For `record` to hand back to a step. A door must not look into it."""
    notice: str
    payloads: list[Json]
    head: int
    born: int
    revision: int
    basis: int
    estimated_tokens: int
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
    def of(cls, request: Request, reading: Reading, *, last: Call | None, born: int, at: float) -> "Turn":
        view, wire, line = reading.view, request.wire, reading.line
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
            notice=line.notice,
            head=view.branch.head,
            born=born,
            revision=view.state.revision,
            basis=view.state.basis,
            estimated_tokens=reading.estimated_tokens,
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
        model = self.request.access.model
        return Call(
            at=self.at,
            head=self.head,
            model=model.ref,
            revision=self.revision,
            estimated_tokens=self.estimated_tokens,
            cache_seconds=self.cache_seconds,
            added_tokens=self.added_tokens,
            setup=self.envelope.checksum,
            usage=usage,
            credible=credible,
            dropped=self.dropped,
            is_one_turn=self.is_one_turn,
            cost_usd=model.cost_usd(usage) if usage else None,
        )

    def cached(self, usage: Usage, *, thought: bool) -> Cached:
        return Cached(
            model=self.request.access.model,
            envelope=self.envelope,
            payloads=self.payloads,
            head=self.head,
            basis=self.basis,
            at=self.at,
            cache_seconds=self.cache_seconds,
            usage=usage,
            thought=thought,
        )

    def is_smaller_than(self, other: "Turn") -> bool:
        mine, others = ((each.estimated_tokens, each.size_bytes, each.output_cap) for each in (self, other))
        return mine < others


def _added_tokens(reading: Reading, last: Call | None) -> int:
    view = reading.view
    if last is None or last.revision == view.state.revision:
        return 0
    return reading.scale.part(sum(each.text_tokens for each in view.branch.messages[view.branch.end_of(last.head) :]))
