"""`onward context`."""

import asyncio
import sys
from pathlib import Path

from onward.cli.options import AgentOption, ConfigOption, Flag, load_for_agent
from onward.cli.output import say, say_json
from onward.offline.compact import measure_transcript
from onward.session import report_text
from onward.transcripts import read_transcript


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
    filled = asyncio.run(measure_transcript(transcript, load_for_agent(config, agent), agent))
    for note in transcript.notes:
        say(f"Note: {note}")
    if json:
        say_json(filled)
        return
    lines = [f"{file}: {transcript.kind}", *report_text.breakdown(filled, detail=True)]
    say("\n".join([*lines, "", filled.advice] if filled.advice else lines), sys.stdout)
