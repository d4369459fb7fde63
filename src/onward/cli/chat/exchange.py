"""One streamed call, through the relay."""

import re
from contextlib import suppress

from onward.core.errors import OnwardError
from onward.core.jsontext import Json, to_bytes
from onward.core.message import Message, Part, text_part
from onward.engine.engine import Engine
from onward.history.request import Sender
from onward.models.calls import CallError
from onward.models.http import Endpoint, HttpReply, HttpRequest, UpstreamError
from onward.session.relay import Relay
from onward.threads import result_of
from onward.wire.base import Reply
from onward.wire.errors import Fault, classify

# What a small model writes when it cannot make a call in the form that its server reads.
_WRITTEN_CALL = re.compile(r'\s*+(?:<tool_call>|```\w*)?[\s\[]*+\{\s*"name"\s*:\s*"onward_')


SENDER = Sender(uses_log=True)


class Exchange:
    def __init__(self, engine: Engine, endpoint: Endpoint) -> None:
        self._engine = engine
        self._endpoint = endpoint
        self._relay: Relay | None = None
        self._whole = endpoint.wire.stream_reader().body()
        self._logged: list[Message] = []
        self._offers_tools = False

    @property
    def reply(self) -> Reply:
        """The answer, as far as it has come."""
        stream = self._relay.stream if self._relay else None
        return self._endpoint.wire.reply(stream.reader.body() if stream else self._whole)

    @property
    def calls(self) -> list[Part]:
        return [part for message in self._logged for part in message.all("call")]

    def text(self) -> str:
        return "" if self._offers_tools and _WRITTEN_CALL.match(self.reply.text) else self.reply.text

    async def run(self, body: Json) -> None:
        """Raise CallError if the provider fails. However this ends, the text that came is in the log."""
        endpoint, self._offers_tools = self._endpoint, "tools" in body
        request = HttpRequest(url=endpoint.url, headers=endpoint.headers, body=to_bytes(body))
        self._relay = relay = Relay(self._engine, endpoint.wire, request, endpoint.send, SENDER)
        try:
            self._check(relay, reply := await relay.converse(body), await reply.read())
        except UpstreamError as error:
            raise _broken(str(error)) from None
        finally:
            with suppress(OnwardError):  # The relay has warned of it.
                self._logged = await result_of(relay.logged) if relay.logged else []
            if not self._logged and self.text().strip():
                await self._engine.append(("assistant", [text_part(self.text())]))
        if self._offers_tools and not self.calls and _WRITTEN_CALL.match(self.reply.text):
            await self._engine.withdraw(len(self._logged))
            raise CallError(Fault(kind="other", message="The model writes its calls of tools as text.", status=200))

    def _check(self, relay: Relay, reply: HttpReply, content: bytes) -> None:
        if relay.stream is None:
            if not (relay.whole and self._endpoint.wire.is_reply(relay.whole)):
                raise CallError(classify(reply.status, content, reply.headers))
            self._whole = relay.whole  # The server does not stream.
        elif relay.stream.reader.error:
            raise CallError(classify(200, relay.stream.reader.error))
        elif not relay.stream.reader.finished:
            raise _broken("The answer ended before it was complete.")


def _broken(message: str) -> CallError:
    return CallError(Fault(kind="outage", message=message, status=0))
