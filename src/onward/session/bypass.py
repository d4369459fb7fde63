"""Going on despite a bug of Onward's own: whether a request may be forwarded as it came."""

import logging
import re
from collections.abc import Callable, Iterator
from functools import partial

from onward.core.commands import holds_answer, parse_command
from onward.core.entries import PinChange
from onward.core.errors import describe_bug
from onward.core.jsontext import Json, to_text
from onward.core.ledger.voice import STAMP
from onward.core.limits import parse_body
from onward.core.state import pinned
from onward.core.tokens import estimate_tokens
from onward.engine.engine import Engine
from onward.engine.scope import History
from onward.models.access import Grant
from onward.models.http import Endpoint, HttpReply, HttpRequest
from onward.session.commands import TRAILING_MESSAGES
from onward.session.replies import ACTION_HEADER, rejection, with_headers
from onward.wire.errors import classify

logger = logging.getLogger("onward")

_TOO_LARGE = "it does not fit without compaction"
_ATTACHMENT = re.compile(r"[A-Za-z0-9+/]{1000,}")


async def bypass(
    bug: Exception,
    engine: Engine | None,
    client: Endpoint,
    grant: Grant | None,
    request: HttpRequest,
    *,
    commands: bool,
) -> HttpReply:
    """Forward a request as it came if that is safe, and otherwise refuse it. Report the bug either way."""
    warn: Callable[[str], None] = engine.warn if engine else logger.warning
    cause = describe_bug(bug)
    if not (reason := await _obstacle(engine, client, grant, parse_body(request.body), commands=commands)):
        reply = await client.send(request)
        if reply.status != 200:
            reply = HttpReply.whole(reply.status, reply.headers, content := await reply.read())
            reason = _TOO_LARGE if classify(reply.status, content, reply.headers).is_about_size else None
        if not reason:
            warn(f"A request was forwarded unchanged, since it could not be prepared. {cause}")
            return with_headers(reply, {ACTION_HEADER: "bypassed"})
    warn(message := f"A request could not be prepared, nor forwarded unchanged, because {reason}. {cause}")
    return rejection(client.wire, message, 500)


async def _obstacle(
    engine: Engine | None, client: Endpoint, grant: Grant | None, body: Json, *, commands: bool
) -> str | None:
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
    if reason := await engine.history(partial(_obstacle_in_log, is_new=is_new)):
        return reason
    access = engine.access(str(body.get("model") or ""), client.wire, client, grant)
    model = access.model
    # Without replies there is nothing to cut, and contextTokens itself refuses nothing.
    if not is_new and (most := engine.settings.context_tokens):
        tokens = estimate_tokens(_ATTACHMENT.sub("", to_text(body))) * model.traits.tokens_per_estimate
        if tokens > most:
            return f"it exceeds contextTokens ({most:,}) without compaction"
    # Any other server says so itself if a request is too large.
    limits = access.limits_of(model)
    if limits.truncates and estimate_tokens(to_text(body)) > (limits.largest_request(model) or 0) * 2 // 3:
        return _TOO_LARGE
    return None


def _obstacle_in_log(history: History, *, is_new: bool) -> str | None:
    if history.log.resets:
        return "that would undo a reset"
    if not is_new and history.may_reset_be_due():
        return "that would skip a timed reset"
    if pinned(entry for entry in history.log.directives if isinstance(entry, PinChange)):
        return "that would leave out a pin"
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
