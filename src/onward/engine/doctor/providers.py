"""Whether the configured providers answer, and what they say of their models' windows. Only GET requests are sent."""

import asyncio
from collections.abc import Iterable

import aiohttp
from msgspec.structs import replace

from onward.config import Config
from onward.core.errors import ConfigError
from onward.engine.doctor.finding import Finding
from onward.models.catalog import Model
from onward.models.http import Endpoint, HttpReply, HttpRequest, origin, send_directly
from onward.models.resolver import Resolver
from onward.models.server import Limits, Servers

_TIMEOUT_SECONDS = 5


async def check_providers(config: Config, named: Iterable[Model]) -> list[Finding]:
    """Check those under `models.providers` and those of the `named` models."""
    providers = {
        name: {each.id: Model(provider=name, id=each.id, settings=each) for each in provider.models}
        for name, provider in config.models.providers.items()
    }
    for model in named:
        providers.setdefault(model.provider, {})[model.id] = model
    checks = (_check(config, name, models.values()) for name, models in providers.items())
    return [finding for findings in await asyncio.gather(*checks) for finding in findings]


async def _check(config: Config, name: str, models: Iterable[Model]) -> list[Finding]:
    try:
        endpoint = Resolver(config, config.agents.defaults).reach(Model(provider=name, id="*")).endpoint
    except ConfigError as error:
        return [Finding("warning", name, f"Not contacted. {error}")]
    findings = [await _access(name, endpoint)]
    if findings[0].level != "fault":
        servers = Servers()
        for model in models:
            await servers.discover(model, replace(endpoint, send=_get_only))
            findings.append(_window(model, servers.limits(model)))
    return findings


async def _access(name: str, endpoint: Endpoint) -> Finding:
    place, server = f"models.providers.{name}", origin(endpoint.url)
    url = endpoint.url.removesuffix(endpoint.wire.path) + "/models"
    try:
        reply = await send_directly(
            HttpRequest(method="GET", url=url, headers=endpoint.headers, timeout_seconds=_TIMEOUT_SECONDS)
        )
    except (aiohttp.ClientError, OSError, ValueError) as error:
        # Other errors quote the whole URL, which may hold a password.
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        return Finding("fault", name, f"{server} does not answer ({cause}). Start it, or correct {place}.baseUrl.")
    await reply.close()
    has_key = bool(endpoint.headers.keys() - {"content-type", "anthropic-version"})
    if reply.status == 200:
        return Finding("ok", name, f"{server} answers{' and accepts the key' * has_key}.")
    if reply.status in (401, 403) and has_key:
        fix = f"Put a valid one in {place}.apiKey, or in the variable that it comes from."
        return Finding("fault", name, f"{server} refuses the key (HTTP {reply.status}). {fix}")
    if reply.status in (401, 403):
        fix = f"Clients' own keys are passed on; to summarise without a client, set {place}.apiKey."
        return Finding("warning", name, f"{server} needs a key. {fix}")
    if reply.status >= 500:
        return Finding("fault", name, f"{server} is failing (HTTP {reply.status}). See its log or its status page.")
    fix = f"If calls fail too, check {place}.baseUrl, which usually ends in /v1."
    return Finding("warning", name, f"{server} does not list its models (HTTP {reply.status}). {fix}")


async def _get_only(request: HttpRequest) -> HttpReply:
    """Discovery would otherwise have Ollama load each model."""
    return await send_directly(request) if request.method == "GET" else HttpReply.whole(405, {}, b"")


def _window(model: Model, limits: Limits) -> Finding:
    configured, reported = model.settings and model.settings.context_window, limits.window
    setting = f"its contextWindow under models.providers.{model.provider}.models"
    if configured and reported and configured > reported:
        fix = f"Lower {setting}, or give the server a larger context."
        text = f"The window is configured as {configured:,} tokens, but the server has {reported:,}. {fix}"
        return Finding("warning", model.ref, text)
    if not reported and limits.kind in ("ollama", "lmstudio"):
        text = "The server reports a window only for a loaded model. Load it, then check again."
        return Finding("warning", model.ref, text)
    if not (window := limits.largest_request(model)):
        return Finding("warning", model.ref, f"The window is unknown until a request overflows it. Set {setting}.")
    source = f"the server reports {reported:,}" if reported else "as configured" if configured else "from the catalog"
    return Finding("ok", model.ref, f"The window is {window:,} tokens ({source}).")
