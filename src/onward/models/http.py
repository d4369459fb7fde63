"""The little of HTTP that the engine needs, so that a call can go through any client."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from urllib.parse import urlsplit

from msgspec import Struct

from onward.core.limits import check_answer_size
from onward.wire.base import Wire


class HttpRequest(Struct, frozen=True, kw_only=True):
    """Without `timeout_seconds`, the client's own timeouts apply."""

    url: str
    headers: Mapping[str, str]
    method: str = "POST"
    body: bytes = b""
    timeout_seconds: float | None = None

    def __repr__(self) -> str:
        return f"HttpRequest({self.method} {origin(self.url)})"  # The headers hold a credential.


class HttpReply(Struct, frozen=True, kw_only=True):
    """`chunks` are decompressed. Whoever receives a reply must read or close it."""

    status: int
    headers: Mapping[str, str]
    chunks: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]]

    async def read(self) -> bytes:
        try:
            return await _joined(self.chunks)
        finally:
            await self.close()

    @classmethod
    def whole(cls, status: int, headers: Mapping[str, str], body: bytes) -> "HttpReply":
        async def chunks() -> AsyncIterator[bytes]:
            yield body

        iterator = chunks()
        return cls(status=status, headers=headers, chunks=iterator, close=iterator.aclose)  # type: ignore[attr-defined]


Send = Callable[[HttpRequest], Awaitable[HttpReply]]


async def _joined(chunks: AsyncIterator[bytes]) -> bytes:
    content = bytearray()
    async for chunk in chunks:
        check_answer_size(len(content) + len(chunk))
        content += chunk
    return bytes(content)


async def send_directly(request: HttpRequest) -> HttpReply:
    import aiohttp  # Takes 0.2 s, and a wrapped client may never need it.

    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(request.timeout_seconds), trust_env=True) as session,
        session.request(
            request.method, request.url, headers=request.headers, data=request.body or None, allow_redirects=False
        ) as response,
    ):
        headers = {name.lower(): value for name, value in response.headers.items()}
        return HttpReply.whole(response.status, headers, await _joined(response.content.iter_any()))


class Endpoint(Struct, frozen=True, kw_only=True):
    """Where a model answers, with the credential that belongs there."""

    wire: Wire
    url: str
    headers: Mapping[str, str]
    send: Send = send_directly

    @property
    def root(self) -> str:
        """The API's address, less this format's path and any query."""
        return self.url.partition("?")[0].removesuffix(self.wire.path)

    @property
    def server(self) -> str:
        return server_at(self.root)

    def is_under(self, base_url: str) -> bool:
        """Whether this is the API at `base_url`. One host may serve several vendors under different paths."""
        return self.server == server_at(base_url)

    def __repr__(self) -> str:
        return f"Endpoint({origin(self.url)})"


def server_at(base_url: str) -> str:
    """Return an API's address in the form that all its formats share, without any login."""
    return origin(base_url) + urlsplit(base_url).path.rstrip("/").removesuffix("/v1")


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
