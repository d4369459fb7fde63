"""The little of HTTP that the engine needs, so that a call can go through any client."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from msgspec import Struct

from onward.core.limits import check_answer_size
from onward.wire.base import Wire

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "http2-settings"}
# Bodies are decompressed and may be rewritten, so each connection states these afresh.
_FRAMING = {"host", "expect", "accept-encoding", "content-encoding", "content-length"}


class UpstreamError(ConnectionError):
    """A provider could not be reached, or broke off. The message names no more of its URL than the origin."""

    def __init__(self, what: str, cause: str) -> None:
        super().__init__(f"{what} ({cause}). Check that the provider is up and its URL is right.")
        self.cause = cause


class Wanted(Struct, frozen=True):
    """How much a call of Onward's own asks for. A simulated provider answers by this, and a real one never sees it."""

    summary_words: int = 0
    notes: int = 0
    has_sources: bool = False


class HttpRequest(Struct, frozen=True, kw_only=True):
    """Without `timeout_seconds`, the client's own timeouts apply."""

    url: str
    headers: Mapping[str, str]
    method: str = "POST"
    body: bytes = b""
    timeout_seconds: float | None = None
    wanted: Wanted | None = None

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


class Endpoint(Struct, frozen=True, kw_only=True):
    """Where a model answers, with the credential that belongs there."""

    wire: Wire
    url: str
    headers: Mapping[str, str]
    send: Send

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


def end_to_end(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Return the headers that a proxy passes on, with lower-case names and repeats joined."""
    headers: dict[str, str] = {}
    for name, value in ((name.lower(), value) for name, value in fields):
        headers[name] = f"{headers[name]}, {value}" if name in headers and name != "set-cookie" else value
    dropped = _HOP_BY_HOP | _FRAMING | {name.strip() for name in headers.get("connection", "").lower().split(",")}
    return {name: value for name, value in headers.items() if name not in dropped and not name.startswith("proxy-")}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def server_at(base_url: str) -> str:
    """Return an API's address in the form that all its formats share, without any login."""
    return origin(base_url) + urlsplit(base_url).path.rstrip("/").removesuffix("/v1")


def origin(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
