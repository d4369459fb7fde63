"""Working on a stored session while no client is talking to it."""

from onward.config import Config
from onward.core.jsontext import Json
from onward.core.keys import TERMINAL_CHAT
from onward.engine.engine import Engine
from onward.store import Store
from onward.store.sessions import StoredSession
from onward.wire.base import Wire
from onward.wire.convert import convert


def open_engine(session: StoredSession, config: Config, store: Store) -> Engine:
    is_local = session.program == TERMINAL_CHAT
    engine = Engine(session.key, session.agent, config.for_program(session.program), store, default_workspace=is_local)
    reading = engine.meter.read()
    if session.listing and not (reading.model.settings and reading.model.settings.context_window):
        # The server may have reported a smaller window than the catalog's, and it is not asked again.
        reading.limits.window = session.listing.window_tokens
    return engine


def main_line_request(engine: Engine, target: Wire) -> tuple[Json, list[str]]:
    """Return every original of the main line as a request body, and notes on what its format cannot carry."""
    envelope = engine.conversation.envelope
    originals = [message.payload for message in engine.conversation.branch.messages if message.payload]
    known = {name: value for name, value in envelope.body.items() if name != "model" or value}
    return convert(envelope.wire.join(known, originals), envelope.wire, target)
