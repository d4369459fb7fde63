"""Going on despite a bug of Onward's own: whether a request may be forwarded as it came."""

import re
from collections.abc import Iterator

from onward.core.commands import holds_answer, parse_command
from onward.core.entries import PinChange
from onward.core.jsontext import Json, to_text
from onward.core.ledger.voice import STAMP
from onward.core.state import pinned
from onward.core.tokens import estimate_tokens
from onward.engine.engine import Engine
from onward.models.http import Endpoint
from onward.session.commands import TRAILING_MESSAGES

TOO_LARGE = "it does not fit without compaction"
_ATTACHMENT = re.compile(r"[A-Za-z0-9+/]{1000,}")


def obstacle(engine: Engine | None, client: Endpoint, body: Json, *, commands: bool) -> str | None:
    """Say why a request must not go as it came. Its messages are taken as plain JSON: the bug may be in a reader."""
    given = body.get(client.wire.history_key)
    history = given if isinstance(given, list) else [given]
    lines = (line for text in _strings(history[-TRAILING_MESSAGES:]) for line in text.splitlines())
    has_command = commands and any(parse_command(STAMP.sub("", line)) for line in lines)
    if has_command or any(map(holds_answer, _strings(history))):
        return "that would send a chat command to the model"
    is_new = all(not isinstance(each, dict) or each.get("role") in ("user", "system", "developer") for each in history)
    if engine is None:
        return None if is_new else "its session, which may have been reset, could not be found"
    engine.conversation.catch_up()
    log, model = engine.conversation.log, engine.resolver.describe(str(body.get("model") or ""), client)
    if log.resets:
        return "that would undo a reset"
    if not is_new and engine.timers.may_be_due():
        return "that would skip a timed reset"
    if pinned(entry for entry in log.directives if isinstance(entry, PinChange)):
        return "that would leave out a pin"
    # Without replies there is nothing to cut, and contextTokens itself refuses nothing.
    if not is_new and (most := engine.settings.context_tokens):
        tokens = estimate_tokens(_ATTACHMENT.sub("", to_text(body))) * model.traits.tokens_per_estimate
        if tokens > most:
            return f"it exceeds contextTokens ({most:,}) without compaction"
    # Any other server says so itself if a request is too large.
    limits = engine.meter.servers.limits(model)
    if limits.truncates and estimate_tokens(to_text(body)) > (limits.largest_request(model) or 0) * 2 // 3:
        return TOO_LARGE
    return None


def _strings(value: object) -> Iterator[str]:
    pending = [value]
    while pending:
        match pending.pop():
            case str(text):
                yield text
            case list(items):
                pending += items
            case dict(fields):
                pending += fields.values()
