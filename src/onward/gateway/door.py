"""Every request's way in and out: the checks, who answers, the errors and the log line."""

import asyncio
import logging
from concurrent.futures import Future
from contextlib import ExitStack

from aiohttp import web

from onward import threads
from onward.core.errors import OnwardError, StoreError, describe_bug
from onward.core.limits import AnswerTooLargeError
from onward.gateway.control import control, json_reply
from onward.gateway.errors import RefusedError
from onward.gateway.guard import TOKEN_ADVICE, identify, is_same_secret, refuse_web_pages
from onward.gateway.intake import Intake
from onward.gateway.messages import start_response, stream
from onward.gateway.metrics import METRICS_PATH, Metrics
from onward.gateway.page import is_for_page, is_own_origin, serve_page
from onward.gateway.proxy import Proxy
from onward.gateway.runtime import CONTROL_PATH, TOKEN_HEADER, Runtime
from onward.gateway.sessions import Sessions
from onward.gateway.visit import Visit
from onward.gateway.web.api import Api
from onward.models.http import HttpReply, UpstreamError, end_to_end
from onward.session.replies import ACTION_HEADER, refusal, rejection

logger = logging.getLogger("onward.gateway")

_HEALTH_PATHS = ("/healthz", "/api/hello")
_ROUTINE_PATHS = (*_HEALTH_PATHS, METRICS_PATH, f"{CONTROL_PATH}/instance")
_PROBE_SECONDS = 2
_CUT_SHORT = "The connection closed before the answer ended."
_ERROR_CODES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}


class Door:
    def __init__(
        self, proxy: Proxy, sessions: Sessions, metrics: Metrics, runtime: Runtime, token: str, on_loopback: bool
    ) -> None:
        self._proxy = proxy
        self._sessions = sessions
        self._metrics = metrics
        self._runtime = runtime
        self._token = token
        self._on_loopback = on_loopback
        self._intake = Intake()
        self._prober = threads.Workers(1)
        self._probe: Future[None] | None = None
        self._api = Api(sessions)

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        visit = Visit(request.method, request.rel_url.raw_path, request.headers)
        self._metrics.arrive(is_conversation=visit.is_conversation)
        held = ExitStack()
        try:
            try:
                reply = await self._answer(request, visit, held)
            except Exception as error:
                reply = _failure(visit, error)
            visit.status = reply.status
            visit.session = reply.headers.get("x-onward-session", "")
            visit.action = reply.headers.get(ACTION_HEADER, "")
            response = start_response(reply)
            try:
                await stream(request, response, reply)
            except Exception as error:
                visit.trouble = _trouble(error)
            return response
        except asyncio.CancelledError:
            visit.trouble = _CUT_SHORT
            raise
        finally:
            held.close()
            is_routine = visit.status == 200 and (visit.path in _ROUTINE_PATHS or is_for_page(visit.path))
            if not is_routine:
                self._metrics.leave(visit.action, visit.status)
            logger.log(logging.DEBUG if is_routine else logging.INFO, "%s", visit.log_line())

    async def _answer(self, request: web.BaseRequest, visit: Visit, held: ExitStack) -> HttpReply:
        is_own_page = is_for_page(visit.path) and is_own_origin(request.headers)
        refuse_web_pages(request.headers, on_loopback=self._on_loopback, is_own_page=is_own_page)
        visit.check_path()
        visitor = identify(end_to_end(request.headers.items()), self._token)
        if is_own_page:
            return await serve_page(self._api, visit, lambda: self._intake.read(request, held), trusted=visitor.trusted)
        if visit.path.startswith(f"{CONTROL_PATH}/"):
            if not (visitor.trusted or is_same_secret(request.headers.get(TOKEN_HEADER, ""), self._runtime.secret)):
                raise RefusedError(401, f"The control API is not open to every client. {TOKEN_ADVICE}")
            action = visit.path.removeprefix(f"{CONTROL_PATH}/")
            return await control(
                request.method,
                action,
                await self._intake.read(request, held),
                self._sessions,
                self._runtime.instance,
            )
        if visit.path == METRICS_PATH:
            if not visitor.trusted:
                raise RefusedError(401, f"The metrics are not open to every client. {TOKEN_ADVICE}")
            return self._metrics.reply()
        if not (self._on_loopback or visitor.trusted or visit.run.trusted):
            raise RefusedError(401, f"The gateway listens beyond loopback. {TOKEN_ADVICE}")
        if visit.path in _HEALTH_PATHS:
            if visit.path == "/healthz":
                await self._check_store()
            return json_reply({"ok": True})
        if request.headers.get("upgrade", "").lower() == "websocket":
            raise RefusedError(426, "The gateway does not relay WebSockets. Send the request over HTTP.")
        content = await self._intake.read(request, held)
        return await self._proxy.forward(visit, visitor, request.rel_url.raw_query_string, content)

    async def _check_store(self) -> None:
        """Checks that overlap share one probe, so that a store which is away takes up only one thread."""
        if self._probe is None or self._probe.done():
            self._probe = self._prober.submit(self._sessions.store.db.ping)
        await threads.end_of(probe := self._probe, _PROBE_SECONDS)
        if not probe.done():
            raise StoreError(f"The database has not answered for {_PROBE_SECONDS} s. It is locked or away.")
        probe.result()


def _failure(visit: Visit, error: Exception) -> HttpReply:
    visit.trouble = _trouble(error)
    if isinstance(error, RefusedError):
        return rejection(visit.wire, str(error), error.status, _ERROR_CODES.get(error.status, "onward_error"))
    if isinstance(error, OnwardError):
        return refusal(visit.wire, error)
    return rejection(visit.wire, visit.trouble, 502 if isinstance(error, UpstreamError) else 500, "api_error")


def _trouble(error: Exception) -> str:
    """Describe an error for the log. Only the gateway's own messages are sure to quote nothing private."""
    if isinstance(error, RefusedError | UpstreamError | AnswerTooLargeError):
        return str(error)
    if isinstance(error, OnwardError):
        return type(error).__name__
    if isinstance(error, ConnectionError):
        return _CUT_SHORT
    return describe_bug(error)
