"""A compaction's report, as people read it."""

from typing import Literal

from onward.cli.output import say
from onward.core.amounts import counted, dollars
from onward.engine.events import Event, Progress
from onward.engine.reports import Report


def describe(report: Report, keeper: Literal["file", "log"], budget: int | None = None) -> list[str]:
    """`keeper` is what still holds the originals."""
    if not report.compacted:
        return [f"Not compacted: {report.reason}. It takes about {report.tokens_after:,} tokens."]
    summary = f"{report.model} ({report.route})"
    if report.route == "model-free":
        advice = "Pass --model or set compaction.model" if keeper == "file" else "Compact without --max-lines"
        summary = f"none. This is model-free: a ledger and excerpts. {advice} for a summary."
    calls = f" in {counted(report.calls, 'call')}" if report.calls else ""
    within = f"; budget {budget:,}" if budget else ""
    total = report.messages_kept + report.messages_replaced
    rows = {
        "Tokens": f"{report.tokens_before:,} -> {report.tokens_after:,} (estimated{within})",
        "Kept": f"the last {report.messages_kept:,} of {total:,} messages, and "
        f"{report.user_messages_verbatim:,} of the user's {report.user_messages:,} word for word",
        "Dropped": f"the first {report.messages_replaced:,}, for a checkpoint. The {keeper} still has them all.",
        "Summary": summary,
        "Cost": f"{'about ' * bool(report.dry_run and report.cost_usd)}{dollars(report.cost_usd)}{calls}",
    }
    lines = [f"{name + ':':9}{text}" for name, text in rows.items()]
    return ["Dry run: no model was called and nothing was written.", *lines] if report.dry_run else lines


def say_progress(event: Event) -> None:
    if isinstance(event, Progress):
        say(event.text)
