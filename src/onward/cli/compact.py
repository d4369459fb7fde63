"""`onward compact`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from onward.cli.options import AgentOption, ConfigOption, Flag, load_for_agent
from onward.cli.output import dollars, say
from onward.core.errors import InputError
from onward.core.jsontext import to_bytes
from onward.engine.offline import Options, compact_transcript
from onward.engine.reports import Report
from onward.transcripts import read_transcript
from onward.wire.base import Api
from onward.wire.convert import convert
from onward.wire.detect import WIRES

_FORMATS: dict[str, Api] = {
    "anthropic": "anthropic-messages",
    "openai": "openai-completions",
    "responses": "openai-responses",
}


def compact(
    file: Path,
    /,
    *,
    budget: Annotated[int | None, Parameter(validator=validators.Number(gt=0))] = None,
    model: str | None = None,
    instructions: str = "",
    to: Literal["anthropic", "openai", "responses"] | None = None,
    out: Annotated[Path | None, Parameter(name=["--out", "-o"])] = None,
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
    outcome = asyncio.run(compact_transcript(transcript, settings, options, say))
    body, losses = convert(outcome.body, transcript.wire, WIRES[_FORMATS[to]] if to else transcript.wire)
    if not dry_run:
        _write(to_bytes(body) + b"\n", out)
    notes = [*transcript.notes, *outcome.notes, *losses]
    if instructions and outcome.report.route == "model-free":
        notes.append("--instructions had no effect, because no summary was written.")
    say("\n".join([*_describe(outcome.report, budget), *(f"Note: {note}" for note in notes)]))


def _write(content: bytes, out: Path | None) -> None:
    try:
        if out:
            out.write_bytes(content)
        else:
            sys.stdout.buffer.write(content)
            sys.stdout.flush()
    except BrokenPipeError:
        sys.stdout = None  # The reader, such as `head`, has had enough.
    except OSError as error:
        raise InputError(
            f"Cannot write {out or 'the output'}: {error.strerror}. Choose another place with -o."
        ) from None


def _describe(report: Report, budget: int | None) -> list[str]:
    if not report.compacted:
        return [f"Not compacted: {report.reason}. It takes about {report.tokens_after:,} tokens."]
    summary = f"{report.model} ({report.route})"
    if report.route == "model-free":
        summary = "none. This is model-free: a ledger and excerpts. Pass --model or set compaction.model for a summary."
    calls = f" in {report.calls} call{'s' * (report.calls > 1)}" if report.calls else ""
    within = f"; budget {budget:,}" if budget else ""
    total = report.messages_kept + report.messages_replaced
    rows = {
        "Tokens": f"{report.tokens_before:,} -> {report.tokens_after:,} (estimated{within})",
        "Kept": f"the last {report.messages_kept:,} of {total:,} messages, and "
        f"{report.user_messages_verbatim:,} of the user's {report.user_messages:,} word for word",
        "Dropped": f"the first {report.messages_replaced:,}, for a checkpoint. The file still has them all.",
        "Summary": summary,
        "Cost": f"{'about ' * bool(report.dry_run and report.cost_usd)}{dollars(report.cost_usd)}{calls}",
    }
    lines = [f"{name + ':':9}{text}" for name, text in rows.items()]
    return ["Dry run: no model was called and nothing was written.", *lines] if report.dry_run else lines
