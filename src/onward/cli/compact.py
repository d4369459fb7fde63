"""`onward compact`."""

import asyncio
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter, validators

from onward.cli.files import write_out
from onward.cli.options import FORMATS, AgentOption, ConfigOption, Flag, Format, OutOption, load_for_agent
from onward.cli.output import say
from onward.cli.report import describe, say_progress
from onward.core.errors import InputError
from onward.core.jsontext import to_bytes
from onward.offline.compact import Options, compact_transcript
from onward.transcripts import read_transcript
from onward.wire.convert import convert
from onward.wire.detect import WIRES


def compact(
    file: Path,
    /,
    *,
    budget: Annotated[int | None, Parameter(validator=validators.Number(gt=0))] = None,
    model: str | None = None,
    instructions: str = "",
    to: Format | None = None,
    out: OutOption = None,
    dry_run: Flag = False,
    agent: AgentOption = "main",
    config: ConfigOption = None,
) -> None:
    """Compact a transcript. The request body goes to stdout and the report to stderr.

    Parameters
    ----------
    file
        A message list, a request body, or a pi, OpenClaw or Claude Code log. It is never changed.
    budget
        The most tokens that the result may take, instructions and tools included.
    model
        The summariser, as provider/model or an alias. With none here or configured, no model is called.
    instructions
        What the summary should focus on, or what form it should take.
    to
        The format to write. Default: that of the file, or anthropic for a log.
    out
        Write the body to this file.
    dry_run
        Report what would happen and what it would cost, with no model call and no body.
    """
    settings = load_for_agent(config, agent)
    transcript = read_transcript(file)
    if out and out.exists() and out.samefile(file):
        raise InputError(f"{out} is the input file, which is never changed. Choose another output.")
    if out and (out.is_dir() or not out.parent.is_dir()):
        raise InputError(f"Cannot write {out}. Name a file in a folder that exists.")
    say(f"{file}: {transcript.kind}")
    options = Options(agent=agent, budget_tokens=budget, model=model, focus=instructions, dry_run=dry_run)
    outcome = asyncio.run(compact_transcript(transcript, settings, options, say_progress))
    body, losses = convert(outcome.body, transcript.wire, WIRES[FORMATS[to]] if to else transcript.wire)
    if not dry_run:
        write_out([to_bytes(body) + b"\n"], out)
    notes = [*transcript.notes, *outcome.notes, *losses]
    if instructions and outcome.report.route == "model-free":
        notes.append("--instructions had no effect, because no summary was written.")
    say("\n".join([*describe(outcome.report, "file", budget), *(f"Note: {note}" for note in notes)]))
