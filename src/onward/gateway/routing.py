"""Which provider a request goes to, and on whose key. Nothing here does I/O."""

import re
from collections.abc import Mapping
from urllib.parse import urlsplit

from msgspec import Struct
from pydantic import ValidationError

from onward.config import Config, ProviderSettings
from onward.core.errors import ConfigError
from onward.gateway.errors import RefusedError
from onward.gateway.guard import CREDENTIAL_HEADERS, TOKEN_ADVICE, Visitor
from onward.models.http import origin
from onward.models.resolver import BUILT_IN, provider_headers
from onward.models.traits import traits_of
from onward.wire.base import Wire

_VERSION_SEGMENT = re.compile(r"/v\d\w*(/|$)")
# A configured header with any other name may be a secret.
_PUBLIC_HEADERS = {"anthropic-beta", "anthropic-version", "http-referer", "openai-beta", "user-agent", "x-title"}


class Destination(Struct, frozen=True):
    """A provider. The one given with --upstream has no name."""

    name: str
    settings: ProviderSettings

    @property
    def base_url(self) -> str:
        return self.settings.base_url or BUILT_IN[self.name][1]

    @property
    def holds_key(self) -> bool:
        has_secret_header = any(name.lower() not in _PUBLIC_HEADERS for name in self.settings.headers)
        return has_secret_header or self._replaces_credential

    @property
    def _replaces_credential(self) -> bool:
        in_header = any(name.lower() in CREDENTIAL_HEADERS for name in self.settings.headers)
        return bool(self.settings.api_key) or in_header or "@" in urlsplit(self.base_url).netloc

    def keeps_key_within(self, own: "Destination") -> bool:
        return self._replaces_credential or origin(self.base_url) == origin(own.base_url)

    def speaks(self, wire: Wire) -> bool:
        if self.settings.api:
            return self.settings.api == wire.api
        return wire.vendor == (self.name if self.name in BUILT_IN else "openai")

    def url(self, wire: Wire, path: str) -> str:
        root = wire.api_root(self.base_url)
        return root + path.removeprefix("/v1") if path.startswith("/v1/") else root.removesuffix("/v1") + path

    def headers(self, wire: Wire, visitor: Visitor, environment: Mapping[str, str]) -> dict[str, str]:
        """Return the client's headers, with the gateway's key in place of the client's where it holds one."""
        if self.holds_key and not visitor.trusted:
            raise RefusedError(401, f"The gateway holds the key for {self.name or 'the upstream'}. {TOKEN_ADVICE}")
        key = self.settings.api_key
        if visitor.trusted and not (visitor.has_own_key or self._replaces_credential or self.settings.base_url):
            key = self._vendor_key(environment)
        replaced = CREDENTIAL_HEADERS if key or self._replaces_credential else ()
        kept = {name: value for name, value in visitor.headers.items() if name not in replaced}
        return kept | provider_headers(wire, key, self.settings.headers)

    def _vendor_key(self, environment: Mapping[str, str]) -> str:
        variable = self.name.upper()
        key, elsewhere = (environment.get(f"{variable}_{suffix}", "").strip() for suffix in ("API_KEY", "BASE_URL"))
        if elsewhere and urlsplit(elsewhere).hostname != urlsplit(self.base_url).hostname:
            raise RefusedError(
                401,
                f"{variable}_BASE_URL names another server, so {variable}_API_KEY is not sent to {self.name}. "
                "Unset it, or add that server under models.providers.",
            )
        if not key:
            raise RefusedError(
                401, f"The gateway has no key for {self.name}. Send your own, or start it with {variable}_API_KEY set."
            )
        return key


class Routed(Struct, frozen=True):
    """`model` is the name by which the destination knows it."""

    destination: Destination
    model: str


class Router:
    def __init__(self, config: Config, upstream: str | None = None) -> None:
        self.providers = [Destination(name, settings) for name, settings in config.models.providers.items()]
        self.upstream = given_upstream(upstream) if upstream is not None else None

    def route(self, wire: Wire, model: str, own: Destination | None = None) -> Routed:
        """`own` is where the client's key belongs, and that key goes nowhere else."""
        speakers = [each for each in self.providers if each.speaks(wire) and (not own or each.keeps_key_within(own))]
        for provider in speakers:
            if any(listed.id == model for listed in provider.settings.models):
                return Routed(provider, model)
        prefix, _, bare_name = model.partition("/")
        for provider in speakers:
            if bare_name and provider.name.casefold() == prefix.casefold():
                return Routed(provider, bare_name)
        if destination := own or self.upstream or self._vendor(wire, model):
            return Routed(destination, model)
        raise RefusedError(
            400,
            f'No provider is known for the model "{model[:100]}" in the {wire.api} format. '
            "Start the gateway with --upstream URL, or list the model under models.providers.",
        )

    def named(self, name: str) -> Destination:
        if provider := next((each for each in self.providers if each.name == name), None):
            return provider
        raise RefusedError(400, f'The gateway has no provider "{name[:100]}". Restart it after `onward setup`.')

    def without_model(self, last_used: Destination | None) -> Destination | None:
        return self.upstream or last_used or (self.providers[0] if len(self.providers) == 1 else None)

    def _vendor(self, wire: Wire, model: str) -> Destination | None:
        if not (name := traits_of(model).vendor):
            return None
        vendor = next((each for each in self.providers if each.name == name), Destination(name, ProviderSettings()))
        return vendor if vendor.speaks(wire) else None


def given_upstream(url: str) -> Destination:
    as_given = upstream_at(url, "--upstream")
    return (
        as_given if _VERSION_SEGMENT.search(urlsplit(url).path) else upstream_at(f"{url.rstrip('/')}/v1", "--upstream")
    )


def upstream_at(url: str, source: str) -> Destination:
    mistake = ConfigError(f"{source} must be an http or https URL with no query, such as http://127.0.0.1:11434/v1.")
    if "?" in url or "#" in url:
        raise mistake
    try:
        return Destination("", ProviderSettings.model_validate({"baseUrl": url}))
    except ValidationError:
        raise mistake from None
