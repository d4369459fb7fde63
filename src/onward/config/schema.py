"""Every setting, with its type and default."""

import os
import re
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, StrictStr
from pydantic.alias_generators import to_camel

from onward.wire.base import Api

ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max", "adaptive"]

LEASE_SECONDS = 15.0

_IDLE_MINUTES = 60
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d)?")


def _duration_seconds(value: object) -> float | None:
    if value is None:
        return None
    match = _DURATION.fullmatch(str(value).strip().lower())
    if not match:
        raise ValueError('must be a duration such as "90s", "5m" or "1h", or a number of minutes')
    return float(match[1]) * _UNIT_SECONDS[match[2] or "m"]


def _http_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"\s", url):
        raise ValueError('must be an http or https URL, such as "http://127.0.0.1:11434/v1"')
    return url


def postgres_url(url: str) -> str:
    """A stray @, / or ? would make part of a password count as the host or database, which errors name."""
    if not re.fullmatch(r"postgres(ql)?://([^@/?\s]*@)?[^@\s\0]*", url):
        raise ValueError(
            'must look like "postgresql://user:password@host/database", with any @, / or ? in a value percent-encoded'
        )
    return url


def _header_text(text: str) -> str:
    # An HTTP client would refuse it later, and quote the secret in its error.
    if not (text.isascii() and text.isprintable() and text == text.strip()):
        raise ValueError("is sent in an HTTP header, so it must be ASCII with no line breaks or outer spaces")
    return text


def _folder(path: str) -> str:
    if (expanded := os.path.expanduser(path)).startswith("~") or "\0" in path:  # noqa: PTH111 (that one raises)
        raise ValueError('must be a folder, such as "~/assistant"')
    return expanded


def _whole_as_int(value: object) -> object:
    """JSON5 has one type of number, so 2e5 is as good as 200000."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


class _Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", alias_generator=to_camel, defer_build=True, hide_input_in_errors=True
    )


Name = Annotated[StrictStr, Field(min_length=1)]
HeaderText = Annotated[StrictStr, AfterValidator(_header_text)]
Count = Annotated[int, Field(strict=True, ge=0), BeforeValidator(_whole_as_int)]
PositiveCount = Annotated[int, Field(strict=True, gt=0), BeforeValidator(_whole_as_int)]
Amount = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(strict=True, gt=0, allow_inf_nan=False)]


class ModelChoice(_Settings):
    primary: Name
    fallbacks: tuple[Name, ...] = ()


def _model_chain(value: object) -> tuple[str, ...]:
    if value is None:
        return ()
    if isinstance(value, dict):
        choice = ModelChoice.model_validate(value)
        return (choice.primary, *choice.fallbacks)
    if isinstance(value, str) and value:
        return (value,)
    raise ValueError('must be "provider/model", an alias, or { primary: "...", fallbacks: ["..."] }')


ModelChain = Annotated[tuple[str, ...], BeforeValidator(_model_chain, json_schema_input_type=str | ModelChoice)]


class CostSettings(_Settings):
    """US dollars per million tokens. A cache price that is not given equals the input price."""

    input: Amount
    output: Amount
    cache_read: Amount = Field(default_factory=lambda prices: prices.get("input"))
    cache_write: Amount = Field(default_factory=lambda prices: prices.get("input"))


class ModelSettings(_Settings):
    id: Name
    name: StrictStr | None = None
    context_window: PositiveCount | None = None
    max_tokens: PositiveCount | None = None
    reasoning: StrictBool | None = None
    cost: CostSettings | None = None


class ProviderSettings(_Settings):
    base_url: Annotated[StrictStr, AfterValidator(_http_url)] | None = None
    api_key: HeaderText | None = Field(default=None, repr=False)
    api: Api | None = None
    headers: dict[str, HeaderText] = Field(default_factory=dict, repr=False)
    models: tuple[ModelSettings, ...] = ()


class ModelsSettings(_Settings):
    providers: dict[str, ProviderSettings] = Field(default_factory=dict)


class MemoryFlushSettings(_Settings):
    enabled: StrictBool = True
    model: ModelChain = ()
    prompt: StrictStr | None = None
    soft_threshold_tokens: Count | None = None
    idle_minutes: Positive = 4.0
    reset_after_flush: StrictBool = False


class CompactionSettings(_Settings):
    enabled: StrictBool = True
    mode: Literal["default", "safeguard"] = "default"
    strategy: Literal["window", "economy"] = "window"
    model: ModelChain = ()
    thinking_level: ThinkingLevel | None = None
    custom_instructions: StrictStr | None = None
    reserve_tokens: Count | None = None
    keep_recent_tokens: Count | None = None
    timeout_seconds: Positive = 180.0
    notify_user: StrictBool = False
    memory_flush: MemoryFlushSettings = Field(default_factory=MemoryFlushSettings)


class ToolFilter(_Settings):
    allow: tuple[Name, ...] = ()
    deny: tuple[Name, ...] = ()


class PruningSettings(_Settings):
    mode: Literal["cache-ttl", "size", "off"] = "cache-ttl"
    ttl_seconds: Annotated[float | None, BeforeValidator(_duration_seconds)] = Field(default=None, alias="ttl")
    tools: ToolFilter = Field(default_factory=ToolFilter)


class RecallSettings(_Settings):
    enabled: StrictBool = True
    max_tokens: PositiveCount = 2_000


class AliasSettings(_Settings):
    alias: Name | None = None


class AgentSettings(_Settings):
    """Both `model` settings hold the primary model and then its fallbacks, or nothing when unset."""

    model: ModelChain = ()
    models: dict[str, AliasSettings] = Field(default_factory=dict)
    workspace: Annotated[Name, AfterValidator(_folder)] | None = None
    skip_bootstrap: StrictBool = False
    bootstrap_max_chars: PositiveCount = 20_000
    bootstrap_total_max_chars: PositiveCount = 60_000
    context_tokens: PositiveCount | None = None
    compaction: CompactionSettings = Field(default_factory=CompactionSettings)
    context_pruning: PruningSettings = Field(default_factory=PruningSettings)
    recall: RecallSettings = Field(default_factory=RecallSettings)

    @property
    def asks_for_flush(self) -> bool:
        compaction = self.compaction
        return "memory_flush" in compaction.model_fields_set and compaction.memory_flush.enabled


class AgentOverrides(AgentSettings):
    id: Name


class Roster(_Settings):
    defaults: AgentSettings = Field(default_factory=AgentSettings)
    list: tuple[AgentOverrides, ...] = ()


class AgentsSettings(Roster):
    """The agents of all other clients, and those that serve OpenClaw only."""

    openclaw: Roster | None = None

    @property
    def programs(self) -> dict[str, Roster]:
        return {} if self.openclaw is None else {"openclaw": self.openclaw}


class ResetSettings(_Settings):
    """With no `mode`, whichever of `atHour` and `idleMinutes` is given applies."""

    mode: Literal["none", "daily", "idle"] | None = None
    at_hour: Annotated[int, Field(strict=True, ge=0, le=23), BeforeValidator(_whole_as_int)] = 4
    idle_minutes: Positive | None = None

    @property
    def daily_hour(self) -> int | None:
        is_daily = self.mode == "daily" or (self.mode is None and "at_hour" in self.model_fields_set)
        return self.at_hour if is_daily else None

    @property
    def idle_seconds(self) -> float | None:
        minutes = self.idle_minutes or (_IDLE_MINUTES if self.mode == "idle" else None)
        return minutes * 60 if minutes and self.mode != "none" else None


class SessionSettings(_Settings):
    reset: ResetSettings = Field(default_factory=ResetSettings)


class AuthSettings(_Settings):
    token: Annotated[HeaderText, Field(min_length=16)] | None = Field(default=None, repr=False)


class GatewaySettings(_Settings):
    port: Annotated[int, Field(strict=True, ge=0, le=65_535)] = 18_790
    bind: Name = "loopback"
    auth: AuthSettings = Field(default_factory=AuthSettings)


class StoreSettings(_Settings):
    url: Annotated[StrictStr, AfterValidator(postgres_url)] | None = Field(default=None, repr=False)
    retention_days: Positive | None = None
    lease_seconds: Annotated[float, Field(strict=True, ge=1, allow_inf_nan=False)] = LEASE_SECONDS


class Config(_Settings):
    """All settings. `load_config` makes one, and also checks the rules that span several settings."""

    models: ModelsSettings = Field(default_factory=ModelsSettings)
    agents: AgentsSettings = Field(default_factory=AgentsSettings)
    session: SessionSettings = Field(default_factory=SessionSettings)
    gateway: GatewaySettings = Field(default_factory=GatewaySettings)
    store: StoreSettings = Field(default_factory=StoreSettings)

    def agent(self, agent_id: str) -> AgentSettings:
        """Return the defaults, overlaid with the keys that this agent sets."""
        settings = self.agents.defaults
        for overrides in self.agents.list:
            if overrides.id.casefold() == agent_id.casefold():
                settings = _overlay(settings, overrides)
        return settings

    def serves(self, program: str) -> bool:
        """Whether the owner has set this program up."""
        return program in self.agents.programs

    def for_program(self, program: str) -> "Config":
        """Return the settings with this program's agents in place of the others, and its defaults on top."""
        roster = self.agents.programs.get(program)
        if roster is None:
            return self
        # The program's notes must not land in a folder that other clients read.
        common = self.agents.defaults.model_copy(update={"workspace": None})
        defaults = _overlay(common, roster.defaults)
        agents = self.agents.model_copy(update={"defaults": defaults, "list": roster.list})
        return self.model_copy(update={"agents": agents})

    def all_agents(self) -> dict[str, AgentSettings]:
        """Return the defaults and each listed agent, for other clients and for each program, by their place."""
        views = {"agents": self} | {f"agents.{name}": self.for_program(name) for name in self.agents.programs}
        found = {}
        for place, view in views.items():
            found[f"{place}.defaults"] = view.agents.defaults
            found |= {f"{place}.list[{each.id}]": view.agent(each.id) for each in view.agents.list}
        return found


def _overlay(base: Any, overrides: Any) -> Any:
    if isinstance(base, BaseModel):
        names = overrides.model_fields_set & type(base).model_fields.keys()
        return base.model_copy(update={name: _overlay(getattr(base, name), getattr(overrides, name)) for name in names})
    if isinstance(base, dict):
        return base | {key: _overlay(base.get(key), value) for key, value in overrides.items()}
    return overrides
