"""Carrying one HTTP request through the engine to its provider, and the answer back."""

import logging
from collections.abc import AsyncIterator, Callable, Mapping

from msgspec.structs import replace

from onward.core.entries import Checkpoint, Directive, Prune
from onward.core.errors import ContextTooLargeError, InputError, OnwardError, cause_of, describe_bug
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import AnswerTooLargeError, parse_body
from onward.core.message import Message, text_part
from onward.core.usage import Usage
from onward.engine.engine import Engine
from onward.engine.turn import Request, Sender, Turn
from onward.models.http import Endpoint, HttpReply, HttpRequest, Send
from onward.session import commands as chat
from onward.session.bypass import TOO_LARGE, obstacle
from onward.session.stream import Tap
from onward.wire.base import Wire
from onward.wire.errors import Fault, classify
from onward.wire.notice import NoticeStream, takes_notice, with_notice

logger = logging.getLogger("onward")

ACTION_HEADER = "x-onward-action"


class Relay:
    """Sends the view in place of a request's history. An overflow is compacted and retried unseen."""

    def __init__(
        self,
        engine: Engine,
        wire: Wire,
        request: HttpRequest,
        send: Send,
        *,
        commands: bool,
        sender: Sender | None = None,
        on_reply: Callable[[list[Message]], None] | None = None,
    ) -> None:
        # A retry or a summary call is a request of its own, which a provider must not take for a repeat.
        headers = {name: value for name, value in request.headers.items() if "idempotency" not in name.lower()}
        self.client = Endpoint(wire=wire, url=request.url, headers=headers, send=send)
        self.was_accepted = False
        self._engine = engine
        self._wire = wire
        self._request = request
        self._commands = commands
        self._sender = sender or Sender()
        self._on_reply = on_reply
        self._is_with_provider = False

    async def run(self, body: Json) -> HttpReply:
        """`body` is the request's, freshly parsed: nobody else may change it."""
        try:
            if self._wire.is_server_managed(body):
                return await pass_through(self._request, self._send)
            request = replace(self._engine.request(body, self._wire, self.client, self._sender), is_parsed=True)
            if self._commands and (answer := await chat.answer_request(self._engine, request)) is not None:
                return self._answer(request, answer)
            return await self._converse(request)
        except OnwardError as error:
            return refusal(self._wire, error)
        except Exception as bug:
            if self._is_with_provider:
                raise  # Each HTTP client has errors of its own, and no call may be paid for twice.
            return await bypass(bug, self._engine, self.client, self._request, body, commands=self._commands)

    async def _send(self, request: HttpRequest) -> HttpReply:
        self._is_with_provider = True
        return await self.client.send(request)

    def _answer(self, request: Request, text: str) -> HttpReply:
        tokens, now = self._engine.meter.read().tokens, self._engine.conversation.clock()
        kind, content = self._wire.own_reply(request.body, text, Usage(input_tokens=tokens), now)
        if self._on_reply:
            self._on_reply([Message.of("assistant", [text_part(text)], {})])
        return HttpReply.whole(200, {"content-type": kind, ACTION_HEADER: "command"}, content)

    async def _converse(self, request: Request) -> HttpReply:
        engine, outgoing = self._engine, self._request
        engine.conversation.catch_up()
        directives = engine.conversation.log.directives
        earlier = len(directives)
        turn = await engine.prepare(request)
        while True:
            sent = outgoing if turn.body is request.body else replace(outgoing, body=to_bytes(turn.body))
            reply, fault = await self._receive(turn, await self._send(sent))
            self._is_with_provider = fault is None
            try:
                retry = await engine.recover(turn, fault) if fault else None
            except BaseException:
                await reply.close()
                raise
            if retry is None:
                self.was_accepted = reply.status == 200 and fault is None
                return with_headers(reply, {ACTION_HEADER: _actions(turn, directives[earlier:])})
            await reply.close()
            turn, outgoing = retry, replace(outgoing, headers=self.client.headers)

    async def _receive(self, turn: Turn, reply: HttpReply) -> tuple[HttpReply, Fault | None]:
        notice = turn.line.notice if turn.line.notice and takes_notice(self._wire, turn.body) else ""
        if reply.status == 200 and "text/event-stream" in reply.headers.get("content-type", ""):
            reply, fault = await Tap(self._wire, reply, lambda body: self._record(turn, body), self._unlogged).open()
            return replace(reply, chunks=self._announced(turn, notice, reply.chunks)) if notice else reply, fault
        content = await reply.read()
        try:
            body = parse_body(content) if reply.status == 200 else None
        except InputError:
            return HttpReply.whole(reply.status, reply.headers, content), None
        if body is None or body.get("error"):
            return HttpReply.whole(reply.status, reply.headers, content), classify(reply.status, content, reply.headers)
        self._record(turn, body)
        if notice and (announced := with_notice(self._wire, body, notice)):
            content, turn.line.notice = to_bytes(announced), ""
        return HttpReply.whole(reply.status, reply.headers, content), None

    async def _announced(self, turn: Turn, notice: str, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        stream = NoticeStream(self._wire, notice)
        async for chunk in chunks:
            rewritten = stream.feed(chunk)
            if stream.delivered:
                turn.line.notice = ""
            if rewritten:
                yield rewritten
        if rest := stream.flush():
            yield rest

    def _record(self, turn: Turn, body: Json) -> None:
        try:
            messages = self._engine.record(turn, self._wire, self._wire.reply(body))
            if messages and self._on_reply:
                self._on_reply(messages)
        except Exception as error:
            self._unlogged(error)

    def _unlogged(self, error: Exception) -> None:
        """The reply is paid for, so the client gets it, and presents it again with its next request."""
        self._engine.warn(f"A reply could not be logged. {cause_of(error)}")


async def bypass(
    bug: Exception, engine: Engine | None, client: Endpoint, request: HttpRequest, body: Json, *, commands: bool
) -> HttpReply:
    """Forward a request as it came if that is safe, and otherwise refuse it. Report the bug either way."""
    warn: Callable[[str], None] = engine.warn if engine else logger.warning
    cause = describe_bug(bug)
    if not (reason := obstacle(engine, client, body, commands=commands)):
        reply = await client.send(request)
        if reply.status != 200:
            reply = HttpReply.whole(reply.status, reply.headers, content := await reply.read())
            reason = TOO_LARGE if classify(reply.status, content, reply.headers).is_about_size else None
        if not reason:
            warn(f"A request was forwarded unchanged, since it could not be prepared. {cause}")
            return with_headers(reply, {ACTION_HEADER: "bypassed"})
    warn(message := f"A request could not be prepared, nor forwarded unchanged, because {reason}. {cause}")
    return rejection(client.wire, message, 500)


async def pass_through(request: HttpRequest, send: Send) -> HttpReply:
    return with_headers(await send(request), {ACTION_HEADER: "passed"})


def with_headers(reply: HttpReply, headers: Mapping[str, str]) -> HttpReply:
    return replace(reply, headers={**reply.headers, **headers})


def rejection(wire: Wire, message: str, status: int = 400, code: str = "onward_error") -> HttpReply:
    """Answer with an error of Onward's own, in the provider's shape."""
    headers = {"content-type": "application/json", ACTION_HEADER: "refused"}
    retry = {} if status in (502, 503, 504) else {"x-should-retry": "false"}
    return HttpReply.whole(status, headers | retry, to_bytes(wire.error_body(f"Onward: {message}", code)))


def refusal(wire: Wire, error: OnwardError) -> HttpReply:
    if isinstance(error, ContextTooLargeError):
        return rejection(wire, str(error), code="context_length_exceeded")
    if isinstance(error, AnswerTooLargeError):
        return with_headers(rejection(wire, str(error), 502, "api_error"), {"x-should-retry": "false"})
    return rejection(wire, str(error), 400 if isinstance(error, InputError) else 500)


def _actions(turn: Turn, logged: list[Directive]) -> str:
    names = ["pruned" for entry in logged if isinstance(entry, Prune)]
    names += ["degraded" if entry.degraded else "compacted" for entry in logged if isinstance(entry, Checkpoint)]
    names += ["retried"] * (turn.attempt > 1)
    return ", ".join(dict.fromkeys(names)) or ("unchanged" if turn.body is turn.request.body else "rewritten")
