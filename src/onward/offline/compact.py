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
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.engine.measure import Reading
from onward.engine.reports import Breakdown, Report, breakdown
from onward.models.resolver import Resolver
from onward.store import MEMORY, Store
from onward.summary.attempt import Progress
from onward.transcripts import Transcript

# With no reported usage to anchor on, leave room for the estimate to be low.
_SAFE_SHARE = 0.93


class Options(Struct, frozen=True, kw_only=True):
    agent: str
    budget_tokens: int | None
    model: str | None
    focus: str
    dry_run: bool


class Outcome(Struct, frozen=True, kw_only=True):
    body: Json
    report: Report
    notes: tuple[str, ...]


def measure_transcript(transcript: Transcript, config: Config, agent: str) -> Breakdown:
    with closing(Store(MEMORY)) as store:
        engine = Engine("file", agent, config, store, default_workspace=None)
        return breakdown(_present(engine, transcript), engine.settings)


async def compact_transcript(transcript: Transcript, config: Config, options: Options, progress: Progress) -> Outcome:
    """Summarise with the given model or a configured one, and with none go model-free."""
    models, notes = _usable_models(config, options)
    # Finished chunks outlive a failed run in a database of this transcript's own, until a run succeeds.
    job = _job_path(transcript) if models and not options.dry_run else None
    with closing(Store(job or MEMORY)) as store:
        engine = Engine("file", options.agent, config, store, default_workspace=None)
        engine.author.models, engine.author.progress = models, progress
        report = await _compact(engine, _present(engine, transcript), options, notes, model_free=not models)
        view = engine.meter.read().view
    if job:
        job.unlink(missing_ok=True)
    if closed := view.closed_calls():
        notes.append(f"Unanswered tool calls, closed as having an unknown outcome: {closed}.")
    envelope, _ = transcript.wire.split(transcript.body)
    return Outcome(body=transcript.wire.join(envelope, view.payloads), report=report, notes=tuple(notes))


async def _compact(engine: Engine, before: Reading, options: Options, notes: list[str], *, model_free: bool) -> Report:
    tokens, budget, keep_recent = options.budget_tokens, None, engine.settings.compaction.keep_recent_tokens
    if tokens:
        if before.tokens <= tokens * _SAFE_SHARE:
            return Report(compacted=False, reason="it fits", tokens_before=before.tokens, tokens_after=before.tokens)
        history = before.scale.estimated(int(tokens * _SAFE_SHARE)) - before.envelope.tokens
        budget = exact_budget(history, keep_recent, summarised=not model_free)
    reading = engine.meter.read(budget)
    if (excerpted := engine.pruner.excerpt(reading)) is not reading:
        notes.append("The newest tool output was too large, so it is an excerpt.")
    if tokens and budget:
        # Refuse before a summary is paid for, if the newest exchange alone is too large.
        _check(excerpted, tokens, *deepest_cut(excerpted.view))
        budget = budget if keep_recent else await _with_longest_tail(engine, budget, model_free=model_free)
    ask = Compaction(focus=options.focus, dry_run=options.dry_run, model_free=model_free)
    report = await engine.manual.compact(ask, budget)
    if tokens and not options.dry_run:
        after = engine.meter.read()
        _check(after, tokens, -1, after.history_tokens)
    return replace(report, tokens_before=before.tokens)


async def _with_longest_tail(engine: Engine, budget: Budget, *, model_free: bool) -> Budget:
    """Give the tail whatever the checkpoint turns out not to need."""
    trial = await engine.manual.compact(Compaction(dry_run=True, model_free=True), budget)
    needed = estimate_tokens(trial.checkpoint) * 5 // 4 + (0 if model_free else budget.summary_tokens)
    return (
        replace(budget, tail_tokens=max(budget.tail_tokens, budget.wait_above_tokens - needed))
        if trial.compacted
        else budget
    )


def _present(engine: Engine, transcript: Transcript) -> Reading:
    return engine.present(engine.request({"model": transcript.model, **transcript.body}, transcript.wire))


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
