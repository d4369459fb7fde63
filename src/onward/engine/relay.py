"""Carrying one HTTP request through the engine to its provider, and the answer back."""

import json
import logging
from collections.abc import AsyncIterator

from msgspec.structs import replace

from onward.core.errors import ContextTooLargeError, InputError, OnwardError
from onward.core.jsontext import Json, to_bytes
from onward.engine.engine import Engine
from onward.engine.turn import Turn
from onward.models.http import Endpoint, HttpReply, HttpRequest, Send
from onward.wire.base import Wire
from onward.wire.errors import Fault, classify
from onward.wire.sse import EventDecoder

logger = logging.getLogger("onward")


async def relay(engine: Engine, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
    """Send the view in place of the request's history. An overflow is compacted and retried unseen."""
    # A summary call is a request of its own, which a provider must not take for a repeat of this one.
    headers = {name: value for name, value in request.headers.items() if "idempotency" not in name.lower()}
    client = Endpoint(wire=wire, url=request.url, headers=headers, send=send)
    try:
        body = _parse(request.body)
        if wire.is_server_managed(body):
            return await send(request)
        turn = await engine.prepare(engine.request(body, wire, client))
        while True:
            sent = request if turn.body is body else replace(request, body=to_bytes(turn.body))
            reply, fault = await _receive(engine, turn, await send(sent))
            try:
                retry = fault and await engine.recover(turn, fault)
            except BaseException:
                await reply.close()
                raise
            if not retry:
                return reply
            await reply.close()
            turn, request = retry, replace(request, headers=headers)
    except OnwardError as error:
        code = "context_length_exceeded" if isinstance(error, ContextTooLargeError) else "onward_error"
        status = 400 if isinstance(error, ContextTooLargeError | InputError) else 500
        content = to_bytes(wire.error_body(f"Onward: {error}", code))
        return HttpReply.whole(status, {"content-type": "application/json", "x-should-retry": "false"}, content)


def _parse(content: bytes) -> Json:
    try:
        body = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"The body is not usable JSON: {error}") from None
    if not isinstance(body, dict):
        raise InputError("The body must be a JSON object.")
    return body


async def _receive(engine: Engine, turn: Turn, reply: HttpReply) -> tuple[HttpReply, Fault | None]:
    if reply.status == 200 and "text/event-stream" in reply.headers.get("content-type", ""):
        return await _Tap(engine, turn, reply).open()
    content = await reply.read()
    whole = HttpReply.whole(reply.status, reply.headers, content)
    try:
        if reply.status == 200 and not (body := _parse(content)).get("error"):
            _record(engine, turn, body)
            return whole, None
    except InputError:
        return whole, None
    return whole, classify(reply.status, content, reply.headers)


def _record(engine: Engine, turn: Turn, body: Json) -> None:
    try:
        engine.record(turn, turn.request.wire, turn.request.wire.reply(body))
    except OnwardError as error:
        # The reply is paid for, so the client gets it, and presents it again with its next request.
        engine.warn(f"A reply could not be logged. {error}")


class _Tap:
    """Passes a stream on as it arrives, and records the reply once it is whole."""

    def __init__(self, engine: Engine, turn: Turn, reply: HttpReply) -> None:
        self._engine = engine
        self._turn: Turn | None = turn
        self._reply = reply
        self._decoder = EventDecoder()
        self._reader = turn.request.wire.stream_reader()
        self._held: list[bytes] = []

    async def open(self) -> tuple[HttpReply, Fault | None]:
        """Hold back the opening events until it is clear whether an answer or an error follows."""
        reader = self._reader
        try:
            while not (reader.started or reader.finished or reader.error) and (chunk := await self._next()) is not None:
                self._held.append(chunk)
        except BaseException:
            await self._reply.close()
            raise
        fault = classify(200, reader.error) if reader.error and not reader.started else None
        return replace(self._reply, chunks=self._chunks(), close=self._close), fault

    async def _next(self) -> bytes | None:
        chunk = await anext(self._reply.chunks, None)
        for event in self._decoder.feed(chunk or b""):
            self._reader.feed(event)
        return chunk

    async def _chunks(self) -> AsyncIterator[bytes]:
        for held in self._held:
            yield held
        while (chunk := await self._next()) is not None:
            yield chunk
        self._finish()

    async def _close(self) -> None:
        self._finish()  # The SDKs stop reading at the last event, before the stream itself ends.
        await self._reply.close()

    def _finish(self) -> None:
        turn, self._turn = self._turn, None
        if turn and self._reader.finished and not self._reader.error:
            _record(self._engine, turn, self._reader.body())
