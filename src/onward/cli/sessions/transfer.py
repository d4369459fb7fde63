"""`onward sessions export` and `import`."""

import sys
from contextlib import closing
from functools import partial
from pathlib import Path

from onward.cli.files import write_out
from onward.cli.options import FORMATS, ConfigOption, Format, OutOption, OwnerOption
from onward.cli.output import say
from onward.cli.sessions.lookup import opened
from onward.config import load_config
from onward.core.amounts import counted
from onward.core.errors import InputError
from onward.core.jsontext import to_bytes
from onward.offline.export import write_archive
from onward.offline.importing import Imported, LeftOut, import_database, import_file
from onward.offline.stored import main_line_request, on_stored
from onward.transcripts.openclaw import is_database
from onward.wire.detect import WIRES


def export(
    key: str,
    /,
    *,
    out: OutOption = None,
    to: Format | None = None,
    agent: OwnerOption = None,
    config: ConfigOption = None,
) -> None:
    """Write a session's whole log as JSONL, which `import` reads back.

    Parameters
    ----------
    key
        A session's key, or a bare name such as main.
    out
        Write to this file, readable by its owner only. Default: stdout.
    to
        Write the main line's original messages as a request body in this format instead.
    """
    with opened(key, agent, config) as (store, session):
        database = Path(store.location).resolve()
        if out and str(out.resolve()) in (f"{database}{suffix}" for suffix in ("", "-wal", "-shm")):
            raise InputError(f"{out} is part of the database. Choose another output.")
        if to is None:
            with closing(write_archive(store, session)) as lines:
                write_out(lines, out)
        else:
            convert = partial(main_line_request, target=WIRES[FORMATS[to]])
            body, losses = on_stored(session, load_config(config), store, lambda engine: engine.history(convert))
            write_out([to_bytes(body) + b"\n"], out)
            for loss in losses:
                say(f"Note: {loss}")
    if out:
        say(f"Exported {session.key} to {out}.")


def import_(file: Path, /, *, key: str | None = None, agent: OwnerOption = None, config: ConfigOption = None) -> None:
    """Make a new session from an export or a transcript. An existing session is never overwritten.

    Parameters
    ----------
    file
        An export, a message list, a request body, a pi, OpenClaw or Claude Code log, or OpenClaw's database.
    key
        The new session's key or name. Default: the export's key, or the transcript's file name. In a database, the
        one session to take, instead of all.
    """
    if not is_database(file):
        _report(import_file(file, key, agent, load_config(config)))
        return
    faults = 0
    for outcome in import_database(file, key, agent, load_config(config)):
        if isinstance(outcome, LeftOut):
            say(f"Left out {outcome.key}: {outcome.cause}")
            faults += outcome.is_fault
        else:
            _report(outcome)
    if faults:
        raise InputError(f"{counted(faults, 'session')} of {file} could not be imported.")


def _report(imported: Imported) -> None:
    for note in imported.notes:
        say(f"Note: {note}")
    say(f"Imported {imported.key}: {counted(imported.messages, 'message')} ({imported.kind}).", sys.stdout)
