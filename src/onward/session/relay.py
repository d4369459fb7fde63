"""Carrying one HTTP request through the engine to its provider, and the answer back."""

from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import AsyncExitStack
from functools import partial

from msgspec.structs import replace

from onward import threads
from onward.core.entries import Checkpoint, Prune
from onward.core.errors import InputError, OnwardError, cause_of
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import parse_body
from onward.core.message import Message
from onward.core.usage import Usage
from onward.engine.engine import Engine
from onward.engine.events import Event
from onward.engine.turn import Turn
from onward.history.request import Request, Sender
from onward.models.access import Grant
from onward.models.http import Endpoint, HttpReply, HttpRequest, Send
from onward.session import commands
from onward.session.bypass import bypass
from onward.session.replies import ACTION_HEADER, pass_through, refusal, with_headers
from onward.session.stream import StreamedReply
from onward.wire.base import Wire
from onward.wire.errors import Fault, classify
from onward.wire.notice import NoticeStream, takes_notice, with_notice

_LOGGING_SECONDS = 0.2
"""The longest that the end of a stream waits for the store. Its reply is logged all the same."""


class Relay:
    """Sends the view in place of a request's history. An overflow is compacted and retried unseen."""

    def __init__(
        self,
        engine: Engine,
        wire: Wire,
        request: HttpRequest,
        send: Send,
        sender: Sender,
        *,
        commands: bool = False,
        grant: Grant | None = None,
    ) -> None:
        self.was_accepted = False
        self.stream: StreamedReply | None = None
        """The provider's answer as far as it has come, if it is streamed."""
        self.whole: Json | None = None
        """Its answer if it is not streamed."""
        self.logged: Future[list[Message]] | None = None
        self._endpoint = endpoint_of(wire, request, send)
        self._engine, self._wire, self._http = engine, wire, request
        self._sender, self._commands, self._grant = sender, commands, grant
        self._unanswered: Request | None = None
        self._is_with_provider = False

    async def run(self, body: Json) -> HttpReply:
        """Return the answer, or an error in the provider's shape. `body` is freshly parsed, and nobody else's."""
        try:
            if self._wire.is_server_managed(body):
                return await pass_through(self._http, self._send)
            return await self.converse(body)
        except OnwardError as error:
            return refusal(self._wire, error)
        except Exception as bug:
            if self._is_with_provider:
                raise  # Each HTTP client has errors of its own, and no call may be paid for twice.
            return await bypass(bug, self._engine, self._endpoint, self._grant, self._http, commands=self._commands)

    async def converse(self, body: Json) -> HttpReply:
        """Return the answer, and raise Onward's own errors."""
        engine, events = self._engine, list[Event]()
        request = engine.request(body, self._wire, self._endpoint, self._sender, self._grant)
        self._unanswered = request = replace(request, is_parsed=True)
        if self._commands and (answered := await commands.answer_request(engine, request)):
            self._unanswered, usage = None, Usage(input_tokens=answered.context_tokens)
            kind, content = self._wire.own_reply(body, answered.text, usage, engine.clock())
            return HttpReply.whole(200, {"content-type": kind, ACTION_HEADER: "command"}, content)
        unsubscribe = engine.subscribe(events.append)
        try:
            turn, reply = await self._call(await engine.prepare(request))
        finally:
            unsubscribe()
        return with_headers(reply, {ACTION_HEADER: _actions(turn, events)})

    async def end(self) -> None:
        """Call once the answer has been closed, or has failed."""
        is_logged = self.logged and not (self.logged.done() and self.logged.exception())
        if self._unanswered and not is_logged:
            noted = self._engine.abandon(self._unanswered, was_accepted=self.was_accepted)
            await threads.end_of(noted, _LOGGING_SECONDS)

    async def _send(self, request: HttpRequest) -> HttpReply:
        self._is_with_provider = True
        return await self._endpoint.send(request)

    async def _call(self, turn: Turn) -> tuple[Turn, HttpReply]:
        outgoing = self._http
        while True:
            sent = outgoing if turn.body is turn.request.body else replace(outgoing, body=to_bytes(turn.body))
            reply, fault = await self._receive(turn, await self._send(sent))
            self._is_with_provider = fault is None
            try:
                retry = await self._engine.recover(turn, fault) if fault else None
            except BaseException:
                await reply.close()
                raise
            if retry is None:
                self.was_accepted = reply.status == 200 and fault is None
                return turn, reply
            await reply.close()
            turn, outgoing = retry, replace(outgoing, headers=self._endpoint.headers)

    async def _receive(self, turn: Turn, reply: HttpReply) -> tuple[HttpReply, Fault | None]:
        notice, self.stream = turn.notice if turn.notice and takes_notice(self._wire, turn.body) else "", None
        if reply.status == 200 and "text/event-stream" in reply.headers.get("content-type", ""):
            record = partial(self._record, turn, notice, _LOGGING_SECONDS)
            self.stream = StreamedReply(self._wire, reply, record, self._unlogged)
            reply, fault = await self.stream.open()
            return replace(reply, chunks=self._announced(notice, reply.chunks)) if notice else reply, fault
        content = await reply.read()
        try:
            body = parse_body(content) if reply.status == 200 else None
        except InputError:
            return HttpReply.whole(reply.status, reply.headers, content), None
        if body is None or body.get("error"):
            return HttpReply.whole(reply.status, reply.headers, content), classify(reply.status, content, reply.headers)
        self.whole = body
        await self._record(turn, notice, None, body)
        if notice and (announced := with_notice(self._wire, body, notice)):
            content = to_bytes(announced)
        return HttpReply.whole(reply.status, reply.headers, content), None

    async def _announced(self, notice: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        stream = NoticeStream(self._wire, notice)
        async for chunk in chunks:
            if rewritten := stream.feed(chunk):
                yield rewritten
        if rest := stream.flush():
            yield rest

    async def _record(self, turn: Turn, notice: str, wait_seconds: float | None, body: Json) -> None:
        try:
            is_announced = bool(notice and with_notice(self._wire, body, notice))
            self.logged = self._engine.record(turn, self._wire, self._wire.reply(body), is_announced=is_announced)
        except Exception as error:
            self._unlogged(error)
            return
        self.logged.add_done_callback(lambda logged: self._unlogged(logged.exception()))
        await threads.end_of(self.logged, wait_seconds)

    def _unlogged(self, error: BaseException | None) -> None:
        """The reply is paid for, so the client gets it, and presents it again with its next request."""
        if error:
            self._engine.warn(f"A reply could not be logged. {cause_of(error)}")


def endpoint_of(wire: Wire, request: HttpRequest, send: Send) -> Endpoint:
    """A retry or a summary call is a request of its own, which a provider must not take for a repeat."""
    headers = {name: value for name, value in request.headers.items() if "idempotency" not in name.lower()}
    return Endpoint(wire=wire, url=request.url, headers=headers, send=send)


def closing_later(stack: AsyncExitStack, reply: HttpReply) -> HttpReply:
    """Keep what a stack holds, the reply among it, until that is closed: a stream is logged only as it ends."""
    return replace(reply, close=stack.pop_all().aclose)


def _actions(turn: Turn, events: list[Event]) -> str:
    names = ["pruned" for event in events if isinstance(event, Prune)]
    names += ["degraded" if event.degraded else "compacted" for event in events if isinstance(event, Checkpoint)]
    if turn.attempt > 1:
        names.append("retried")
    return ", ".join(dict.fromkeys(names)) or ("unchanged" if turn.body is turn.request.body else "rewritten")
