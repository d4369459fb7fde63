"""`onward replay`."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import astuple

from onward.cli.options import AgentOption, ConfigOption, JsonFlag, load_for_agent, require_positive
from onward.cli.output import errors_as_json, say, say_json, table
from onward.core.amounts import counted, dollars
from onward.offline.replay.comparison import Check, Comparison, compare
from onward.offline.replay.scenario import ROUND_SECONDS, TURN_SECONDS
from onward.offline.replay.score import Count, Point, Result
from onward.transcripts import read_transcript

_BARS = "▁▂▃▄▅▆▇█"
_CHART_COLUMNS = 56


def replay(
    file: Path,
    /,
    *,
    model: str | None = None,
    window: int | None = None,
    json: JsonFlag = False,
    agent: AgentOption = "main",
    config: ConfigOption = None,
) -> None:
    """Show the bill, the stalls and the retention that each strategy would give. No model is called.

    Parameters
    ----------
    file
        A message list, a request body, or a pi, OpenClaw or Claude Code log.
    model
        Price the conversation on this model. Default: the transcript's, or Opus 4.6 if that has no known price.
    window
        Keep requests under this many tokens, as contextTokens does.
    """
    logging.getLogger("onward").addHandler(logging.NullHandler())
    with errors_as_json(json):
        require_positive("--window", window)
        transcript = read_transcript(file)
        compared = compare(transcript, load_for_agent(config, agent), agent, model, window)
    for note in transcript.notes:
        say(f"Note: {note}")
    if json:
        say_json(compared)
        return
    results = compared.strategies
    sections = [
        _heading(file, compared),
        _results(results),
        *(f"Warning, {result.name}: {warning}" for result in results for warning in result.warnings),
        _chart("Context size", results, lambda point: point.context_tokens, lambda peak: f"peak {peak:,.0f}"),
        _chart("Cost so far", results, lambda point: point.cost_usd, dollars),
        _cycles(compared),
        _check(compared.check) if compared.check else "",
    ]
    say("\n\n".join(filter(None, sections)), sys.stdout)


def _heading(file: Path, compared: Comparison) -> str:
    lines = [
        f"{file}: {counted(compared.calls, 'call')} on {compared.model}, cut by {compared.window_tokens:,} tokens",
        "Costs are simulated. The agent's actions are held fixed: a real one might read again what it had lost.",
    ]
    if compared.assumed_tokens:
        lines.append(f"The billed usage implies {compared.assumed_tokens:,} tokens of instructions and tools.")
    if not compared.is_timed:
        lines.append(f"The file has no times, so turns are {TURN_SECONDS} s apart and tool rounds {ROUND_SECONDS} s.")
    return "\n".join(lines)


def _results(results: list[Result]) -> str:
    def share(found: Count) -> str:
        return f"{found.count:,} of {found.of:,}"

    cells: dict[str, Callable[[Result], str]] = {
        "": lambda each: each.name,
        "Bill": lambda each: dollars(each.total_usd),
        "  conversation": lambda each: dollars(each.conversation_usd),
        "  housekeeping": lambda each: dollars(each.housekeeping_usd),
        "Cache hits": lambda each: f"{each.cache_read_tokens / max(each.input_tokens, 1):.0%}",
        "Cuts": lambda each: f"{each.cuts:,}" + f" ({each.degraded_cuts:,} degraded)" * bool(each.degraded_cuts),
        "Prunes": lambda each: f"{each.prunes:,}",
        "Waiting": lambda each: f"{each.waiting_seconds:,.0f} s",
        "User messages kept": lambda each: share(each.user_messages_kept),
        "Reused paths missing": lambda each: share(each.paths_missing),
        "Reused identifiers missing": lambda each: share(each.identifiers_missing),
    }
    return table([(name, *map(cell, results)) for name, cell in cells.items()], "<" + ">" * len(results))


def _chart(title: str, results: list[Result], value: Callable[[Point], float], label: Callable[[float], str]) -> str:
    """Draw each series on one scale, from the first call to the last."""
    calls = max(len(result.series) for result in results)
    columns, rows = min(_CHART_COLUMNS, calls), []
    highest = max(value(point) for result in results for point in result.series) or 1
    for result in results:
        values = list(map(value, result.series))
        spans = (values[column * calls // columns : (column + 1) * calls // columns] for column in range(columns))
        bars = "".join(_BARS[round(max(span) / highest * (len(_BARS) - 1))] for span in spans if span)
        rows.append((f"  {result.name}", bars, label(max(values, default=0))))
    return f"{title}, call by call\n{table(rows, '<<>')}"


def _cycles(compared: Comparison) -> str:
    rows = [
        (f"  {each.kind}", each.model, each.route, dollars(each.cost_usd), f"to {each.tokens_after:,} tokens")
        for each in compared.cycles
    ]
    return f"One cycle at {compared.cycles[0].tokens_before:,} tokens\n{table(rows, '<<<>>')}" if rows else ""


def _check(check: Check) -> str:
    rows: list[tuple[str, ...]] = [("", "Input", "Cache reads", "Cache writes", "Output", "Cost")]
    for name, totals in (("billed", check.billed), ("simulated", check.simulated)):
        *tokens, cost = astuple(totals)
        rows.append((f"  {name}", *(f"{each:,}" for each in tokens), dollars(cost)))
    lines = [
        f"With no compaction, on the {counted(check.calls, 'call')} whose usage the file records",
        table(rows, "<>>>>>"),
    ]
    if check.unexplained_misses:
        lines.append(
            f"  {counted(check.unexplained_misses, 'billed call')} missed a cache that had not expired. "
            "The client may have changed its prompt or model, or used no cache; the simulation does neither."
        )
    return "\n".join(lines)
