"""`onward sessions compact`, `undo` and `reset`."""

import logging
import shlex
import sys

from pydantic.alias_generators import to_camel

from onward.cli.options import ConfigOption, Flag, JsonFlag, OwnerOption, require_positive
from onward.cli.output import errors_as_json, say, say_json
from onward.cli.report import describe, say_progress
from onward.cli.sessions.lookup import opened
from onward.config import load_config
from onward.core.errors import InputError, SummaryError
from onward.core.frames import handle
from onward.core.jsontext import Json
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.engine.reports import Report
from onward.gateway.control_client import running_gateway
from onward.offline.search import Originals
from onward.offline.stored import on_stored

_DETAILS = ("route", "model", "calls", "cost_usd", "messages_replaced", "messages_kept")


def compact(
    key: str,
    /,
    *,
    instructions: str = "",
    model: str | None = None,
    max_lines: int | None = None,
    dry_run: Flag = False,
    agent: OwnerOption = None,
    json: JsonFlag = False,
    config: ConfigOption = None,
) -> None:
    """Compact a session now, through the gateway if one is running.

    Parameters
    ----------
    key
        A session's key, or a bare name such as main.
    instructions
        What the summary should focus on, or what form it should take.
    model
        The only summariser to try, as provider/model or an alias.
    max_lines
        Keep the last N messages in the context and call no model. Nothing is deleted.
    dry_run
        Report what would happen and what it would cost, with no model call and no change.
    """
    with errors_as_json(json):
        require_positive("--max-lines", max_lines)
        if max_lines and (instructions or model):
            raise InputError("--max-lines writes no summary, so it takes neither --instructions nor --model.")
        ask = Compaction(focus=instructions, model=model, keep_messages=max_lines, dry_run=dry_run)
        with opened(key, agent, config) as (store, session):
            if gateway := running_gateway():
                if config:
                    say(f"Note: the running gateway compacts with its own configuration, not with {config}.")
                report = gateway.compact(session.key, ask)
            else:
                report = on_stored(session, load_config(config), store, lambda engine: _compact_here(engine, ask))
            messages = Originals(store, session).main_length
    if json:
        say_json({"ok": True, "key": session.key, **_fields(report, ask, messages)})
    else:
        say("\n".join([session.key, *describe(report, "log")]), sys.stdout)


def undo(key: str, /, *, agent: OwnerOption = None, config: ConfigOption = None) -> None:
    """Take back a session's latest compaction, pruning or reset.

    Parameters
    ----------
    key
        A session's key, or a bare name such as main.
    """
    with opened(key, agent, config) as (store, session):
        undone = on_stored(session, load_config(config), store, lambda engine: engine.undo())
    if undone is None:
        raise InputError(f"{session.key} has no compaction, pruning or reset to undo.")
    say(f"Undid the latest {undone} of {session.key}.", sys.stdout)


def reset(key: str, /, *, agent: OwnerOption = None, config: ConfigOption = None) -> None:
    """Flush a session's messages, and hide them and its pins from the model. Nothing is deleted.

    Parameters
    ----------
    key
        A session's key, or a bare name such as main.
    """
    with opened(key, agent, config) as (store, session):
        if gateway := running_gateway():
            flush = gateway.reset(session.key)
        else:
            logging.getLogger("onward").addHandler(logging.NullHandler())
            flush = on_stored(session, load_config(config), store, lambda engine: engine.reset(patient=True))
    say(f"Reset {session.key}. To take it back: onward sessions undo {shlex.quote(session.key)}", sys.stdout)
    if flush:
        say(flush, sys.stdout)


async def _compact_here(engine: Engine, ask: Compaction) -> Report:
    # Warnings can quote a server, so they are printed below, escaped, and not by the logging module.
    logging.getLogger("onward").addHandler(logging.NullHandler())
    engine.subscribe(say_progress)
    try:
        report = await engine.compact(ask)
    except SummaryError as error:
        raise SummaryError(f"{error} To name another model, add --model; to cut with none, --max-lines.") from None
    for warning in engine.warnings:
        say(f"Warning: {warning}")
    return report


def _fields(report: Report, ask: Compaction, messages: int) -> Json:
    """The shapes are OpenClaw's. A dry run compacts nothing, so its `compacted` is false."""
    fields: Json = {"compacted": report.compacted and not ask.dry_run} | ({"dryRun": True} if ask.dry_run else {})
    if not report.compacted:
        return fields | {"reason": report.reason}
    if ask.keep_messages:
        return fields | {"kept": report.messages_kept}
    result = {
        "summary": None if ask.dry_run else report.checkpoint,
        "firstKeptEntryId": handle(messages - report.messages_kept),
        "tokensBefore": report.tokens_before,
        "tokensAfter": report.tokens_after,
        "details": {to_camel(name): getattr(report, name) for name in _DETAILS},
    }
    return fields | {"result": result}
