"""Windows and prices, from the configuration and from the offline genai-prices data."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from onward.config import ModelSettings
from onward.core.usage import Rates, Usage
from onward.models.traits import Traits, traits_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# OpenAI advertises input and output together, and refuses input above these figures.
_OPENAI_INPUT_LIMITS = {400_000: 272_000, 1_050_000: 922_000}


class Model(Struct, frozen=True, kw_only=True):
    """`server` is the address of the API that serves it, if one is known."""

    provider: str
    id: str
    settings: ModelSettings | None = None
    server: str = ""

    @property
    def key(self) -> tuple[str, str]:
        """What tells it from a model of the same name on another server."""
        return self.server, self.id

    @property
    def ref(self) -> str:
        return f"{self.provider}/{self.id}" if self.provider else self.id

    @property
    def traits(self) -> Traits:
        return traits_of(self.id)

    @property
    def is_listed(self) -> bool:
        return _listing(self.provider, self.id) is not None

    @property
    def window(self) -> int | None:
        """The input limit. A configured one can lower the catalog's and never raise it."""
        listing = _listing(self.provider, self.id)
        listed = listing.context_window if listing else None
        if listed and self.traits.gpt:
            listed = _OPENAI_INPUT_LIMITS.get(listed, listed)
        return min(filter(None, (listed, self.settings.context_window if self.settings else None)), default=None)

    def rates(self, input_tokens: int) -> Rates | None:
        """Return the prices for a request of this size, or None if they are unknown."""
        if cost := self.settings and self.settings.cost:
            return Rates(cost.input, cost.cache_read, cost.cache_write, cost.output)
        if not (listing := _listing(self.provider, self.id)):
            return None
        prices = listing.get_prices(datetime.now(UTC))
        rates = [prices.input_mtok, prices.cache_read_mtok, prices.cache_write_mtok, prices.output_mtok]
        return Rates(*(_rate(rate or prices.input_mtok, input_tokens) for rate in rates))

    def cost_usd(self, usage: Usage) -> float | None:
        rates = self.rates(usage.input_tokens)
        return rates.price(usage) if rates else None


def listed_models(provider: str) -> list[str]:
    return [model.id for each in _providers() if each.id == provider for model in each.models]


def _rate(price: object, input_tokens: int) -> float:
    """Above a tier's start, the whole request is billed at that tier's price."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if input_tokens > tier.start]
    return float(reached[-1] if reached else getattr(price, "base", price) or 0)  # type: ignore[arg-type]


def _providers() -> "list[Provider]":
    from genai_prices.data_snapshot import get_snapshot  # Takes 0.2 s, which many commands can do without.

    return get_snapshot().providers


@lru_cache(maxsize=256)
def _listing(provider: str, model: str) -> "ModelInfo | None":
    if not provider and not traits_of(model).vendor:
        return None
    for wanted in (provider, traits_of(model).vendor):
        for each in _providers():
            if each.id == wanted and (found := each.find_model(model.lower())):
                return found
    return None
