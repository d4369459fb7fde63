"""Whether the configured providers answer, and what they say of their models' windows. Only GET requests are sent."""

import asyncio
from collections.abc import Iterable

from msgspec.structs import replace

from onward.cli.doctor.finding import Finding
from onward.config import Config
from onward.core.errors import ConfigError
from onward.models.catalog import Model
from onward.models.http import Endpoint, HttpReply, HttpRequest, UpstreamError, origin
from onward.models.resolver import Resolver
from onward.models.server import Limits, Servers
from onward.models.upstream import send_once
from onward.wire.detect import WIRES
from onward.wire.values import as_object, as_objects, as_text, parse

_TIMEOUT_SECONDS = 5
_UPSTREAM_MODELS = 5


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
    access, _ = await _access(name, endpoint, f"models.providers.{name}.baseUrl")
    return [access, *await _windows(endpoint, () if access.level == "fault" else models)]


async def check_upstream(url: str) -> list[Finding]:
    """Check a running gateway's --upstream, and the windows of the first models that it lists."""
    wire = WIRES["openai-completions"]
    endpoint = Endpoint(wire=wire, url=wire.api_root(url) + wire.path, headers={}, send=send_once)
    access, listed = await _access("upstream", endpoint, "--upstream")
    models = [Model(provider="upstream", id=name) for name in listed[:_UPSTREAM_MODELS]]
    return [access, *await _windows(endpoint, models)]


async def _windows(endpoint: Endpoint, models: Iterable[Model]) -> list[Finding]:
    servers, findings = Servers(), []
    for model in models:
        await servers.discover(model, replace(endpoint, send=_get_only))
        findings.append(_window(model, servers.limits(model)))
    return findings


async def _access(name: str, endpoint: Endpoint, setting: str) -> tuple[Finding, list[str]]:
    """Also return the models that the server lists."""
    url = f"{endpoint.root}/models"
    try:
        reply = await send_once(
            HttpRequest(method="GET", url=url, headers=endpoint.headers, timeout_seconds=_TIMEOUT_SECONDS)
        )
    except (OSError, ValueError) as error:
        # Other errors quote the whole URL, which may hold a password.
        cause = error.cause if isinstance(error, UpstreamError) else type(error).__name__
        return Finding("fault", name, f"{origin(url)} does not answer ({cause}). Start it, or correct {setting}."), []
    listing = as_object(parse((await reply.read()).decode(errors="replace")))
    return _answer(name, endpoint, reply.status, setting), [
        as_text(each.get("id")) for each in as_objects(listing.get("data"))
    ]


def _answer(name: str, endpoint: Endpoint, status: int, setting: str) -> Finding:
    server = origin(endpoint.url)
    has_key = bool(endpoint.headers.keys() - {"content-type", "anthropic-version"})
    if status == 200:
        return Finding("ok", name, f"{server} answers{' and accepts the key' * has_key}.")
    if status in (401, 403) and has_key:
        fix = f"Put a valid one in models.providers.{name}.apiKey, or in the variable that it comes from."
        return Finding("fault", name, f"{server} refuses the key (HTTP {status}). {fix}")
    if status in (401, 403):
        fix = f"Clients' own keys are passed on; to summarise without a client, set models.providers.{name}.apiKey."
        return Finding("warning", name, f"{server} needs a key. {fix}")
    if status >= 500:
        return Finding("fault", name, f"{server} is failing (HTTP {status}). See its log or its status page.")
    fix = f"If calls fail too, check {setting}, which usually ends in /v1."
    return Finding("warning", name, f"{server} does not list its models (HTTP {status}). {fix}")


async def _get_only(request: HttpRequest) -> HttpReply:
    """Discovery would otherwise have Ollama load each model."""
    return await send_once(request) if request.method == "GET" else HttpReply.whole(405, {}, b"")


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
