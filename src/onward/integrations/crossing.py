"""An async transport for an engine on Onward's own loop, which outlives the loops that a framework is run on."""

import asyncio
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary

import httpx2
from msgspec.structs import replace

from onward.integrations.transport import AsyncTransport
from onward.models.http import HttpReply, HttpRequest
from onward.models.sdk_client import own_connections
from onward.threads import on_loop, own_loop
from onward.wire.base import Wire

_callers: WeakKeyDictionary[httpx2.Request, asyncio.AbstractEventLoop] = WeakKeyDictionary()


class CrossingTransport(AsyncTransport):
    async def _relay(self, wire: Wire, request: httpx2.Request) -> HttpReply:
        _callers[request] = asyncio.get_running_loop()
        return _read_on(own_loop(), await on_loop(own_loop(), super()._relay(wire, request)))

    async def _send(self, original: httpx2.Request, request: HttpRequest) -> HttpReply:
        is_own_call = request.timeout_seconds is not None
        if is_own_call and (http := own_connections(self.inner, (built := self._build(original, request)).url)):
            try:
                reply = self._reply(await http.send(built, stream=True))
                return HttpReply.whole(reply.status, reply.headers, await reply.read())
            finally:
                await http.aclose()
        caller = _callers[original]
        return _read_on(caller, await on_loop(caller, super()._send(original, request)))


def _read_on(loop: asyncio.AbstractEventLoop, reply: HttpReply) -> HttpReply:
    """Make a reply that belongs to this loop readable from another."""

    async def following() -> bytes | None:
        return await anext(reply.chunks, None)

    async def chunks() -> AsyncIterator[bytes]:
        while (chunk := await on_loop(loop, following())) is not None:
            yield chunk

    async def closing() -> None:
        await reply.close()

    async def close() -> None:
        await asyncio.shield(on_loop(loop, closing()))

    return replace(reply, chunks=chunks(), close=close)
