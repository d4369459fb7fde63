"""One streamed call, through the relay."""

import re
from collections.abc import Callable

from onward.core.commands import NOTICE_PATTERN
from onward.core.errors import OnwardError
from onward.core.jsontext import Json, to_bytes
from onward.core.message import Message, Part, text_part
from onward.engine.self_contained import SelfContainedEngine
from onward.models.calls import CallError
from onward.models.http import Endpoint, HttpReply, HttpRequest, UpstreamError
from onward.session.relay import ACTION_HEADER, Relay
from onward.wire.base import Reply
from onward.wire.errors import Fault, classify
from onward.wire.sse import EventDecoder
from onward.wire.values import as_object, parse

# What a small model writes when it cannot make a call in the form that its server reads.
_WRITTEN_CALL = re.compile(r'\s*+(?:<tool_call>|```\w*)?[\s\[]*+\{\s*"name"\s*:\s*"onward_')


class Exchange:
    def __init__(self, engine: SelfContainedEngine, endpoint: Endpoint) -> None:
        self._engine = engine
        self._endpoint = endpoint
        self._reader = endpoint.wire.stream_reader()
        self._body: Callable[[], Json] = self._reader.body
        self._logged: list[Message] = []
        self._offers_tools = False

    @property
    def reply(self) -> Reply:
        """The answer, as far as it has come."""
        return self._endpoint.wire.reply(self._body())

    @property
    def calls(self) -> list[Part]:
        return [part for message in self._logged for part in message.all("call")]

    def text(self) -> str:
        text = NOTICE_PATTERN.sub("", self.reply.text)
        return "" if self._offers_tools and _WRITTEN_CALL.match(text) else text

    async def run(self, body: Json, on_open: Callable[[], None]) -> None:
        """Raise CallError if the provider fails. However this ends, the text that came is in the log."""
        endpoint, self._offers_tools = self._endpoint, "tools" in body
        request = HttpRequest(url=endpoint.url, headers=endpoint.headers, body=to_bytes(body))
        relay = Relay(self._engine, endpoint.wire, request, endpoint.send, commands=False, on_reply=self._logged.extend)
        try:
            reply = await relay.run(body)
            try:
                on_open()
                await self._read(reply)
            finally:
                await reply.close()
        except UpstreamError as error:
            raise _broken(str(error)) from None
        finally:
            if not self._logged and self.text().strip():
                self._engine.add(("assistant", [text_part(self.text())]))
        if self._offers_tools and not self.calls and _WRITTEN_CALL.match(self.reply.text):
            self._engine.withdraw(len(self._logged))
            raise CallError(Fault(kind="other", message="The model writes its calls of tools as text.", status=200))

    async def _read(self, reply: HttpReply) -> None:
        if reply.status == 200 and "text/event-stream" in reply.headers.get("content-type", ""):
            await self._read_stream(reply)
            return
        content = await reply.read()
        if reply.status == 200 and self._endpoint.wire.is_reply(whole := as_object(parse(content))):
            self._body = lambda: whole  # The server does not stream.
            return
        fault = classify(reply.status, content, reply.headers)
        if reply.headers.get(ACTION_HEADER) == "refused":
            raise OnwardError(fault.message.removeprefix("Onward: "))
        raise CallError(fault)

    async def _read_stream(self, reply: HttpReply) -> None:
        decoder, reader = EventDecoder(), self._reader
        async for chunk in reply.chunks:
            for event in decoder.feed(chunk):
                reader.feed(event)
        if reader.error:
            raise CallError(classify(200, reader.error))
        if not reader.finished:
            raise _broken("The answer ended before it was complete.")


def _broken(message: str) -> CallError:
    return CallError(Fault(kind="outage", message=message, status=0))
