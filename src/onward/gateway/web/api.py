"""The calls that the page makes. The gateway has checked its token before any of them."""

from contextlib import closing
from itertools import islice

import msgspec

from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import parse_body
from onward.engine import controls
from onward.engine.engine import Engine
from onward.engine.manual import Compaction
from onward.gateway.web import figures
from onward.gateway.web.assets import HEADERS
from onward.models.http import HttpReply
from onward.offline import search as originals
from onward.session.dispatch import Switchboard
from onward.store.sessions import find_session, list_sessions
from onward.threads import in_thread

_LISTED_SESSIONS = 200
_HITS = 50


class Ask(msgspec.Struct, frozen=True):
    """`text` is a filter, a query, a handle, a focus or a pin. `known` is the version that the page has."""

    key: str = ""
    text: str = ""
    known: str = ""
    start: int = 0
    end: int = 0
    id: int = 0


class Api:
    def __init__(self, switchboard: Switchboard) -> None:
        self._switchboard = switchboard
        self._store = switchboard.store

    async def answer(self, action: str, content: bytes) -> HttpReply:
        try:
            ask = msgspec.convert(parse_body(content), Ask)
        except msgspec.ValidationError as error:
            raise InputError(f"The call cannot be read: {error}.") from None
        result = msgspec.to_builtins(await self._run(action, ask))
        return HttpReply.whole(200, HEADERS | {"content-type": "application/json"}, to_bytes(result))

    async def _run(self, action: str, ask: Ask) -> object:
        if reader := {"sessions": self._sessions, "search": self._search, "message": self._message}.get(action):
            return await in_thread(reader, ask)
        if action in ("preview", "compact"):
            return await self._switchboard.compact(ask.key, Compaction(focus=ask.text, dry_run=action == "preview"))
        async with self._switchboard.main_line(ask.key) as engine:
            return _on_session(engine, action, ask)

    def _sessions(self, ask: Ask) -> Json:
        found = [each for each in list_sessions(self._store) if ask.text.casefold() in each.key.casefold()]
        return {"total": len(found), "sessions": found[:_LISTED_SESSIONS]}

    def _search(self, ask: Ask) -> Json:
        with closing(originals.search(self._store, [find_session(self._store, ask.key)], ask.text)) as hits:
            return {"hits": list(islice(hits, _HITS)), "more": next(hits, None) is not None}

    def _message(self, ask: Ask) -> Json:
        found = originals.Originals(self._store, find_session(self._store, ask.key)).find(ask.text)
        return {"handle": found.handle, "at": found.at, "passages": found.passages, "whole": True}


def _on_session(engine: Engine, action: str, ask: Ask) -> object:
    match action:
        case "session":
            version = f"{engine.conversation.log.length} {len(engine.housekeeper.jobs)} {len(engine.warnings)}"
            return {"version": version} | ({} if version == ask.known else figures.overview(engine))
        case "checkpoint":
            return figures.checkpoint_text(engine, ask.id)
        case "messages":
            return figures.messages(engine, ask.start, ask.end)
        case "pin":
            return controls.pin(engine, ask.text)
        case "unpin":
            return controls.unpin(engine, ask.text)
        case "undo":
            return controls.undo(engine)
    raise InputError(f'The page has no call "{action[:40]}".')
