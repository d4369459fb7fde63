"""Compacting and measuring a transcript that no client is sending."""

from hashlib import blake2b
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from onward.config import Config, home_folder
from onward.core.budget import Budget, exact_budget
from onward.core.errors import ConfigError
from onward.core.jsontext import Json, to_bytes
from onward.core.plan import tail_sizes
from onward.engine.meter import Reading
from onward.engine.pipeline import Engine
from onward.engine.reports import Breakdown, Report, breakdown
from onward.engine.routes import Progress
from onward.store.sqlite import MEMORY, Store
from onward.transcripts import Transcript

# With no reported usage to anchor on, leave room for the estimate to be low.
_SAFE_SHARE = 0.93


class Outcome(Struct, frozen=True, kw_only=True):
    body: Json
    report: Report
    notes: tuple[str, ...]


def measure_transcript(transcript: Transcript, config: Config, agent: str) -> Breakdown:
    return breakdown(_load(Engine("file", agent, config, Store(MEMORY)), transcript))


async def compact_transcript(
    transcript: Transcript,
    config: Config,
    agent: str,
    *,
    budget_tokens: int | None,
    model: str | None,
    focus: str,
    dry_run: bool,
    progress: Progress,
) -> Outcome:
    """Summarise with `model` or a configured one, and with none go model-free."""
    config, notes = _choose_models(config, agent, model)
    summarised = bool(config.agents.defaults.compaction.model)
    # Finished chunks outlive a failed run in a database of this transcript's own, until a run succeeds.
    job = _job_path(transcript) if summarised and not dry_run else None
    store = Store(job or MEMORY)
    try:
        engine = Engine("file", agent, config, store)
        engine.housekeeper.progress = progress
        engine.housekeeper.uses_own_model = False
        before = _load(engine, transcript)
        tokens_before = before.tokens
        budget = _budget(engine, before, budget_tokens, summarised) if budget_tokens else None
        if budget and before.scale.real(before.estimated) <= (budget_tokens or 0) * _SAFE_SHARE:
            report = Report(compacted=False, reason="it already fits", tokens_before=0, tokens_after=0)
        else:
            if engine.pruner.excerpt(before, budget):
                notes.append("The newest tool output was too large, so it is an excerpt.")
            _check(engine.read(), budget, budget_tokens, newest_only=True)
            report = await engine.compact(focus, dry_run=dry_run, model_free=not summarised, budget=budget)
        after = engine.read()
        if not dry_run:
            _check(after, budget, budget_tokens, newest_only=False)
    finally:
        store.close()
    if job:
        job.unlink()
    tokens_after = report.tokens_after if report.compacted else after.tokens
    report = replace(report, tokens_before=tokens_before, tokens_after=tokens_after)
    if closed := after.view.closed_calls():
        notes.append(f"Unanswered tool calls, closed as having an unknown outcome: {closed}.")
    envelope, _ = transcript.wire.split(transcript.body)
    return Outcome(body=transcript.wire.join(envelope, after.view.payloads), report=report, notes=tuple(notes))


def _load(engine: Engine, transcript: Transcript) -> Reading:
    return engine.present(engine.request({"model": transcript.model, **transcript.body}, transcript.wire))


def _choose_models(config: Config, agent: str, override: str | None) -> tuple[Config, list[str]]:
    """Return a configuration whose `compaction.model` lists exactly the usable models, and what to tell the user."""
    settings = config.agent(agent)
    resolver = Engine("file", agent, config, Store(MEMORY)).resolver
    usable, notes = [], []
    for ref in (override,) if override else (*settings.compaction.model, *settings.model):
        try:
            resolver.reach(resolver.find(ref))
            usable.append(ref)
        except ConfigError as error:
            if override:
                raise
            notes.append(f'The configured model "{ref}" is unusable. {error}')
    compaction = settings.compaction.model_copy(update={"model": tuple(usable)})
    defaults = settings.model_copy(update={"compaction": compaction, "model": ()})
    return config.model_copy(
        update={"agents": config.agents.model_copy(update={"defaults": defaults, "list": ()})}
    ), notes


def _job_path(transcript: Transcript) -> Path:
    home_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    return home_folder() / "jobs" / f"{blake2b(to_bytes(transcript.body), digest_size=12).hexdigest()}.db"


def _budget(engine: Engine, reading: Reading, tokens: int, summarised: bool) -> Budget:
    history = reading.scale.estimated(int(tokens * _SAFE_SHARE)) - reading.envelope.tokens
    return exact_budget(history, engine.settings.compaction.keep_recent_tokens, summarised=summarised)


def _check(reading: Reading, budget: Budget | None, tokens: int | None, *, newest_only: bool) -> None:
    """Refuse a result over the budget: before a summary is paid for, if the newest exchange alone is too large."""
    if not (budget and tokens):
        return
    start, kept = max(tail_sizes(reading.view).items()) if newest_only else (-1, reading.history)
    most = reading.scale.estimated(tokens) - reading.envelope.tokens
    if kept > most:
        reading = replace(reading, budget=replace(budget, most=most))
        raise reading.too_large(start, limit=f"the budget of {tokens:,} tokens", remedy="Raise --budget.")
