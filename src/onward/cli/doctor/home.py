"""Whether the home folder is private and has room, and whether its database and sessions are sound."""

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from onward.cli.doctor.finding import Finding
from onward.cli.doctor.workspaces import check_workspaces
from onward.config import Config, config_path, home_folder, load_config
from onward.core.errors import ConfigError, StoreError
from onward.store import MEMORY, Store, database_path, open_store
from onward.store.integrity import first_damage
from onward.store.sessions import StoredSession, list_sessions
from onward.store.sqlite import check_version

_LEAST_FREE_BYTES = 50 * 10**6
_GROUP_AND_OTHERS = 0o077


def check_home(config: Path | None) -> Iterator[Finding]:
    home = home_folder().absolute()
    nearest = next(each for each in (home, *home.parents) if os.path.lexists(each))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        advice = "Correct its owner and permissions, or set ONWARD_HOME to another folder."
        yield Finding("fault", "home", f"{nearest} is not a folder that you can write to. {advice}")
        return
    yield _privacy(home) if nearest == home else Finding("ok", "home", f"{home} will be created on first use.")
    yield _space(nearest)
    try:
        check_version()
    except StoreError as error:
        yield Finding("fault", "store", str(error))
        return
    try:
        settings = load_config(config)
    except ConfigError:
        settings = Config()  # The check of the configuration reports it.
    if settings.store.url:
        yield from _server(settings)
    elif database_path().exists():
        yield from _database(database_path(), settings)
    else:
        with closing(Store(MEMORY)) as store:
            yield from check_workspaces(settings, store, [])


def _privacy(home: Path) -> Finding:
    if os.name != "posix":
        return Finding("ok", "home", f"{home} is writable.")
    if not home.stat().st_mode & _GROUP_AND_OTHERS:
        return Finding("ok", "home", f"{home} is open to its owner only.")
    exposed = sorted(each.name for each in home.iterdir() if each.is_file() and each.stat().st_mode & _GROUP_AND_OTHERS)
    holds_state = bool(set(exposed) - {config_path().name})
    what = f"{home} and, in it, {', '.join(exposed)}" if exposed else home
    fix = f"Run: chmod -R go-rwx {shlex.quote(str(home))}"
    return Finding("fault" if holds_state else "warning", "home", f"Other users can open {what}. {fix}")


def _space(folder: Path) -> Finding:
    free = shutil.disk_usage(folder).free
    size = database_path().stat().st_size if database_path().exists() else 0
    text, fix = f"{free / 10**6:,.0f} MB free.", "Free some space, or move ONWARD_HOME to a larger disk."
    if free < _LEAST_FREE_BYTES:
        return Finding("fault", "disk", f"Only {text} {fix}")
    if free < 2 * size:
        return Finding("warning", "disk", f"{text} Deleting a session takes twice the database's size. {fix}")
    return Finding("ok", "disk", text)


def _database(path: Path, config: Config) -> Iterator[Finding]:
    rescue = "To recover from damage, stop the gateway, export the sessions that still open, and move the file aside."
    if not os.access(path, os.R_OK | os.W_OK):
        yield Finding("fault", "store", f"You cannot write to {path}. Run: chmod 600 {shlex.quote(str(path))}")
        return
    try:
        with closing(Store(path)) as store:
            damage, sessions = first_damage(store), list_sessions(store)
            unused = list(check_workspaces(config, store, sessions))
    except StoreError as error:
        yield Finding("fault", "store", f"{error} {rescue}")
        return
    if damage:
        yield Finding("fault", "store", f"{path} failed its integrity check: {damage}. {rescue}")
    else:
        yield Finding("ok", "store", f"{path} is intact. Sessions: {len(sessions):,}.")
    yield from _degraded(sessions)
    yield from unused


def _server(config: Config) -> Iterator[Finding]:
    try:
        with closing(open_store(config)) as store:
            sessions = list_sessions(store)
            unused = list(check_workspaces(config, store, sessions))
    except StoreError as error:
        yield Finding("fault", "store", str(error))
        return
    yield Finding("ok", "store", f"{store.location} answers. Sessions: {len(sessions):,}.")
    agents = config.all_agents().values()
    if any(agent.workspace or agent.asks_for_flush for agent in agents):
        advice = f"If several machines share it, mount each workspace and {home_folder() / 'workspaces'} on all."
        yield Finding("warning", "store", f"Workspaces are folders, and are not in the database. {advice}")
    yield from _degraded(sessions)
    yield from unused


def _degraded(sessions: list[StoredSession]) -> Iterator[Finding]:
    for session in sessions:
        if session.listing and session.listing.degraded:
            fix = f"Write one with: onward sessions compact {shlex.quote(session.key)}"
            yield Finding("warning", "session", f"{session.key} was cut without a summary. {fix}")
