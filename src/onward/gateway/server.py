"""Starting and stopping the gateway."""

import logging
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web
from msgspec import Struct

from onward.config import Config
from onward.core.errors import ConfigError
from onward.gateway.address import Address, listen
from onward.gateway.door import Door
from onward.gateway.metrics import Metrics
from onward.gateway.proxy import Proxy
from onward.gateway.routing import Router
from onward.gateway.runtime import Runtime, announced, settings_digest, sole_gateway, stored_token
from onward.gateway.sessions import Sessions
from onward.gateway.upkeep import upkeep
from onward.models.http import is_loopback
from onward.models.resolver import BUILT_IN
from onward.models.upstream import Upstream
from onward.store import open_store
from onward.threads import in_thread

GRACE_SECONDS = 20.0

_LONGEST_HEADER_BYTES = 64 * 1024  # Some bearer tokens pass aiohttp's 8 KB.


class Gateway(Struct, frozen=True, kw_only=True):
    address: Address
    token: str
    sessions: Sessions
    needs_token: bool

    def __repr__(self) -> str:
        return f"Gateway({self.address.url})"


@asynccontextmanager
async def open_gateway(
    config: Config,
    upstream: str | None = None,
    *,
    port: int | None = None,
    bind: str | None = None,
    grace_seconds: float = GRACE_SECONDS,
) -> AsyncIterator[Gateway]:
    """Serve until the block ends, and then give the answers under way `grace_seconds` to finish."""
    settings, router = config.gateway, Router(config, upstream)
    async with AsyncExitStack() as stack:
        stack.enter_context(sole_gateway())
        listener = stack.enter_context(listen(bind or settings.bind, settings.port if port is None else port))
        address = Address(*listener.getsockname()[:2])
        if config.store.url and not (settings.auth.token or is_loopback(address.host)):
            raise ConfigError(
                "Gateways that share a database must share a token, by which they know its holders' sessions. "
                "Set gateway.auth.token to the same value for all of them."
            )
        token = settings.auth.token or stored_token()
        _refuse_loops(router, address)
        _drop_client_variables(address, token)

        store = await in_thread(open_store, config)
        stack.push_async_callback(in_thread, store.close)
        pool = Upstream()
        stack.push_async_callback(pool.close)
        sessions = Sessions(config, store)
        stack.push_async_callback(sessions.close, grace_seconds)
        metrics = Metrics(store, sessions.pool)
        await stack.enter_async_context(upkeep(config, sessions, metrics))

        on_loopback = is_loopback(address.host)
        runtime = Runtime(
            url=address.url,
            instance=secrets.token_hex(16),
            secret=secrets.token_urlsafe(32),
            upstream=router.upstream.base_url if router.upstream else None,
            settings=settings_digest(config),
        )
        door = Door(Proxy(router, sessions, metrics.timing(pool.send)), sessions, metrics, runtime, token, on_loopback)
        # aiohttp waits this long twice before it cancels a handler.
        runner = web.ServerRunner(_server(door), shutdown_timeout=grace_seconds / 2)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, listener).start()
        stack.enter_context(announced(runtime))
        needs_token = not on_loopback or any(each and each.holds_key for each in (router.upstream, *router.providers))
        yield Gateway(address=address, token=token, sessions=sessions, needs_token=needs_token)


def _server(door: Door) -> web.Server:
    # aiohttp's report of a malformed request quotes the offending line, which may hold a credential.
    silent = logging.Logger("onward.gateway.parser", logging.CRITICAL)
    return web.Server(
        door.handle, handler_cancellation=True, access_log=None, logger=silent, max_field_size=_LONGEST_HEADER_BYTES
    )


def _refuse_loops(router: Router, address: Address) -> None:
    for destination in filter(None, (router.upstream, *router.providers)):
        if address.is_target_of(destination.base_url):
            setting = f"models.providers.{destination.name}.baseUrl" if destination.name else "--upstream"
            raise ConfigError(f"{setting} is the gateway itself. Give the provider's URL, or choose another --port.")


def _drop_client_variables(address: Address, token: str) -> None:
    """A shell that was set up for the gateway's clients would send its summaries, or its token, the wrong way."""
    for vendor in map(str.upper, BUILT_IN):
        if address.is_target_of(os.environ.get(f"{vendor}_BASE_URL", "")):
            del os.environ[f"{vendor}_BASE_URL"]
        if os.environ.get(f"{vendor}_API_KEY", "").strip() == token:
            del os.environ[f"{vendor}_API_KEY"]
