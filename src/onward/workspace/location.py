"""Which folder is the workspace of an agent, and of an end user or a session."""

import os
import re
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from onward.config import AgentSettings, home_folder
from onward.workspace.workspace import NOTES_FOLDER, Workspace

_PLAIN_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_DIGEST_BYTES = 8


class Holder(NamedTuple):
    """Digests of a session's account and end user, either of which may be empty, and a text that names the session."""

    account: bytes
    end_user: bytes
    session: str


def workspaces_folder() -> Path:
    return home_folder().absolute() / "workspaces"


def has_workspace(settings: AgentSettings, *, is_local: bool) -> bool:
    return bool(settings.workspace or settings.asks_for_flush or is_local)


def find_workspace(agent: str, settings: AgentSettings, holder: Holder, *, is_local: bool) -> Workspace | None:
    """Sessions share notes only if they have the same end user, the settings name a folder, or they are local."""
    if not has_workspace(settings, is_local=is_local):
        return None
    shared = agent_folder(agent)
    if settings.workspace:
        shared = home_folder().absolute() / settings.workspace
    if not holder.end_user and (settings.workspace or is_local):
        return Workspace(shared)
    return Workspace(own_folder(agent, holder), shared)


def agent_folder(agent: str) -> Path:
    return workspaces_folder() / _folder_name(agent)


def own_folder(agent: str, holder: Holder) -> Path:
    name = _folder_name(agent)
    if not holder.end_user:
        return workspaces_folder() / f"{name}.session-{blake2b(holder.session.encode(), digest_size=8).hexdigest()}"
    if holder.account:
        name += _account_mark(holder.account)
    return workspaces_folder() / f"{name}.user-{holder.end_user[:_DIGEST_BYTES].hex()}"


def gather_notes(source: bytes, account: bytes) -> None:
    """Move the notes of an account's end users to the account that it has joined. `doctor` names what stays behind."""
    mark = _account_mark(source)
    for path in list(workspaces_folder().glob(f"*{mark}.user-*/{NOTES_FOLDER}/*.md")):
        folder = path.parent.parent
        target = folder.with_name(folder.name.replace(mark, _account_mark(account))) / NOTES_FOLDER
        with suppress(OSError):
            target.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.rename(target / f"{path.stem}{mark}.md")
            os.removedirs(path.parent)


def _account_mark(account: bytes) -> str:
    return f".key-{account[:_DIGEST_BYTES].hex()}"


def is_same_folder(recorded: str, folder: str) -> bool:
    """Gateways that share a database may have different home folders, and mean the same by a path below theirs."""
    path, home = Path(folder), home_folder().absolute()
    ending = path.relative_to(home).parts if path.is_relative_to(home) else path.parts
    return recorded == folder or Path(recorded).parts[-len(ending) :] == ending


def _folder_name(agent: str) -> str:
    """A client may name any agent, and the name must not choose the path."""
    if _PLAIN_NAME.fullmatch(agent := agent.casefold()):
        return agent
    return f"agent.{blake2b(agent.encode(), digest_size=8).hexdigest()}"
