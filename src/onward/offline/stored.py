"""Working on a stored session while no client is talking to it."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from onward import threads
from onward.config import Config
from onward.core.jsontext import Json
from onward.engine.engine import Engine
from onward.engine.scope import History
from onward.history.request import Request
from onward.store import Store
from onward.store.directory import Found
from onward.store.sessions import StoredSession
from onward.transcripts import Transcript
from onward.wire.base import Wire
from onward.wire.convert import convert

T = TypeVar("T")


def on_stored(session: StoredSession, config: Config, store: Store, action: Callable[[Engine], Awaitable[T]]) -> T:
    """Open a session for one action, and wait for its result."""

    def restore_window(history: History) -> None:
        model = history.reading.model
        if session.listing and not (model.settings and model.settings.context_window):
            # The server may have reported a smaller window than the catalog's, and it is not asked again.
            history.reading.limits.window = session.listing.window_tokens

    async def run() -> T:
        async with opened(Found(session.id, session.key, session.program), config, store) as engine:
            await engine.history(restore_window)
            return await action(engine)

    return threads.run(run())


@asynccontextmanager
async def opened(session: Found, config: Config, store: Store, **options: Any) -> AsyncIterator[Engine]:
    engine = Engine(session, config, store, **options)
    try:
        yield engine
    finally:
        await engine.close(wait=False)


def scratch_session(store: Store, agent: str) -> Found:
    """Return the session in which a file is worked on, in a store of its own."""
    key = f"agent:{agent.casefold()}:file"
    return Found(store.open_session(key, time.time()), key)


def request_of(engine: Engine, transcript: Transcript) -> Request:
    return engine.request({"model": transcript.model, **transcript.body}, transcript.wire)


def main_line_request(history: History, target: Wire) -> tuple[Json, list[str]]:
    """Return every original of the main line as a request body, and notes on what its format cannot carry."""
    envelope = history.main.envelope
    originals = [message.payload for message in history.reading.view.branch.messages if message.payload]
    known = {name: value for name, value in envelope.body.items() if name != "model" or value}
    return convert(envelope.wire.join(known, originals), envelope.wire, target)
