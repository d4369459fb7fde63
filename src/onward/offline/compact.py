"""Compacting and measuring a transcript that no client is sending."""

from contextlib import closing
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from onward.config import Config, home_folder
from onward.core.budget import Budget, exact_budget
from onward.core.errors import ConfigError
from onward.core.jsontext import Json, to_bytes
from onward.core.plan import deepest_cut
from onward.core.tokens import estimate_tokens
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.engine.events import Listener
from onward.engine.measure import Reading
from onward.engine.reports import Breakdown, Report
from onward.engine.scope import History, Scope
from onward.models.resolver import Resolver
from onward.offline.stored import opened, request_of, scratch_session
from onward.store import MEMORY, Store
from onward.transcripts import Transcript

# With no reported usage to anchor on, leave room for the estimate to be low.
_SAFE_SHARE = 0.93


class Options(Struct, frozen=True, kw_only=True):
    agent: str
    budget_tokens: int | None
    model: str | None
    focus: str
    dry_run: bool


class Compacted(Struct, frozen=True, kw_only=True):
    body: Json
    report: Report
    notes: tuple[str, ...]


async def measure_transcript(transcript: Transcript, config: Config, agent: str) -> Breakdown:
    with closing(Store(MEMORY)) as store:
        async with opened(scratch_session(store, agent), config, store, allows_workspace=False) as engine:
            return await engine.context(await engine.present(request_of(engine, transcript), admits=False))


async def compact_transcript(transcript: Transcript, config: Config, options: Options, listener: Listener) -> Compacted:
    """Summarise with the given model or a configured one, and with none go model-free."""
    models, notes = _usable_models(config, options)
    # Finished chunks outlive a failed run in a database of this transcript's own, until a run succeeds.
    job = _job_path(transcript) if models and not options.dry_run else None
    with closing(Store(job or MEMORY)) as store:
        session = scratch_session(store, options.agent)
        async with opened(session, config, store, allows_workspace=False, summary_models=models) as engine:
            engine.subscribe(listener)
            scope = await engine.present(request_of(engine, transcript), admits=False)
            report = await _compact(engine, scope, options, notes, model_free=not models)
            payloads, closed = await engine.history(
                lambda history: (history.reading.view.payloads, history.reading.view.closed_calls()), scope
            )
    if job:
        job.unlink(missing_ok=True)
    if closed:
        notes.append(f"Unanswered tool calls, closed as having an unknown outcome: {closed}.")
    envelope, _ = transcript.wire.split(transcript.body)
    return Compacted(body=transcript.wire.join(envelope, payloads), report=report, notes=tuple(notes))


async def _compact(engine: Engine, scope: Scope, options: Options, notes: list[str], *, model_free: bool) -> Report:
    tokens, keep_recent = options.budget_tokens or 0, engine.settings.compaction.keep_recent_tokens

    def measure(history: History) -> tuple[int, int]:
        reading = history.reading
        return reading.tokens, reading.scale.estimated(int(tokens * _SAFE_SHARE)) - reading.envelope.tokens

    before, room = await engine.history(measure, scope)
    if before <= tokens * _SAFE_SHARE:
        return Report(compacted=False, reason="it fits", tokens_before=before, tokens_after=before)
    budget = exact_budget(room, keep_recent, summarised=not model_free) if tokens else None
    if await engine.excerpt(scope._replace(budget=budget)):
        notes.append("The newest tool output was too large, so it is an excerpt.")
    if budget:
        # Refuse before a summary is paid for, if the newest exchange alone is too large.
        await engine.history(lambda each: _check(each.reading, tokens, *deepest_cut(each.reading.view)), scope)
        if not keep_recent:
            budget = await _with_longest_tail(engine, scope, budget, model_free=model_free)
    ask = Compaction(focus=options.focus, dry_run=options.dry_run, model_free=model_free)
    report = await engine.compact(ask, scope._replace(budget=budget))
    if budget and not options.dry_run:
        await engine.history(lambda each: _check(each.reading, tokens, -1, each.reading.history_tokens), scope)
    return replace(report, tokens_before=before)


async def _with_longest_tail(engine: Engine, scope: Scope, budget: Budget, *, model_free: bool) -> Budget:
    """Give the tail whatever the checkpoint turns out not to need."""
    trial = await engine.compact(Compaction(dry_run=True, model_free=True), scope._replace(budget=budget))
    if not trial.compacted:
        return budget
    needed = estimate_tokens(trial.checkpoint) * 5 // 4 + (0 if model_free else budget.summary_tokens)
    return replace(budget, tail_tokens=max(budget.tail_tokens, budget.wait_above_tokens - needed))


def _usable_models(config: Config, options: Options) -> tuple[tuple[str, ...], list[str]]:
    """The transcript's own model is not among them: a file is sent only where its owner says."""
    settings = config.agent(options.agent)
    resolver = Resolver(config, settings)
    usable, notes = [], []
    for ref in (options.model,) if options.model else (*settings.compaction.model, *settings.model):
        try:
            resolver.reach(resolver.find(ref))
            usable.append(ref)
        except ConfigError as error:
            if options.model:
                raise
            notes.append(f'The configured model "{ref}" is unusable. {error}')
    return tuple(usable), notes


def _job_path(transcript: Transcript) -> Path:
    return home_folder() / f"compact-{blake2b(to_bytes(transcript.body), digest_size=12).hexdigest()}.db"


def _check(reading: Reading, tokens: int, start: int, kept: int) -> None:
    most = reading.scale.estimated(tokens) - reading.envelope.tokens
    if kept > most:
        reading = replace(reading, budget=replace(reading.budget, refuse_above_tokens=most))
        raise reading.too_large(start, limit=f"the budget of {tokens:,} tokens", remedy="Raise --budget.")
