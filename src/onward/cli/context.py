"""`onward context`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from onward.cli.options import AgentOption, ConfigOption, Flag, load_for_agent
from onward.cli.output import say, say_json
from onward.engine.offline import measure_transcript
from onward.engine.reports import LARGEST_PARTS, Share
from onward.transcripts import read_transcript

_BAR_WIDTH = 24


def context(file: Path, /, *, json: Flag = False, agent: AgentOption = "main", config: ConfigOption = None) -> None:
    """Show what fills a transcript.

    Parameters
    ----------
    file
        A message list, a request body, or a pi, OpenClaw or Claude Code log.
    json
        Print the figures as JSON.
    """
    transcript = read_transcript(file)
    filled = measure_transcript(transcript, load_for_agent(config, agent), agent)
    for note in transcript.notes:
        say(f"Note: {note}")
    if json:
        say_json(filled)
        return
    size = f"{filled.messages:,} messages, about {filled.tokens:,} tokens"
    if filled.window_tokens:
        size += f": {filled.tokens / filled.window_tokens:.0%} of {filled.model}'s {filled.window_tokens:,}"
    lines = [f"{file}: {transcript.kind}", size]
    lines += _table("By kind", filled.kinds, filled.tokens)
    lines += _table("Calls and results, by tool", filled.tools[:LARGEST_PARTS], filled.tokens)
    lines += _table("Tool definitions", filled.tool_definitions[:LARGEST_PARTS], filled.tokens)
    lines += _table("Largest parts", filled.largest, filled.tokens)
    say("\n".join(lines), sys.stdout)


def _table(title: str, shares: Sequence[Share], total: int) -> list[str]:
    rows = []
    for share in shares:
        name = " ".join(share.name.split())[:40] + f" ({share.count:,})" * (share.count > 1)
        bar = "#" * round(_BAR_WIDTH * share.tokens / total)
        rows.append(f"  {name:<40}{share.tokens:>10,}{share.tokens / total:>6.0%}  {bar}".rstrip())
    return ["", title, *rows] if rows else []
