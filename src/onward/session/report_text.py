"""Reports put into words, for the chat and the terminal."""

import re
from collections.abc import Sequence

from onward.core.amounts import counted, dollars
from onward.engine.reports import LARGEST_PARTS, Bill, Breakdown, Report, Share, Spending, Status

_BAR_WIDTH = 24


def verbatim(text: str) -> str:
    """Fence text so that a chat client shows it as it is, whatever backticks it holds."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def compaction(report: Report) -> str:
    if not report.compacted:
        return f"Not compacted: {report.reason}. The request is about {report.tokens_before:,} tokens."
    cost = "" if report.cost_usd is None else f" for {dollars(report.cost_usd)}"
    return (
        f"Compacted from {report.tokens_before:,} to about {report.tokens_after:,} tokens, instructions and tools "
        f"included. {report.model} wrote the summary ({report.route}){cost}. "
        "/context summary shows it, and /undo takes it back."
    )


def status(state: Status) -> str:
    window = (
        f" of {state.window_tokens:,} ({state.context_tokens / state.window_tokens:.0%})" if state.window_tokens else ""
    )
    latest = f"; the latest is {state.summary_route}" if state.summary_route else ""
    latest += ", a reset with a handover note" * state.is_handover
    if state.summary_model:
        latest += f", by {state.summary_model}"
    lines = [
        ("Model", state.model),
        ("Context", f"{state.context_tokens:,} tokens{window or '; the window is not known'}"),
        ("Compactions", f"{state.compactions}{latest}"),
        ("Cache hits", "not reported" if state.cache_hit_rate is None else f"{state.cache_hit_rate:.0%} of input"),
        (
            "Workspace",
            state.workspace and f"{state.workspace} ({counted(state.notes_saved, 'note')} from this session)",
        ),
        ("Last flush failed", state.flush_failure),
        ("Background", "a summary is being written" * state.preparing),
        ("Degraded", state.degraded and f"the checkpoint has no summary yet. {state.degraded}"),
        ("Last summary failed", state.failure * (state.failure != state.degraded)),
        *(("Warning", warning) for warning in state.warnings),
        *(("Pin", pin) for pin in state.pins),
    ]
    return "\n".join(f"- {name}: {value}" for name, value in lines if value)


def bill(spent: Bill) -> str:
    def line(name: str, spent: Spending) -> str:
        unknown = f" ({spent.unpriced_calls:,} of them with no known price or usage)" * bool(spent.unpriced_calls)
        cost = dollars(spent.cost_usd)
        if spent.calls and spent.unpriced_calls == spent.calls:
            cost, unknown = "no known price", ""
        return (
            f"- {name}: {cost} for {counted(spent.calls, 'call')}{unknown}; "
            f"{spent.input_tokens:,} tokens in, {spent.cache_read_tokens:,} of them cached, {spent.output_tokens:,} out"
        )

    lines = [line("Conversation", spent.conversation), line("Housekeeping", spent.housekeeping)]
    if spent.avoided_usd:
        saved = spent.avoided_usd - spent.housekeeping.cost_usd
        lines.append(
            f"- {'Saved' if saved >= 0 else 'Not yet paid back'}: about {dollars(abs(saved))} after housekeeping, "
            "against sending the whole history up to a full window"
        )
    if spent.other_model_usd > spent.warm_usd:
        lines.append(
            f"- The configured summary model cost {dollars(spent.other_model_usd)}, where the conversation's own model "
            f"on its warm cache would have cost about {dollars(spent.warm_usd)}. Unset compaction.model and "
            "memoryFlush.model to save the difference."
        )
    lines += [f"- Cache missed on {counted(count, 'call')}: {cause}" for cause, count in spent.cache_misses]
    return "\n".join(lines)


def breakdown(filled: Breakdown, *, detail: bool) -> list[str]:
    size = f"{counted(filled.messages, 'message')}, about {filled.tokens:,} tokens"
    if filled.window_tokens:
        size += f": {filled.tokens / filled.window_tokens:.0%} of {filled.model}'s {filled.window_tokens:,}"
    total = sum(share.tokens for share in filled.kinds)
    lines = [size, *_table("By kind", filled.kinds, total)]
    if filled.workspace_caps:
        lines += [
            "",
            "Workspace files, in characters (at most {:,} each and {:,} in all)".format(*filled.workspace_caps),
        ]
        for file in filled.workspace_files:
            lines.append(f"  {file.name:<30}{file.shown:>8,} of {file.characters:<8,}{file.reason}".rstrip())
        lines += ["  none yet"] * (not filled.workspace_files)
    if detail:
        lines += _table("Calls and results, by tool", filled.tools[:LARGEST_PARTS], total)
        lines += _table("Tool definitions", filled.tool_definitions, total)
        lines += _table("Largest parts", filled.largest, total)
    return lines


def _table(title: str, shares: Sequence[Share], total: int) -> list[str]:
    rows = []
    for share in shares:
        name = " ".join(share.name.split())[:40] + f" ({share.count:,})" * (share.count > 1)
        part = share.tokens / max(total, 1)
        rows.append(f"  {name:<40}{share.tokens:>10,}{part:>6.0%}  {'#' * round(_BAR_WIDTH * part)}".rstrip())
    return ["", title, *rows] if rows else []
