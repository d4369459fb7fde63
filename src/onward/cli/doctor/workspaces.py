"""Folders of notes that no session reads."""

from collections.abc import Iterator
from pathlib import Path

from onward.cli.doctor.finding import Finding
from onward.config import Config, home_folder
from onward.core.keys import TERMINAL_CHAT
from onward.engine.boot import holder_of
from onward.store import Store
from onward.store.directory import Directory
from onward.store.sessions import StoredSession
from onward.workspace.location import agent_folder, own_folder, workspaces_folder
from onward.workspace.workspace import Workspace


def check_workspaces(config: Config, store: Store, sessions: list[StoredSession]) -> Iterator[Finding]:
    if not workspaces_folder().is_dir():
        return
    used = _in_use(config, store, sessions)
    for folder in sorted(workspaces_folder().iterdir()):
        # The library's folders for a user or a session may be in use with another store.
        is_the_librarys = ".key-" not in folder.name and (".user-" in folder.name or ".session-" in folder.name)
        if not is_the_librarys and folder.resolve() not in used and Workspace(folder).memory_files():
            advice = "To give them to one person, move them to the folder that their /status names."
            if ".key-" not in folder.name:
                advice += f' To share them with all who use the agent, set workspace: "workspaces/{folder.name}".'
            yield Finding("warning", "workspace", f"No session uses the notes in {folder}. {advice}")


def _in_use(config: Config, store: Store, sessions: list[StoredSession]) -> set[Path]:
    directory = Directory(store)
    used = {home_folder() / agent.workspace for agent in config.all_agents().values() if agent.workspace}
    for session in sessions:
        used.add(own_folder(session.agent, holder_of(directory.record(session.id), session.key)))
        if session.program == TERMINAL_CHAT:
            used.add(agent_folder(session.agent))
    return {folder.resolve() for folder in used}
