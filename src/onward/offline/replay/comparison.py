"""Replaying a transcript under each strategy, and pricing one cycle each way."""

from typing import Any

from msgspec import Struct

from onward.config import AgentSettings, Config
from onward.core.budget import DEFAULT_AIM_TOKENS
from onward.core.errors import InputError, SummaryError
from onward.core.usage import Usage
from onward.engine.compaction import Compaction
from onward.models.catalog import Model
from onward.models.resolver import Resolver
from onward.offline.replay.cache import Cache
from onward.offline.replay.clock import run_simulated
from onward.offline.replay.player import player
from onward.offline.replay.scenario import Scenario
from onward.offline.replay.score import Result, Scorer
from onward.transcripts import Transcript

DEFAULT_MODEL = "anthropic/claude-opus-4-6"
_CHEAPER = {"anthropic": "anthropic/claude-haiku-4-5", "openai": "openai/gpt-5.4-mini"}
_FULL_SHARE = 0.7


class Cycle(Struct, frozen=True, kw_only=True, rename="camel"):
    kind: str
    model: str
    route: str
    cost_usd: float | None
    tokens_before: int
    tokens_after: int


class Totals(Struct, frozen=True, rename="camel"):
    input_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    cost_usd: float


class Check(Struct, frozen=True, kw_only=True, rename="camel"):
    """The usage that the log records, beside the simulation of the same calls with no compaction."""

    calls: int
    billed: Totals
    simulated: Totals
    unexplained_misses: int
    """Calls that missed a cache which had not expired, for a cause that the file does not show."""


class Comparison(Struct, frozen=True, kw_only=True, rename="camel"):
    model: str
    window_tokens: int
    calls: int
    assumed_tokens: int
    is_timed: bool
    strategies: list[Result]
    cycles: list[Cycle]
    check: Check | None
    costs_are_simulated: bool = True


def compare(transcript: Transcript, config: Config, agent: str, model: str | None, window: int | None) -> Comparison:
    settings = config.agent(agent)
    scenario = Scenario.of(transcript, _priced_model(Resolver(config, settings), model, transcript.model))
    plain = Config(models=config.models)
    uncut, usages = uncompacted(scenario)
    results = [uncut]
    for strategy in ("window", "economy"):
        results.append(play(strategy, scenario, plain, agent, with_compaction(window, strategy=strategy)))
    if config.session != plain.session or settings.model_fields_set - {"model", "models"}:
        own = settings.model_copy(update={"context_tokens": window or settings.context_tokens})
        results.append(play("your configuration", scenario, config, agent, own))
    aim = min(window or DEFAULT_AIM_TOKENS, scenario.model.window or DEFAULT_AIM_TOKENS)
    full = max(sum(usage.input_tokens <= aim * _FULL_SHARE for usage in usages), 1)
    return Comparison(
        model=scenario.model.ref,
        window_tokens=aim,
        calls=len(scenario.steps),
        assumed_tokens=scenario.assumed_tokens,
        is_timed=scenario.is_timed,
        strategies=results,
        cycles=run_simulated(_cycles(scenario, plain, settings, window, full)),
        check=_check(scenario, usages),
    )


def uncompacted(scenario: Scenario) -> tuple[Result, list[Usage]]:
    """Send the whole history every time, as if the window had no end."""
    scorer, payloads = Scorer("no compaction", scenario, Cache()), [each.payload for each in scenario.messages]
    requests = ((step, scenario.wire.join(scenario.envelope, payloads[: step.start])) for step in scenario.steps)
    usages = [scorer.bill(step, body, step.at) for step, body in requests]
    return scorer.finish(), usages


def play(name: str, scenario: Scenario, config: Config, agent: str, settings: AgentSettings) -> Result:
    async def through() -> Result:
        async with player(name, scenario, config, agent, settings) as playing:
            return await playing.play(scenario.steps)

    return run_simulated(through())


def with_compaction(window: int | None, **compaction: Any) -> AgentSettings:
    return AgentSettings.model_validate({"contextTokens": window, "compaction": compaction})


async def _cycles(
    scenario: Scenario, config: Config, own: AgentSettings, window: int | None, steps: int
) -> list[Cycle]:
    """Price a flush with a summary, and a flush with a reset, after this many steps."""
    configured = (*own.compaction.memory_flush.model, *own.compaction.model)
    cheaper = configured[0] if configured else _CHEAPER.get(scenario.model.traits.vendor or "")
    cycles = {}
    for kind in ("flush and summary", "flush-then-reset"):
        for ref in (None, cheaper) if cheaper else (None,):
            settings = with_compaction(window, enabled=False, model=ref, memoryFlush={"idleMinutes": 10**6})
            settings = settings.model_copy(update={"models": own.models})
            async with player(kind, scenario, config, "replay", settings) as playing:
                # The second of two calls shows that the cache is live.
                await playing.play(scenario.steps[max(steps - 2, 0) : steps])
                try:
                    report = await playing.engine.compact(Compaction(resets="reset" in kind))
                except SummaryError:
                    continue
            if report.compacted:
                cycles[kind, report.model] = Cycle(
                    kind=kind,
                    model=report.model,
                    route=report.route,
                    cost_usd=report.cost_usd,
                    tokens_before=report.tokens_before,
                    tokens_after=report.tokens_after,
                )
    return list(cycles.values())


def _check(scenario: Scenario, usages: list[Usage]) -> Check | None:
    pairs = [(step.billed, usage) for step, usage in zip(scenario.steps, usages, strict=True) if step.billed]
    if not pairs:
        return None
    billed, simulated = (
        Totals(
            sum(each.input_tokens for each in side),
            sum(each.cache_read_tokens for each in side),
            sum(each.cache_write_tokens for each in side),
            sum(each.output_tokens for each in side),
            sum(scenario.model.cost_usd(each) or 0 for each in side),
        )
        for side in zip(*pairs, strict=True)
    )
    misses = sum(
        2 * real.cache_read_tokens < usage.cache_read_tokens - scenario.assumed_tokens for real, usage in pairs
    )
    return Check(calls=len(pairs), billed=billed, simulated=simulated, unexplained_misses=misses)


def _priced_model(resolver: Resolver, given: str | None, recorded: str | None) -> Model:
    if given is None:
        model = resolver.describe(recorded or "")
        return model if model.rates(0) else resolver.find(DEFAULT_MODEL)
    if not (model := resolver.find(given)).rates(0):
        raise InputError(f"No price is known for {model.ref}. Give it a cost under models.providers.")
    return model
