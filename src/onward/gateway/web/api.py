"""The calls that the page makes. The gateway has checked its token before any of them."""

from contextlib import closing
from itertools import islice

import msgspec

from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import parse_body
from onward.engine.compaction import Compaction
from onward.engine.engine import Engine
from onward.gateway.sessions import OWNER, Sessions
from onward.gateway.web import figures
from onward.gateway.web.assets import HEADERS
from onward.models.http import HttpReply
from onward.offline import search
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
    def __init__(self, sessions: Sessions) -> None:
        self._open = sessions
        self._store = sessions.store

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
        async with self._open.by_key(ask.key) as engine:
            return await _on_session(engine, action, ask)

    def _sessions(self, ask: Ask) -> Json:
        found = [each for each in list_sessions(self._store) if ask.text.casefold() in each.key.casefold()]
        return {"total": len(found), "sessions": found[:_LISTED_SESSIONS]}

    def _search(self, ask: Ask) -> Json:
        with closing(search.search(self._store, [find_session(self._store, ask.key)], ask.text)) as hits:
            return {"hits": list(islice(hits, _HITS)), "more": next(hits, None) is not None}

    def _message(self, ask: Ask) -> Json:
        found = search.Originals(self._store, find_session(self._store, ask.key)).find(ask.text)
        return {"handle": found.handle, "at": found.at, "passages": found.passages, "whole": True}


async def _on_session(engine: Engine, action: str, ask: Ask) -> object:
    match action:
        case "session":
            length = await engine.history(lambda history: history.log.length)
            if (version := f"{length} {engine.is_summarising:d} {len(engine.warnings)}") == ask.known:
                return {"version": version}
            return {"version": version, "status": await engine.status()} | await engine.history(figures.overview)
        case "checkpoint":
            return await engine.history(lambda history: figures.checkpoint_text(history, ask.id))
        case "messages":
            return await engine.history(lambda history: figures.messages(history, ask.start, ask.end))
        case "preview" | "compact":
            return await engine.compact(Compaction(focus=ask.text, dry_run=action == "preview"), OWNER)
        case "pin":
            return await engine.pin(ask.text)
        case "unpin":
            return await engine.unpin(ask.text)
        case "undo":
            return await engine.undo()
    raise InputError(f'The page has no call "{action[:40]}".')
