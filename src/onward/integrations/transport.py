"""HTTP transports that put the engine between an SDK and the HTTP client that it was using."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any, Protocol

import httpx2

from onward import threads
from onward.models.http import HttpReply, HttpRequest, Send
from onward.models.sdk_client import Detour
from onward.wire.base import Wire
from onward.wire.detect import wire_for_path

# Bodies are rewritten on the way up and decompressed on the way down.
_BODY_HEADERS = ("content-length", "content-encoding", "transfer-encoding")


class Carrier(Protocol):
    """Takes a conversation's requests through its engine."""

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply: ...

    async def release(self) -> None:
        """Called when the client is closed."""


class Transport(Detour, ABC):
    def __init__(self, inner: Any, carrier: Carrier) -> None:
        self.inner = inner
        self._carrier = carrier

    def _forwarded(self, original: httpx2.Request) -> Any:
        """Rebuild a request for the inner client, which may be of the older httpx."""
        request = self.inner.build_request(
            original.method, str(original.url), headers=original.headers.raw, content=original.stream
        )
        request.extensions = original.extensions
        return request

    def _build(self, original: httpx2.Request, request: HttpRequest) -> Any:
        built = self.inner.build_request(
            request.method, request.url, headers=request.headers, content=request.body, timeout=request.timeout_seconds
        )
        if request.timeout_seconds is None:
            built.extensions = original.extensions
        return built

    @abstractmethod
    async def _send(self, original: httpx2.Request, request: HttpRequest) -> HttpReply: ...

    async def _relay(self, wire: Wire, request: httpx2.Request) -> HttpReply:
        outgoing = HttpRequest(url=str(request.url), headers=_headers(request.headers), body=request.content)
        return await self._carrier.carry(wire, outgoing, partial(self._send, request))


class AsyncTransport(Transport, httpx2.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if wire := _conversation_wire(request):
            await request.aread()
            reply = await self._relay(wire, request)
        else:
            reply = self._reply(await self.inner.send(self._forwarded(request), stream=True))
        return httpx2.Response(reply.status, headers=reply.headers, stream=_Body(reply))

    async def _send(self, original: httpx2.Request, request: HttpRequest) -> HttpReply:
        return self._reply(await self.inner.send(self._build(original, request), stream=True))

    @staticmethod
    def _reply(response: Any) -> HttpReply:
        headers = _headers(response.headers)
        return HttpReply(
            status=response.status_code, headers=headers, chunks=response.aiter_bytes(), close=response.aclose
        )

    async def aclose(self) -> None:
        await self._carrier.release()


class SyncTransport(Transport, httpx2.BaseTransport):
    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        if wire := _conversation_wire(request):
            request.read()
            reply = threads.run(self._relay(wire, request))
        else:
            reply = self._reply(self.inner.send(self._forwarded(request), stream=True))
        return httpx2.Response(reply.status, headers=reply.headers, stream=_Body(reply))

    async def _send(self, original: httpx2.Request, request: HttpRequest) -> HttpReply:
        return self._reply(
            await threads.in_thread(partial(self.inner.send, self._build(original, request), stream=True))
        )

    @staticmethod
    def _reply(response: Any) -> HttpReply:
        async def chunks() -> AsyncIterator[bytes]:
            source = response.iter_bytes()
            while (chunk := await threads.in_thread(next, source, None)) is not None:
                yield chunk

        close = partial(threads.in_thread, response.close)
        return HttpReply(status=response.status_code, headers=_headers(response.headers), chunks=chunks(), close=close)

    def close(self) -> None:
        threads.run(self._carrier.release())


class _Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, reply: HttpReply) -> None:
        self._reply = reply

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._reply.chunks

    def __iter__(self) -> Iterator[bytes]:
        while (chunk := threads.run(self._next())) is not None:
            yield chunk

    async def _next(self) -> bytes | None:
        return await anext(self._reply.chunks, None)

    async def aclose(self) -> None:
        await self._reply.close()

    def close(self) -> None:
        threads.run(self.aclose())


def _conversation_wire(request: httpx2.Request) -> Wire | None:
    return wire_for_path(request.url.path) if request.method == "POST" else None


def _headers(headers: Any) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name not in _BODY_HEADERS}
