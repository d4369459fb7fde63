"""One model call of Onward's own, without streaming."""

import asyncio
import json

from onward.core.errors import InputError, SummaryError
from onward.core.jsontext import Json, to_bytes
from onward.models.http import Endpoint, HttpRequest, UpstreamError, Wanted, origin
from onward.wire.base import Reply
from onward.wire.errors import Fault, classify
from onward.wire.values import as_object

_RETRY_SECONDS = 0.5
_LONGEST_RETRY_SECONDS = 5


class CallError(SummaryError):
    def __init__(self, fault: Fault) -> None:
        super().__init__(fault)
        self.fault = fault

    def __str__(self) -> str:
        status = f" (HTTP {self.fault.status})" if self.fault.status else ""
        kind = "rejected" if self.fault.kind == "other" else self.fault.kind.replace("_", " ")
        return f"{kind}{status}: {self.fault.message[:300]}"


async def call_model(endpoint: Endpoint, body: Json, timeout_seconds: float, wanted: Wanted | None = None) -> Reply:
    """Make the call, once more if the provider had a passing fault."""
    try:
        return await _call(endpoint, body, timeout_seconds, wanted)
    except CallError as error:
        wait = _RETRY_SECONDS if error.fault.retry_after_seconds is None else error.fault.retry_after_seconds
        if error.fault.kind not in ("throttling", "outage") or not error.fault.status or wait > _LONGEST_RETRY_SECONDS:
            raise
    await asyncio.sleep(wait)
    return await _call(endpoint, body, timeout_seconds, wanted)


async def _call(endpoint: Endpoint, body: Json, timeout_seconds: float, wanted: Wanted | None = None) -> Reply:
    # The client's own timeout only frees its connection; ours comes first and names the setting.
    request = HttpRequest(
        url=endpoint.url,
        headers=endpoint.headers,
        body=to_bytes(body),
        timeout_seconds=timeout_seconds + 1,
        wanted=wanted,
    )
    try:
        async with asyncio.timeout(timeout_seconds):
            reply = await endpoint.send(request)
            content = await reply.read()
    except TimeoutError:
        raise _outage(timed_out(timeout_seconds)) from None
    except UpstreamError as error:
        raise _outage(f"cannot reach {origin(endpoint.url)}: {error.cause}") from error
    except Exception as error:  # Each HTTP client has errors of its own.
        raise _outage(f"cannot reach {origin(endpoint.url)}: {str(error) or type(error).__name__}") from error
    if reply.status == 200:
        try:
            answer = json.loads(content)
            if not as_object(answer).get("error"):
                return endpoint.wire.reply(answer)
        except (ValueError, InputError):
            pass
    raise CallError(classify(reply.status, content, reply.headers))


def timed_out(seconds: float) -> str:
    return f"no answer within {seconds:g} s (compaction.timeoutSeconds)"


def _outage(message: str) -> CallError:
    return CallError(Fault(kind="outage", message=message, status=0))
