"""Making Onward's own calls with an Anthropic or OpenAI SDK client.

The SDK builds each request, so it also signs it, refreshes its token and reshapes it for Azure, Bedrock or Vertex.
"""

import inspect
import json
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module
from typing import Any

from onward.core.errors import InputError
from onward.core.jsontext import Json
from onward.models.http import Endpoint, HttpReply, HttpRequest
from onward.wire.base import Wire
from onward.wire.detect import WIRES

InThread = Callable[[Callable[[], Any]], Awaitable[Any]]


class Detour:
    """An HTTP transport of Onward's, in front of the HTTP client `inner`."""

    inner: Any


class SdkClient:
    """`in_thread` runs the calls of a blocking client. `shares_loop` if the client's owner uses the caller's loop."""

    def __init__(self, client: Any, in_thread: InThread, *, shares_loop: bool) -> None:
        packages = {kind.__module__.partition(".")[0] for kind in type(client).__mro__}
        if not (packages & {"anthropic", "openai"} and hasattr(client, "with_options")):
            raise InputError(
                f"client takes an Anthropic or OpenAI client, not {type(client).__name__}. "
                "For any other provider, set compaction.model or pass a summariser."
            )
        # A summary that went through a wrapped client would be taken for a turn.
        while isinstance(transport := getattr(private(client, "_client"), "_transport", None), Detour):
            client = client.with_options(http_client=transport.inner)
        self._client = client
        self._in_thread = in_thread
        self._shares_loop = shares_loop
        self.wire = next(wire for wire in WIRES.values() if wire.vendor in packages)
        """The format that this client usually speaks."""

    def endpoint(self, wanted: Wire) -> Endpoint:
        """Return the client's endpoint for this format, or for its usual one if it has no such endpoint."""
        wire = wanted if wanted.vendor == self.wire.vendor else self.wire
        path = wire.api_root("") + wire.path
        url = str(self._client.base_url).rstrip("/") + path
        return Endpoint(wire=wire, url=url, headers={}, send=partial(self._send, url, path))

    async def _send(self, url: str, path: str, request: HttpRequest) -> HttpReply:
        import httpx2  # Slow to import, but the SDK has done so already.

        options = {"max_retries": 0, "timeout": request.timeout_seconds}
        arguments: Json = {"cast_to": httpx2.Response, "options": options}
        if request.body:
            arguments["body"] = json.loads(request.body)
        try:
            # The SDKs reshape a request for a cloud only if its path is relative.
            response = await self._call(request.method.lower(), path if request.url == url else request.url, arguments)
        except Exception as error:
            if not hasattr(error, "status_code"):
                raise
            response = error.response  # type: ignore[attr-defined]
        return HttpReply.whole(response.status_code, dict(response.headers), response.content)

    async def _call(self, method: str, path: str, arguments: Json) -> Any:
        client = self._client
        if not inspect.iscoroutinefunction(private(client, "_client").send):
            return await self._in_thread(partial(getattr(client, method), path, **arguments))
        if self._shares_loop or (http := own_connections(private(client, "_client"), client.base_url)) is None:
            return await getattr(client, method)(path, **arguments)
        try:
            return await getattr(client.with_options(http_client=http), method)(path, **arguments)
        finally:
            await http.aclose()


def private(owner: object, name: str) -> Any:
    """Read an attribute that another package has no public way to give."""
    try:
        return getattr(owner, name)
    except AttributeError:
        kind = type(owner)
        package = kind.__module__.partition(".")[0]
        raise InputError(
            f"Onward needs {kind.__name__}.{name}, which this version of {package} no longer has. "
            f"Upgrade Onward, or go back to the version of {package} that worked."
        ) from None


def own_connections(http: Any, url: Any) -> Any:
    """Return a new client with this one's proxy, certificates and hooks, or None if it has a transport of its own.

    Connections belong to one loop, and the owner's may have stopped or ended long before a summary is written.
    """
    base = next(kind for kind in type(http).__mro__ if kind.__name__ == "AsyncClient")
    httpx = import_module(base.__module__.partition(".")[0])  # Older SDKs use httpx, and newer ones httpx2.
    if type(transport := private(http, "_transport_for_url")(url)) is not httpx.AsyncHTTPTransport:
        return None
    pool, proxy = private(transport, "_pool"), None
    if address := getattr(pool, "_proxy_url", None):
        proxy = httpx.Proxy(
            bytes(address).decode(),
            headers=getattr(pool, "_proxy_headers", None),
            ssl_context=getattr(pool, "_proxy_ssl_context", None),
            auth=tuple(map(bytes.decode, login)) if (login := getattr(pool, "_proxy_auth", None)) else None,
        )
    fresh = httpx.AsyncHTTPTransport(verify=private(pool, "_ssl_context"), proxy=proxy, uds=private(pool, "_uds"))
    return httpx.AsyncClient(transport=fresh, auth=http.auth, headers=http.headers, event_hooks=http.event_hooks)
