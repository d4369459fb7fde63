"""Measuring the whole request against a model's limits."""

from bisect import bisect
from itertools import pairwise
from math import inf

from msgspec import Struct
from msgspec.structs import replace

from onward.config import AgentSettings
from onward.core.budget import DEFAULT_AIM_TOKENS, Allowances, Budget, Scale, make_budget
from onward.core.documents import SMALL_DOCUMENT_TOKENS, discussed_documents
from onward.core.economy import OBSERVED_CALLS, SHORT_SESSION_CALLS, Habits, economise
from onward.core.entries import Boot, Reset, Undo
from onward.core.errors import ContextTooLargeError
from onward.core.frames import handle
from onward.core.state import made_at, pinned
from onward.core.usage import TYPICAL_RATES, Usage
from onward.core.view import Audience, View
from onward.engine.boot import Booter
from onward.history.envelope import Envelope
from onward.history.journal import Journal
from onward.history.line import Line
from onward.models.access import Access
from onward.models.catalog import Model
from onward.models.server import Limits
from onward.store import Listing

_CAUTION = 1.4
_SAFE_PERCENT = 90
_MANY_IMAGES, _LARGE_IMAGE_PIXELS = 20, 2_000


class Reading(Struct, frozen=True, kw_only=True):
    """One line's measurements. It goes stale at the next append, and at the end of its step."""

    line: Line
    access: Access
    view: View
    envelope: Envelope
    boot: Boot | None
    limits: Limits
    scale: Scale
    budget: Budget
    window_tokens: int | None
    lead_tokens: int
    spared: dict[int, int]
    """Large documents under discussion: their message ids and tokens."""

    @property
    def model(self) -> Model:
        return self.access.model

    @property
    def history_tokens(self) -> int:
        return self.view.totals.tokens

    @property
    def estimated_tokens(self) -> int:
        return self.history_tokens + self.envelope.tokens

    @property
    def tokens(self) -> int:
        return self.scale.real(self.estimated_tokens)

    @property
    def pins(self) -> list[str]:
        state = self.view.state
        pending = (note for note in self.view.branch.pending if note.origin > state.notes_from or not note.origin)
        return pinned(sorted([*state.notes, *pending], key=lambda note: made_at(note) or inf))

    @property
    def overflows(self) -> bool:
        return self.budget.refuse_above_tokens is not None and self.history_tokens > self.budget.refuse_above_tokens

    @property
    def spare_bytes(self) -> int:
        return self.limits.body_bytes - self.envelope.size_bytes - self.view.totals.size_bytes

    @property
    def media_limit(self) -> int:
        limit = self.limits.media_count or 500
        if not self.model.traits.claude:
            return limit
        limit = min(limit, 100 if (self.window_tokens or 0) <= 200_000 else limit)
        if self.view.totals.media > _MANY_IMAGES:
            sizes = (max(item.width, item.height) for shown in self.view.shown for item in shown.message.media)
            return min(limit, _MANY_IMAGES) if max(sizes) > _LARGE_IMAGE_PIXELS else limit
        return limit

    def output_cap(self) -> int | None:
        """Return a lower cap if the server would refuse the requested one."""
        limits, requested = self.limits, self.envelope.output_cap
        allowed = limits.output if limits.output and limits.output < (requested or 0) else None
        stops_by_itself = limits.kind in ("llama.cpp", "ollama")
        if not (
            self.window_tokens
            and requested
            and (limits.counts_output or (self.model.traits.counts_output and not stops_by_itself))
        ):
            return allowed
        left = self.window_tokens - self.tokens
        left -= min(left // 4, self.tokens // 25)  # The estimate may be low.
        return max(left, 1) if (allowed or requested) > left else allowed

    def too_large(self, start: int = -1, *, limit: str = "", remedy: str = "") -> ContextTooLargeError:
        """Name the largest part of what cannot be compacted: the envelope, and the view from `start` on."""
        kept = [shown for shown in self.view.shown if shown.position >= start or shown.message.role == "system"]
        prompt = "the system prompt with the workspace" if self.boot and self.boot.text else "the system prompt"
        parts = [
            (self.envelope.instruction_tokens, prompt, "Shorten it"),
            (self.envelope.tokens - self.envelope.instruction_tokens, "the tool definitions", "Offer fewer tools"),
        ]
        for shown in kept:
            if shown.position >= 0:
                name = f"the {shown.message.role} message {handle(shown.position)}"
                parts.append((shown.tokens, name, "Send less at once"))
            elif shown.message in self.view.briefing:
                parts.append((shown.tokens, "the client's project instructions, such as AGENTS.md", "Shorten them"))
            elif shown.message.role == "user":
                parts.append((shown.tokens, "the checkpoint, with its pins", "Unpin something"))
        carried = sum(shown.tokens for shown in kept if shown.message.role == "system")
        parts.append((carried, "the system messages in the history", "Shorten them"))
        tokens, name, advice = max(parts)
        is_rate = self.window_tokens == self.limits.tokens_per_minute
        kind = "per-minute limit" if is_rate else "window"
        limit = limit or f"the {self.window_tokens or 0:,}-token {kind} of {self.model.ref}"
        excess = self.scale.part(sum(shown.tokens for shown in kept) - (self.budget.refuse_above_tokens or 0))
        remedy = remedy or f"{advice}, or use a model with a larger limit."
        return ContextTooLargeError(name, self.scale.part(tokens), max(excess, 1), limit, "tokens", remedy)

    def too_heavy(self) -> ContextTooLargeError:
        heaviest = max(self.view.shown, key=lambda shown: shown.message.size_bytes)
        name = f"the message {handle(heaviest.position)}"
        limit = f"the provider's limit of {self.limits.body_bytes:,} bytes"
        remedy = "Send smaller or fewer attachments."
        return ContextTooLargeError(name, heaviest.message.size_bytes, -self.spare_bytes, limit, "bytes", remedy)


class Meter:
    """Measures a line against its model's limits. Every method belongs in a step."""

    def __init__(self, journal: Journal, settings: AgentSettings, booter: Booter) -> None:
        self._journal, self._log = journal, journal.log
        self._booter = booter
        self._is_economy = settings.compaction.strategy == "economy"
        self._habits: tuple[int, Habits] | None = None
        self._allowances = Allowances(
            context_tokens=settings.context_tokens,
            reserve_tokens=settings.compaction.reserve_tokens,
            keep_recent_tokens=settings.compaction.keep_recent_tokens,
            soft_threshold_tokens=settings.compaction.memory_flush.soft_threshold_tokens,
            recall_tokens=settings.recall.max_tokens if settings.recall.enabled else 0,
            flushes=booter.flushes,
        )

    def again(self, reading: Reading) -> Reading:
        return self.read(reading.line, reading.access)

    def read(self, line: Line, access: Access, exact: Budget | None = None) -> Reading:
        """Measure a line as it stands, against the model's budget or an `exact` one."""
        model, limits = access.model, access.limits
        envelope, traits = line.envelope, model.traits
        audience = Audience(
            writer=envelope.wire, binds_thinking=traits.binds_thinking, media_tokens=traits.media_tokens
        )
        view = line.view(self._log, audience)
        scale = self._scale(model, view, limits)
        window = limits.largest_request(model)
        aim = min(filter(None, (window, self._allowances.context_tokens, DEFAULT_AIM_TOKENS)))
        boot = self._booter.boot(line, view, int(aim / traits.tokens_per_estimate - envelope.tokens) // 4)
        envelope = envelope.with_appendix(self._booter.appendix(line, view, boot))
        ceilings = [limits.ceiling]
        size_bytes = view.totals.size_bytes + envelope.size_bytes
        if not view.totals.media and 2 * size_bytes > limits.body_bytes:
            fitting = scale.real(view.totals.tokens + envelope.tokens) * limits.body_bytes // size_bytes
            ceilings.append(fitting * _SAFE_PERCENT // 100)
        budget = make_budget(
            window=window * _SAFE_PERCENT // 100 if window and limits.truncates else window,
            ceiling=min(filter(None, ceilings), default=None),
            fixed=envelope.tokens,
            output=envelope.output_cap,
            allowances=self._allowances,
            scale=scale,
        )
        budget, spared = self._adjusted(budget, view, envelope, model, limits)
        return Reading(
            view=view,
            envelope=envelope,
            boot=boot,
            line=line,
            access=access,
            limits=limits,
            scale=scale,
            budget=exact or budget,
            window_tokens=window,
            lead_tokens=budget.lead(self._growth(view), one_slot=limits.one_slot),
            spared=spared,
        )

    def publish(self, reading: Reading) -> None:
        """Save the figures that list this session."""
        if not reading.line.is_main:
            return
        state, last = reading.view.state, next(reversed(self._log.recent_calls(reading.view.branch)), None)
        usage = (last.usage if last else None) or Usage()
        listing = Listing(
            model=reading.model.id,
            provider=reading.model.provider,
            window_tokens=reading.window_tokens,
            context_tokens=reading.tokens,
            is_measured=last is not None and last.credible and last.revision == state.revision,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            messages=len(reading.view.branch),
            compactions=len(state.checkpoints),
            degraded=bool(state.degraded),
        )
        self._journal.store.save_listing(self._journal.id, listing, self._journal.clock())

    def _adjusted(
        self, budget: Budget, view: View, envelope: Envelope, model: Model, limits: Limits
    ) -> tuple[Budget, dict[int, int]]:
        """Apply the strategy, and leave alone a document under discussion, which is returned too."""
        spared: dict[int, int] = {}
        if self._is_economy:
            spared = discussed_documents(view, SMALL_DOCUMENT_TOKENS)
            if not (spared or limits.kind) and self._calls_so_far(view) >= SHORT_SESSION_CALLS:
                return self._economised(budget, view, envelope, model), {}
        if budget.wait_above_tokens > budget.trigger_tokens and 3 * view.totals.tokens > budget.room_tokens:
            large = discussed_documents(view)
            return replace(
                budget, trigger_tokens=min(budget.trigger_tokens + sum(large.values()), budget.wait_above_tokens)
            ), large | spared
        return budget, spared

    def _calls_so_far(self, view: View) -> int:
        """Count from where the conversation began, was reset, or had a cut undone."""
        marks = (entry.id for entry in view.state.directives if isinstance(entry, Reset | Undo))
        calls, since = self._log.calls, max(marks, default=view.branch.ids[0] if view.branch else 0)
        return len(calls) - bisect(calls, since, key=lambda call: call.id)

    def _economised(self, budget: Budget, view: View, envelope: Envelope, model: Model) -> Budget:
        calls = self._log.calls
        if self._habits is None or self._habits[0] != calls[-1].id:
            self._habits = (
                calls[-1].id,
                Habits.of([each for each in calls[-OBSERVED_CALLS:] if view.branch.holds(each.head)]),
            )
        rates = model.rates(view.totals.tokens)
        return economise(
            budget,
            rates if rates and rates.cache_read else TYPICAL_RATES,
            self._habits[1],
            fixed=envelope.tokens,
            fixed_stays_cached=envelope.is_cached_apart,
            checkpoint=view.shown[0].tokens if view.state.checkpoint else 0,
            keeps_tail=self._allowances.keep_recent_tokens is not None,
        )

    def _scale(self, model: Model, view: View, limits: Limits) -> Scale:
        scale = Scale(model.traits.tokens_per_estimate, caution=_CAUTION if limits.truncates else 1)
        call = self._log.measured.get(model.ref)
        if not call or not call.usage:
            return scale
        scale = scale.anchored(call.estimated_tokens, call.usage.input_tokens)
        return scale if call.revision == view.state.revision and view.branch.holds(call.head) else scale.unanchored()

    def _growth(self, view: View) -> int:
        sizes = [call.estimated_tokens for call in self._log.recent_calls(view.branch)]
        steps = [after - before for before, after in pairwise(sizes) if after > before > 0]
        return sum(steps) // max(len(steps), 1)
