"""What a session tells its owner. Token counts cover the whole request, in the model's own tokens."""

import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from onward.config import AgentSettings
from onward.core.budget import DEFAULT_AIM_TOKENS
from onward.core.entries import BootFile, Call, Checkpoint, Housekeeping, Route
from onward.core.frames import handle
from onward.core.ledger.gleanings import Gleanings
from onward.core.log import Log
from onward.core.message import text_tokens
from onward.core.plan import deepest_cut
from onward.core.savings import avoided_usd, cache_misses
from onward.core.tokens import estimate_tokens
from onward.core.usage import Rates
from onward.core.view import View
from onward.engine.measure import Reading

LARGEST_PARTS = 8


class Report(Struct, frozen=True, kw_only=True):
    """The outcome of `compact`. If nothing was compacted, `reason` says why. A dry run's figures are forecasts."""

    compacted: bool
    tokens_before: int
    tokens_after: int
    reason: str = ""
    dry_run: bool = False
    route: Route = "model-free"
    model: str = ""
    calls: int = 0
    cost_usd: float | None = 0.0
    messages_replaced: int = 0
    messages_kept: int = 0
    user_messages: int = 0
    user_messages_verbatim: int = 0
    checkpoint: str = ""


class Status(Struct, frozen=True, kw_only=True):
    """`degraded` is why the checkpoint lacks a summary, and `failure` why the last attempt at one failed."""

    key: str
    model: str
    window_tokens: int | None
    context_tokens: int
    messages: int
    compactions: int
    preparing: bool
    checkpoint: str
    summary_model: str
    summary_route: Route | None
    degraded: str
    failure: str
    warnings: tuple[str, ...]
    pins: tuple[str, ...]
    cache_hit_rate: float | None
    conversation_usd: float
    housekeeping_usd: float
    workspace: str = ""
    notes_saved: int = 0
    flush_failure: str = ""
    is_handover: bool = False


class Spending(Struct, frozen=True, kw_only=True):
    calls: int
    unpriced_calls: int
    cost_usd: float
    input_tokens: int
    cache_read_tokens: int
    output_tokens: int


class Bill(Struct, frozen=True, kw_only=True):
    """`avoided_usd` is before housekeeping. The last two compare a configured summary model with the warm route."""

    conversation: Spending
    housekeeping: Spending
    avoided_usd: float
    cache_misses: list[tuple[str, int]]
    other_model_usd: float
    warm_usd: float


class Share(Struct, frozen=True):
    name: str
    tokens: int
    count: int = 1


class Breakdown(Struct, frozen=True, kw_only=True):
    """What fills the context: by kind, by tool, and its largest single parts."""

    model: str
    window_tokens: int | None
    tokens: int
    messages: int
    kinds: tuple[Share, ...]
    tools: tuple[Share, ...]
    tool_definitions: tuple[Share, ...]
    largest: tuple[Share, ...]
    advice: str
    """What to shorten, if much of the window is beyond compaction's reach."""
    workspace_files: tuple[BootFile, ...] = ()
    workspace_caps: tuple[int, int] | None = None
    """The most characters for one file, and for all."""


def compaction_report(before: Reading, checkpoint: Checkpoint, after: View) -> Report:
    branch, state, summary = after.branch, after.state, checkpoint.summary
    said = [(each.position, each.text) for each in Gleanings(after.gleaner, branch, state.floor, len(branch)).spoken()]
    verbatim, offset = 0, 0
    for position, text in said:
        found = offset if position >= state.cut else checkpoint.text.find(f"] {text}\n", offset)
        verbatim, offset = verbatim + (found >= 0), max(found + (position < state.cut), offset)
    is_fresh = summary is not before.view.state.summary
    return Report(
        compacted=True,
        tokens_before=before.tokens,
        tokens_after=before.scale.unanchored().real(after.totals.tokens + before.envelope.tokens),
        route=summary.route if is_fresh else "model-free",
        model=summary.model if is_fresh else "",
        calls=summary.calls if is_fresh else 0,
        cost_usd=summary.cost_usd if is_fresh else 0.0,
        messages_replaced=state.cut - state.floor,
        messages_kept=len(branch) - state.cut,
        user_messages=len(said),
        user_messages_verbatim=verbatim,
        checkpoint=checkpoint.text,
    )


def spending(log: Log) -> tuple[Spending, Spending]:
    """Total the conversation's calls, and the housekeeping's."""

    def total(calls: Sequence[Call | Housekeeping]) -> Spending:
        usages = [call.usage for call in calls if call.usage]
        return Spending(
            calls=len(calls),
            unpriced_calls=sum(call.cost_usd is None for call in calls),
            cost_usd=sum(call.cost_usd or 0.0 for call in calls),
            input_tokens=sum(usage.input_tokens for usage in usages),
            cache_read_tokens=sum(usage.cache_read_tokens for usage in usages),
            output_tokens=sum(usage.output_tokens for usage in usages),
        )

    return total(log.calls), total(log.housekeeping)


def bill(log: Log, reading: Reading) -> Bill:
    def rates_of(ref: str, tokens: int) -> Rates | None:
        return reading.model.rates(tokens) if ref == reading.model.ref else None

    conversation, housekeeping = spending(log)
    compared = [draft.summary for draft in log.drafts if draft.summary.warm_usd and draft.summary.cost_usd]
    return Bill(
        conversation=conversation,
        housekeeping=housekeeping,
        avoided_usd=avoided_usd(log, rates_of, min(reading.window_tokens or DEFAULT_AIM_TOKENS, DEFAULT_AIM_TOKENS)),
        cache_misses=cache_misses(log).most_common(),
        other_model_usd=sum(summary.cost_usd or 0 for summary in compared),
        warm_usd=sum(summary.warm_usd or 0 for summary in compared),
    )


def status(key: str, reading: Reading, log: Log, warnings: list[str], *, preparing: bool) -> Status:
    state = reading.view.state
    checkpoint = state.checkpoint
    route: Route | None = None
    if checkpoint:
        route = "model-free" if state.lacks_summary else state.summary.route
    drafted = log.drafts[-1].id if log.drafts else 0
    turns, housekeeping = spending(log)
    return Status(
        key=key,
        model=reading.model.ref,
        window_tokens=reading.window_tokens,
        context_tokens=reading.tokens,
        messages=len(reading.view.branch),
        compactions=len(state.checkpoints),
        preparing=preparing,
        checkpoint=checkpoint.text if checkpoint else "",
        summary_model="" if state.lacks_summary else state.summary.model,
        summary_route=route,
        degraded=state.degraded,
        failure=log.failures[-1].cause if log.failures and log.failures[-1].id > drafted else "",
        warnings=tuple(warnings),
        pins=tuple(reading.pins),
        cache_hit_rate=turns.cache_read_tokens / turns.input_tokens if turns.input_tokens else None,
        conversation_usd=turns.cost_usd,
        housekeeping_usd=housekeeping.cost_usd,
        notes_saved=sum(saved.added for saved in log.flushes.saved),
        flush_failure=log.flushes.failures[-1].cause if log.flushes.failures else "",
        is_handover=state.summary.is_handover,
    )


_RECALL = re.compile(r"\A<onward-recall.*</onward-recall>", re.DOTALL)
_KIND_NAMES = {"call": "tool calls", "result": "tool results", "thinking": "thinking", "opaque": "provider blocks"}


def breakdown(reading: Reading, settings: AgentSettings) -> Breakdown:
    view, envelope = reading.view, reading.envelope
    booted = estimate_tokens(reading.boot.text) if reading.boot else 0
    kinds = [("instructions", envelope.instruction_tokens - booted), ("workspace files", booted)]
    kinds += [("tool definitions", tokens) for _, tokens in envelope.tool_tokens]
    tools: list[tuple[str, int]] = []
    parts: list[tuple[str, int]] = []
    names: dict[str, str] = {}
    for shown in view.shown:
        position, message = shown.position, shown.message
        name = handle(position) if position >= 0 else ""
        prose = "instructions" if message.role == "system" else f"{message.role} text" if name else "checkpoint"
        overhead = message.text_tokens - sum(map(text_tokens, message.parts))
        for part in message.parts:
            kind, tokens, overhead = _KIND_NAMES.get(part.kind, prose), text_tokens(part) + overhead, 0
            if part.kind == "text" and (recalled := _RECALL.search(part.text)):
                kinds.append(("recalled passages", estimate_tokens(recalled[0])))
                tokens -= kinds[-1][1]
            media = [(item.kind, view.audience.media_tokens(item)) for item in part.media]
            kinds += [("attachments", cost) for _, cost in media] + ([] if part.kind == "media" else [(kind, tokens)])
            tool = names.setdefault(part.call_id, part.tool) if part.kind == "result" else part.tool
            if part.kind in ("call", "result"):
                names[part.call_id] = tool
                tools.append((tool or "unknown", tokens))
            parts.append((" ".join(filter(None, (name, kind.removesuffix("s"), tool and f"({tool})"))), tokens))
            parts += [(f"{name} {item}", cost) for item, cost in media]

    def shares(items: list[tuple[str, int]], *, grouped: bool = True) -> tuple[Share, ...]:
        totals: Counter[str] = Counter()
        counts = Counter(name for name, _ in items)
        for name, tokens in items:
            totals[name] += tokens
        ranked = totals.most_common() if grouped else sorted(items, key=lambda item: -item[1])[:LARGEST_PARTS]
        return tuple(Share(name, reading.scale.part(n), counts[name] if grouped else 1) for name, n in ranked if n)

    return Breakdown(
        model=reading.model.ref,
        window_tokens=reading.window_tokens,
        tokens=reading.tokens,
        messages=len(view.branch),
        kinds=shares(kinds),
        tools=shares(tools),
        tool_definitions=shares(envelope.tool_tokens),
        largest=shares(parts, grouped=False),
        advice=_advice(reading),
        workspace_files=reading.boot.files if reading.boot else (),
        workspace_caps=(settings.bootstrap_max_chars, settings.bootstrap_total_max_chars) if reading.boot else None,
    )


def _advice(reading: Reading) -> str:
    envelope, scale = reading.envelope, reading.scale
    _, newest = deepest_cut(reading.view)
    tools = sorted(envelope.tool_tokens, key=lambda tool: -tool[1])[:3]
    fixed = {
        "shorten the system prompt": envelope.instruction_tokens,
        f"offer fewer tools, starting with {', '.join(name for name, _ in tools)}": envelope.tokens
        - envelope.instruction_tokens,
        "send less in one message": newest,
        "unpin something": sum(map(estimate_tokens, reading.pins)),
    }
    total = sum(fixed.values())
    if 3 * total < reading.budget.room_tokens + envelope.tokens:
        return ""
    remedy = max(fixed, key=fixed.__getitem__)
    gain = scale.part(fixed[remedy])
    return f"Compaction cannot free about {scale.part(total):,} of these tokens. To gain up to {gain:,}, {remedy}."
