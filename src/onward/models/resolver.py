"""From a model's name to the provider that serves it. Every trigger and door resolves names here."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from onward.config import AgentSettings, Config, ProviderSettings
from onward.core.errors import ConfigError
from onward.models.catalog import Model, listed_models
from onward.models.http import Endpoint, HttpReply, HttpRequest, server_at
from onward.models.traits import traits_of
from onward.wire.base import Api, Wire
from onward.wire.detect import WIRES

BUILT_IN: dict[str, tuple[Api, str]] = {
    "anthropic": ("anthropic-messages", "https://api.anthropic.com"),
    "openai": ("openai-completions", "https://api.openai.com/v1"),
}


class Target(Struct, frozen=True, kw_only=True):
    model: Model
    endpoint: Endpoint


class Resolver:
    def __init__(self, config: Config, settings: AgentSettings) -> None:
        self._providers = config.models.providers
        self._aliases = {entry.alias.casefold(): ref for ref, entry in settings.models.items() if entry.alias}
        self._named = (*settings.compaction.model, *settings.model)

    def describe(self, model_id: str, client: Endpoint | None = None) -> Model:
        """Identify the model that a request names. If the request has a client, only its provider counts."""
        for name, provider in self._providers.items():
            is_there = client is None or not provider.base_url or client.is_under(provider.base_url)
            if is_there and any(listed.id == model_id for listed in provider.models):
                model = self._model(name, model_id)
                break
        else:
            vendor = traits_of(model_id).vendor or ""
            model = Model(provider=vendor, id=model_id, server=self._server(vendor))
        return replace(model, server=client.server) if client else model

    def is_named(self, model: Model) -> bool:
        """Whether the settings list this model under a provider, or give it as the agent's or the summary model."""
        for ref in self._named:
            with suppress(ConfigError):
                if self.find(ref).ref == model.ref:
                    return True
        return model.settings is not None

    def find(self, ref: str) -> Model:
        """Look up a `provider/model`, an alias or an unambiguous bare name."""
        ref = self._aliases.get(ref.casefold(), ref)
        name, _, model_id = ref.partition("/")
        known = {each.casefold(): each for each in (*BUILT_IN, *self._providers)}
        if model_id and name.casefold() in known:
            model = self._model(known[name.casefold()], model_id)
        elif not (model := self.describe(ref)).provider:
            if model_id:
                raise ConfigError(
                    f'"{ref}" names the unknown provider "{name}".{_near(name, known.values())} '
                    "Add it under models.providers."
                )
            raise ConfigError(
                f'"{ref}" is not an alias or a known model.{_near(ref, self._aliases)} Write provider/model.'
            )
        offered = [listed.id for listed in self._settings(model.provider).models]
        if model.provider in BUILT_IN and not self._settings(model.provider).base_url:
            is_offered = model.is_listed and model.traits.vendor in (model.provider, None)
            offered += [] if is_offered else listed_models(model.provider)
        else:
            is_offered = not offered
        if not (is_offered or model.settings):
            raise ConfigError(
                f'{model.provider} has no known model "{model.id}".{_near(model.id, offered)} '
                f"If it exists, list it under models.providers.{model.provider}.models."
            )
        return model

    def reach(self, model: Model, conversation: Target | None = None, wire: Wire | None = None) -> Target:
        """Say where to call a model. A conversation's client is used only for that client's own provider."""
        if not model.provider:
            raise ConfigError(
                f'No provider is known for "{model.id}". List it under models.providers, or set compaction.model.'
            )
        provider = self._settings(model.provider)
        if conversation and not provider.api_key:
            same_place = provider.base_url and conversation.endpoint.is_under(provider.base_url)
            if same_place or (not provider.base_url and conversation.model.provider == model.provider):
                return Target(model=replace(model, server=conversation.endpoint.server), endpoint=conversation.endpoint)

        api, _ = BUILT_IN.get(model.provider, ("openai-completions", ""))
        key = provider.api_key
        if model.provider in BUILT_IN:
            variable = model.provider.upper()
            key = key or os.environ.get(f"{variable}_API_KEY", "").strip()
            if not key and not provider.base_url:
                raise ConfigError(f"{model.ref} needs a key. Set {variable}_API_KEY.")
            if wire and wire.vendor == model.provider:
                api = wire.api
        endpoint = _endpoint(WIRES[provider.api or api], self._base_url(model.provider), key, provider.headers)
        return Target(model=replace(model, server=endpoint.server), endpoint=endpoint)

    def _base_url(self, provider: str) -> str:
        configured = self._settings(provider).base_url
        if configured or provider not in BUILT_IN:
            return configured or ""
        return os.environ.get(f"{provider.upper()}_BASE_URL") or BUILT_IN[provider][1]

    def _server(self, provider: str) -> str:
        base_url = self._base_url(provider)
        return server_at(base_url) if base_url else ""

    def _settings(self, provider: str) -> ProviderSettings:
        return self._providers.get(provider) or ProviderSettings()

    def _model(self, provider: str, model_id: str) -> Model:
        listed = next((each for each in self._settings(provider).models if each.id == model_id), None)
        return Model(provider=provider, id=model_id, settings=listed, server=self._server(provider))


def provider_headers(wire: Wire, key: str | None, extra: Mapping[str, str]) -> dict[str, str]:
    """Return the key in the header that the format expects, and the provider's configured headers."""
    return (wire.key_headers(key) if key else {}) | {name.lower(): value for name, value in extra.items()}


def _endpoint(wire: Wire, base_url: str, key: str | None, extra: Mapping[str, str]) -> Endpoint:
    headers = {"content-type": "application/json", **wire.version_headers} | provider_headers(wire, key, extra)
    return Endpoint(wire=wire, url=wire.api_root(base_url) + wire.path, headers=headers, send=_send)


async def _send(request: HttpRequest) -> HttpReply:
    from onward.models.upstream import send_once  # Takes 0.2 s, and a wrapped client may never need it.

    return await send_once(request)


def _near(name: str, candidates: Iterable[str]) -> str:
    return "".join(f' Did you mean "{match}"?' for match in get_close_matches(name.lower(), list(candidates), 1))
