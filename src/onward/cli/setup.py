"""`onward setup`."""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from onward.cli.options import ConfigOption, Flag
from onward.cli.output import say
from onward.config import config_path, load_config
from onward.config.changes import Change, differences
from onward.core.errors import ConfigError
from onward.gateway.address import Address
from onward.integrations.openclaw.agents import state_folder
from onward.integrations.openclaw.catalogs import outdated_catalogs
from onward.integrations.openclaw.documents import Document, OpenClawConfig
from onward.integrations.openclaw.plan import Plan
from onward.integrations.openclaw.providers import is_redirected
from onward.integrations.openclaw.record import Record, save
from onward.models.http import is_loopback


def openclaw(
    file: Path | None = None, /, *, write: Flag = False, undo: Flag = False, config: ConfigOption = None
) -> None:
    """Show the changes that send OpenClaw's conversations through the gateway.

    Parameters
    ----------
    file
        OpenClaw's configuration. Default: where OpenClaw looks, which is usually ~/.openclaw/openclaw.json.
    write
        Make the changes, with a backup of each file.
    undo
        Take back the changes that were made.
    """
    file = (file or Path(os.environ.get("OPENCLAW_CONFIG_PATH") or state_folder() / "openclaw.json")).expanduser()
    is_elsewhere = not os.environ.get("OPENCLAW_STATE_DIR") and (file.parent / "agents").is_dir()
    state = file.parent.absolute() if is_elsewhere else state_folder()
    record = Record(file)
    if undo:
        _undo(record, file, state)
        return
    if record.path.exists():
        raise ConfigError(f"{file} is set up already. To do it afresh, first run this with --undo.")
    theirs, ours = OpenClawConfig(file), Document((config or config_path()).expanduser(), optional=True)
    configured = theirs.root.child("models", "providers")
    if any(is_redirected(configured.child(name)) for name in configured):
        raise ConfigError(f"{file} already points at a gateway. Undo that with the ONWARD_HOME that it was set up for.")
    plan = Plan(theirs.root, ours.value, state, _gateway_url(ours))
    catalogs = list(outdated_catalogs(state, theirs.root))
    changed = [each for each in (ours, *theirs.documents.values()) if each.value != each.original]
    for document in changed:
        _show(document.path, differences(document.original, document.value))
    for catalog in catalogs:
        _show(catalog.path, ["- its copies of the old addresses, which would override the new ones"])
    for note in dict.fromkeys(plan.notes):
        say(f"Note: {note}", sys.stdout)
    if not write:
        say("Nothing was written. With --write, these files are backed up and rewritten, less comments.", sys.stdout)
        return
    for edit in record.write(changed):
        say(f"Wrote {edit.file}." + (f" Its backup is {edit.backup}." if edit.backup else ""), sys.stdout)
    for catalog in catalogs:
        save(catalog, "before-onward")
    command = f"onward gateway --config {config}" if config else "onward gateway"
    say(f"Start `{command}`, restart OpenClaw, and type /onward status in a chat. --undo reverses this.", sys.stdout)


def _gateway_url(ours: Document) -> str:
    gateway = load_config({} if ours.written is None else ours.path).gateway
    if not gateway.port or not (gateway.bind == "loopback" or is_loopback(gateway.bind)):
        raise ConfigError(
            f"OpenClaw needs a gateway on loopback and a fixed port. Change `gateway` in {ours.path}, "
            "or keep OpenClaw's settings in a file of their own with --config."
        )
    host = "127.0.0.1" if gateway.bind in ("loopback", "localhost") else gateway.bind
    return Address(host, gateway.port).url


def _undo(record: Record, file: Path, state: Path) -> None:
    files = [edit.file for edit in record.read()]
    for place in record.undo():
        say(f"Note: {place} has been changed since, and is kept.", sys.stdout)
    for catalog in outdated_catalogs(state, OpenClawConfig(file).root):
        save(catalog, "before-undo")
    say(f"Took back the changes to {', '.join(files)}. Restart OpenClaw.", sys.stdout)


def _show(path: Path, changes: Iterable[Change | str]) -> None:
    say("\n  ".join([f"In {path}:", *map(str, changes)]) + "\n", sys.stdout)
