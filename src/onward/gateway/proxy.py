"""Hands conversations to their sessions, and passes every other provider path through."""

import os
from contextlib import suppress
from hashlib import sha256

from msgspec.structs import replace

from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import parse_body
from onward.gateway.callers import NOT_FORWARDED, Call, caller_of
from onward.gateway.control import json_reply
from onward.gateway.errors import RefusedError
from onward.gateway.guard import Visitor
from onward.gateway.routing import Destination, Router, upstream_at
from onward.gateway.sessions import Sessions
from onward.gateway.visit import Visit
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.replies import pass_through
from onward.wire.values import as_text

_REMEMBERED_CREDENTIALS = 1024


class Proxy:
    def __init__(self, router: Router, sessions: Sessions, send: Send) -> None:
        self._router = router
        self._sessions = sessions
        self._send = send
        self._last_used: dict[bytes, Destination] = {}

    async def forward(self, visit: Visit, visitor: Visitor, query: str, content: bytes) -> HttpReply:
        visitor = replace(visitor, trusted=visitor.trusted or visit.run.trusted)
        own = upstream_at(visit.run.upstream, "The run's base URL") if visit.run.upstream else None
        if visit.is_conversation:
            body = await self._sessions.bodies.parse(content, visit.wire.history_key, _fingerprint(visitor))
        else:
            body = _object_in(content)
        visit.model = as_text(body.get("model"))
        if visit.provider is not None:
            destination: Destination | None = self._router.named(visit.provider)
        elif visit.model:
            route = self._router.route(visit.wire, visit.model, own)
            destination = route.destination
            if route.model != visit.model:
                body = body | {"model": route.model}
                content = to_bytes(body)
        else:
            destination = own or self._router.without_model(self._last_used.get(_fingerprint(visitor)))
        if destination is None:
            return self._answer_unrouted(visit)

        headers = destination.headers(visit.wire, visitor, os.environ)
        for name in NOT_FORWARDED:
            headers.pop(name, None)
        url = destination.url(visit.wire, visit.path) + (f"?{query}" if query else "")
        request = HttpRequest(url=url, headers=headers, method=visit.method, body=content)
        call = Call(headers, visit.wire, body)
        if not visit.is_conversation or call.is_chore:
            return await pass_through(request, self._send)
        caller = caller_of(visitor, visit, call, self._sessions.config)
        # The body has been read as JSON, whatever a client such as curl called it.
        request = replace(request, headers=headers | {"content-type": "application/json"})
        reply = await self._sessions.relay(caller, visit.wire, request, body, self._send)
        if reply.status == 200 and not own:
            self._remember(visitor, destination)
        return reply

    def _remember(self, visitor: Visitor, destination: Destination) -> None:
        fingerprint = _fingerprint(visitor)
        self._last_used.pop(fingerprint, None)
        self._last_used[fingerprint] = destination
        if len(self._last_used) > _REMEMBERED_CREDENTIALS:
            del self._last_used[next(iter(self._last_used))]

    def _answer_unrouted(self, visit: Visit) -> HttpReply:
        speakers = [each for each in self._router.providers if each.speaks(visit.wire)]
        models = [_listed(model.id, model.name, each.name) for each in speakers for model in each.settings.models]
        if models and (visit.method, visit.path) == ("GET", "/v1/models"):
            ends = {"first_id": models[0]["id"], "last_id": models[-1]["id"]}
            return json_reply({"object": "list", "data": models, "has_more": False} | ends)
        raise RefusedError(
            400, "This request names no model, so its provider is not known. Start the gateway with --upstream URL."
        )


def _listed(model: str, name: str | None, provider: str) -> Json:
    """Describe a model with the fields of both vendors' listings."""
    for_anthropic = {"type": "model", "display_name": name or model, "created_at": "1970-01-01T00:00:00Z"}
    return {"id": model, "object": "model", "created": 0, "owned_by": provider} | for_anthropic


def _object_in(content: bytes) -> Json:
    with suppress(InputError):
        return parse_body(content)
    return {}


def _fingerprint(visitor: Visitor) -> bytes:
    return sha256(to_bytes(visitor.credential)).digest()
