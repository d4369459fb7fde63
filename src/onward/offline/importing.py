"""Making a new session from an export or a transcript."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from onward import threads
from onward.config import Config
from onward.core.errors import InputError
from onward.core.keys import agent_of, full_key
from onward.core.matching.proof import RECENT_EXCHANGES
from onward.engine.engine import Engine
from onward.engine.scope import History
from onward.history.reply_digests import Traces
from onward.offline.export import Archive, header_of, is_archive, read_archive
from onward.offline.stored import on_stored, request_of, scratch_session
from onward.store import MEMORY, Store, open_store
from onward.store.directory import Directory
from onward.store.replies import Replies
from onward.store.sessions import find_session
from onward.store.transfer import add_session, read_rows
from onward.transcripts import Transcript, read_transcript
from onward.transcripts.openclaw import OpenClawDatabase
from onward.transcripts.read import NoMessagesError
from onward.transcripts.source import read_records

_KEYS_NAMED = 20


class Imported(Struct, frozen=True, kw_only=True):
    key: str
    kind: str
    messages: int
    notes: tuple[str, ...]


class LeftOut(NamedTuple):
    key: str
    cause: str
    is_fault: bool


def import_file(path: Path, key: str | None, agent: str | None, config: Config) -> Imported:
    """Add a session to the configured database, which is not opened until the whole file has proved readable."""
    archive = _read_export(path)
    kind, notes = "Onward export", tuple[str, ...]()
    if archive is None:
        transcript = read_transcript(path)
        archive, kind, notes = _logged(transcript, path.stem, config), transcript.kind, transcript.notes
    return _add(archive, kind, notes, key, agent, config)


def import_database(path: Path, key: str | None, agent: str | None, config: Config) -> Iterator[Imported | LeftOut]:
    """Add each session of OpenClaw's database under its own key, or only the one that `key` names."""
    with OpenClawDatabase(path) as database:
        owner = agent or database.agent
        keys = {full_key(each, None if each.startswith("agent:") else owner)[0]: each for each in database.keys}
        wanted = [full_key(key, agent if key.startswith("agent:") else owner)[0]] if key else list(keys)
        if not (wanted and wanted[0] in keys):
            held = f"It holds: {', '.join(islice(keys, _KEYS_NAMED))}." if keys else "Name another agent's database."
            raise InputError(f"{path} has no session{f' {wanted[0]}' if key else 's'}. {held}")
        for each in wanted:
            with closing(open_store(config)) as store:
                exists = Directory(store).by_key(each)
            if exists:
                yield LeftOut(each, "it exists, and is never overwritten.", is_fault=bool(key))
                continue
            try:
                transcript = database.read(keys[each])
                archive = _logged(transcript, each, config)
            except NoMessagesError:
                yield LeftOut(each, "it has no messages since its last reset.", is_fault=bool(key))
            except InputError as error:
                yield LeftOut(each, str(error), is_fault=True)
            else:
                yield _add(archive, "OpenClaw database", transcript.notes, each, None, config)


def _add(
    archive: Archive, kind: str, notes: tuple[str, ...], key: str | None, agent: str | None, config: Config
) -> Imported:
    header = archive.header
    if key is None:
        key = header.key.removeprefix(f"agent:{agent_of(header.key)}:") if agent else header.key
    key, agent = full_key(key, agent)
    with closing(open_store(config)) as store:
        add_session(store, key, header.created_at, header.main_line, archive.rows)
        session = find_session(store, key)

        async def list_and_offer(engine: Engine) -> int:
            await engine.publish()
            return await engine.history(partial(_offer, store, session.id))

        return Imported(key=key, kind=kind, messages=on_stored(session, config, store, list_and_offer), notes=notes)


def _offer(store: Store, session: int, history: History) -> int:
    """Let a client find an imported session by its latest replies, and take it over. Return its length."""
    directory, messages = Directory(store), history.reading.view.branch.messages
    traces = Traces(history.main.envelope.wire, [each.payload for each in messages if each.payload], directory.digest)
    latest = islice(traces.exchanges(), RECENT_EXCHANGES)
    Replies(store).copy(session, (trace for exchange in latest for trace in traces.of(exchange)))
    directory.offer(session)
    return len(messages)


def _read_export(path: Path) -> Archive | None:
    try:
        if path.is_fifo():
            raise InputError("a pipe cannot be imported. Save its content to a file first.")
        # A half-written last line needs no note here: the header's count gives it away.
        records = read_records(path, [])
        return read_archive(records) if is_archive(records) else None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _logged(transcript: Transcript, name: str, config: Config) -> Archive:
    """Return the log that a client sending this transcript would leave."""
    with closing(Store(MEMORY)) as store:
        engine = Engine(scratch_session(store, "main"), config, store, allows_workspace=False)
        threads.run(engine.present(request_of(engine, transcript), admits=False))
        session = find_session(store, engine.key)
        return Archive(replace(header_of(store, session), key=name), list(read_rows(store, session.id)))
