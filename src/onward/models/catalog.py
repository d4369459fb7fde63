"""Windows and prices, from the configuration and from the offline genai-prices data."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from msgspec import Struct

from onward.config import ModelSettings
from onward.core.usage import Usage
from onward.models.traits import Traits, traits_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# OpenAI advertises input and output together, and refuses input above these figures.
_OPENAI_INPUT_LIMITS = {400_000: 272_000, 1_050_000: 922_000}


class Model(Struct, frozen=True, kw_only=True):
    provider: str
    id: str
    settings: ModelSettings | None = None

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

    def cost_usd(self, usage: Usage) -> float | None:
        """Price a call, or return None if the model's prices are unknown."""
        if cost := self.settings and self.settings.cost:
            return priced(usage, cost.input, cost.cache_read, cost.cache_write, cost.output)
        if not (listing := _listing(self.provider, self.id)):
            return None
        prices = listing.get_prices(datetime.now(UTC))
        rates = [prices.input_mtok, prices.cache_read_mtok, prices.cache_write_mtok, prices.output_mtok]
        return priced(usage, *(_rate(rate or prices.input_mtok, usage.input_tokens) for rate in rates))


def priced(usage: Usage, fresh: float, cache_read: float, cache_write: float, output: float) -> float:
    """Rates are US dollars per million tokens."""
    uncached = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    reads, writes = usage.cache_read_tokens * cache_read, usage.cache_write_tokens * cache_write
    return (uncached * fresh + reads + writes + usage.output_tokens * output) / 1e6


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
