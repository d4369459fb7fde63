"""The connection pool and the proxy rules for every call to a provider that no SDK client makes."""

import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from io import BytesIO
from types import SimpleNamespace
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from onward.models.http import HttpReply, HttpRequest, UpstreamError, end_to_end, is_loopback, origin

_CONNECT_SECONDS = 30
_STALE_SECONDS = 1
_IDLE_SECONDS = 4  # Local servers drop an idle connection after five, and a POST that meets the drop is lost.


class Upstream:
    def __init__(self) -> None:
        self._proxies = getproxies()
        tracing = aiohttp.TraceConfig()
        tracing.on_connection_reuseconn.append(_note_reuse)
        self._session = aiohttp.ClientSession(
            trace_configs=[tracing],
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("content-type",),
        )

    async def send(self, request: HttpRequest) -> HttpReply:
        with _explained(f"Cannot reach {origin(request.url)}"):
            response = await self._open(request)

        async def chunks() -> AsyncIterator[bytes]:
            with _explained(f"{origin(request.url)} broke off its answer"):
                async for chunk in response.content.iter_any():
                    yield chunk

        async def close() -> None:
            response.close()  # A connection that was read to its end is already back in the pool.

        headers = end_to_end(response.headers.items())
        return HttpReply(status=response.status, headers=headers, chunks=chunks(), close=close)

    async def _open(self, request: HttpRequest) -> aiohttp.ClientResponse:
        """llama.cpp closes a connection after a stream without saying so, and the next request on it is never read."""
        while True:
            reuses: list[float] = []
            try:
                return await self._session.request(
                    request.method,
                    request.url,
                    headers=request.headers,
                    data=BytesIO(request.body) if request.body else None,
                    allow_redirects=False,
                    proxy=self._proxy_for(request.url),
                    timeout=aiohttp.ClientTimeout(request.timeout_seconds, sock_connect=_CONNECT_SECONDS),
                    trace_request_ctx={"reuses": reuses},
                )
            except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError):
                if not reuses or time.monotonic() - reuses[-1] > _STALE_SECONDS:
                    raise

    async def close(self) -> None:
        await self._session.close()

    def _proxy_for(self, url: str) -> str | None:
        # aiohttp's `trust_env` would also add logins from ~/.netrc to the requests of any local client.
        parts = urlsplit(url)
        host, proxy = parts.hostname or "", self._proxies.get(parts.scheme)
        if not proxy or _is_this_machine(host):
            return None
        # NO_PROXY may name a host with or without its port.
        return None if proxy_bypass(host) or proxy_bypass(parts.netloc.rpartition("@")[2]) else proxy


async def send_once(request: HttpRequest) -> HttpReply:
    """Make one call on a connection of its own, for a caller that keeps no pool."""
    upstream = Upstream()
    try:
        reply = await upstream.send(request)
        return HttpReply.whole(reply.status, reply.headers, await reply.read())
    finally:
        await upstream.close()


def _is_this_machine(host: str) -> bool:
    """Local servers often print the address that they listen on, such as 0.0.0.0, as their URL."""
    host = host.removesuffix(".").removeprefix("::ffff:")
    return is_loopback(host) or host in ("0.0.0.0", "::") or host.endswith(".localhost")


async def _note_reuse(session: object, context: SimpleNamespace, parameters: object) -> None:
    context.trace_request_ctx["reuses"].append(time.monotonic())


@contextmanager
def _explained(what: str) -> Iterator[None]:
    """Replace aiohttp's errors, some of which quote the whole URL or the request's headers."""
    try:
        yield
    except aiohttp.ClientError as error:
        cause = type(error).__name__
        if isinstance(error, aiohttp.ClientConnectorDNSError):
            cause = "unknown host"
        elif isinstance(error, OSError) and error.errno and not isinstance(error, aiohttp.ClientSSLError):
            cause = os.strerror(error.errno)
        raise UpstreamError(what, cause) from None
