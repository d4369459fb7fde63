"""The control API, through which commands reach the sessions that the gateway holds in memory."""

from typing import TypeVar

import msgspec

from onward.core.errors import InputError
from onward.core.jsontext import Json, to_bytes
from onward.core.limits import parse_body
from onward.engine.compaction import Compaction
from onward.gateway.errors import RefusedError
from onward.gateway.sessions import OWNER, Sessions
from onward.models.http import HttpReply

_Shape = TypeVar("_Shape")


class _Target(msgspec.Struct, frozen=True):
    key: str


class _Order(_Target, frozen=True):
    ask: Compaction = Compaction()


class _ToolCall(msgspec.Struct, frozen=True):
    handle: str
    name: str
    arguments: Json


async def control(method: str, action: str, content: bytes, sessions: Sessions, instance: str) -> HttpReply:
    match method, action:
        case "POST", "instance":
            return json_reply({"instance": instance})
        case "POST", "compact":
            order = _arguments(content, _Order)
            async with sessions.by_key(order.key) as engine:
                return json_reply(msgspec.to_builtins(await engine.compact(order.ask, OWNER)))
        case "POST", "reset":
            async with sessions.by_key(_arguments(content, _Target).key) as engine:
                return json_reply({"flush": await engine.reset(OWNER, patient=True)})
        case "POST", "tool":
            call = _arguments(content, _ToolCall)
            outcome = await sessions.call_tool(call.handle, call.name, call.arguments)
            return json_reply({"text": outcome.text, "succeeded": outcome.succeeded})
        case "POST", "forget":
            await sessions.forget(_arguments(content, _Target).key)
            return json_reply({"ok": True})
    raise RefusedError(404, "The control API has no such call. POST to /onward/compact, reset, tool or forget.")


def json_reply(body: object) -> HttpReply:
    return HttpReply.whole(200, {"content-type": "application/json"}, to_bytes(body))


def _arguments(content: bytes, shape: type[_Shape]) -> _Shape:
    try:
        return msgspec.convert(parse_body(content), shape)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise InputError(f"The control call cannot be read: {error}.") from None
