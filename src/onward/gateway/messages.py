"""Passing a provider's answer on to the client."""

from collections.abc import Mapping

from aiohttp import web

from onward.models.http import HttpReply


def start_response(reply: HttpReply) -> web.StreamResponse:
    return web.StreamResponse(status=reply.status, headers=_without_cors(reply.headers))


async def stream(request: web.BaseRequest, response: web.StreamResponse, reply: HttpReply) -> None:
    """Write each chunk as it arrives. Closing the reply ends its upstream call, also when the client has left."""
    try:
        await response.prepare(request)
        async for chunk in reply.chunks:
            if chunk and request.method != "HEAD":
                await response.write(chunk)
    except BaseException:
        # Ending the body in the usual way would pass half an answer off as a whole one.
        if request.transport:
            request.transport.close()
        raise
    finally:
        await reply.close()


def _without_cors(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.startswith("access-control-")}
