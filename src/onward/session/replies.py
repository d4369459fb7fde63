"""HTTP replies that Onward writes or marks itself."""

from collections.abc import Mapping

from msgspec.structs import replace

from onward.core.errors import ContextTooLargeError, InputError, OnwardError, StoreError
from onward.core.jsontext import to_bytes
from onward.core.limits import AnswerTooLargeError
from onward.models.http import HttpReply, HttpRequest, Send
from onward.wire.base import Wire

ACTION_HEADER = "x-onward-action"
SESSION_HEADER = "x-onward-session"


async def pass_through(request: HttpRequest, send: Send) -> HttpReply:
    return with_headers(await send(request), {ACTION_HEADER: "passed"})


def with_headers(reply: HttpReply, headers: Mapping[str, str]) -> HttpReply:
    return replace(reply, headers={**reply.headers, **headers})


def rejection(wire: Wire, message: str, status: int = 400, code: str = "onward_error") -> HttpReply:
    """Answer with an error of Onward's own, in the provider's shape."""
    headers = {"content-type": "application/json", ACTION_HEADER: "refused"}
    retry = {} if status in (502, 503, 504) else {"x-should-retry": "false"}
    return HttpReply.whole(status, headers | retry, to_bytes(wire.error_body(f"Onward: {message}", code)))


def refusal(wire: Wire, error: OnwardError) -> HttpReply:
    match error:
        case ContextTooLargeError():
            return rejection(wire, str(error), code="context_length_exceeded")
        case AnswerTooLargeError():
            return with_headers(rejection(wire, str(error), 502, "api_error"), {"x-should-retry": "false"})
        case StoreError():
            return rejection(wire, str(error), 503, "api_error")
    return rejection(wire, str(error), 400 if isinstance(error, InputError) else 500)
