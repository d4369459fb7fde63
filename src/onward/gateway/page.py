"""The way in for the gateway's own web page, the one page that may call it."""

from collections.abc import Awaitable, Callable, Mapping

from onward.gateway.errors import RefusedError
from onward.gateway.guard import TOKEN_ADVICE
from onward.gateway.visit import Visit
from onward.gateway.web.api import Api
from onward.gateway.web.assets import PAGE_PATH, asset
from onward.models.http import HttpReply

_API_PATH = f"{PAGE_PATH}api/"


def is_for_page(path: str) -> bool:
    return f"{path}/".startswith(PAGE_PATH)


def is_own_origin(headers: Mapping[str, str]) -> bool:
    origin = headers.get("origin")
    is_same_host = origin is None or origin.partition("://")[2] == headers.get("host")
    return is_same_host and headers.get("sec-fetch-site", "none") in ("none", "same-origin")


async def serve_page(api: Api, visit: Visit, read: Callable[[], Awaitable[bytes]], *, trusted: bool) -> HttpReply:
    if f"{visit.path}/" == PAGE_PATH:
        return HttpReply.whole(308, {"location": PAGE_PATH}, b"")
    if visit.method == "POST" and visit.path.startswith(_API_PATH):
        if not trusted:
            raise RefusedError(401, f"The sessions are not open to every client. {TOKEN_ADVICE}")
        return await api.answer(visit.path.removeprefix(_API_PATH), await read())
    if (reply := asset(visit.path.removeprefix(PAGE_PATH))) is None:
        raise RefusedError(404, f"The page has no such file. Open {PAGE_PATH}.")
    return reply
