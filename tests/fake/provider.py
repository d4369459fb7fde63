"""The fake provider: takes a request through the checks, the cache and the test's script."""

import asyncio

from aiohttp import web

from . import anthropic_replies, chat_replies, discovery, limits, responses_replies
from .answer import Answer
from .apis import CHAT, MESSAGES, RESPONSES, output_cap
from .cache import PromptCache
from .errors import Broken, Rejected, error_message
from .prompt import total_tokens
from .rules import accept
from .script import Call, Fail, Say, parse_object
from .server import ThreadedServer, hang_up, in_daemon_thread, send_stream

API_BY_PATH = {"/v1/messages": MESSAGES, "/v1/chat/completions": CHAT, "/v1/responses": RESPONSES}
REPLIES = {MESSAGES: anthropic_replies, CHAT: chat_replies, RESPONSES: responses_replies}
DEFAULT_TEXT = "Understood."
DEFAULT_MODEL = "local"
CLOSING_EVENTS = 3  # No API takes more to say that a reply has ended.


class FakeProvider:
    """Serves the three APIs on 127.0.0.1 inside a `with` block. Its settings may be changed while it runs.

    An exception raised by `respond` is answered with a 500 and raised again when the block ends.
    """

    def __init__(
        self,
        window=200_000,
        *,
        windows=None,
        respond=None,
        server="hosted",
        max_body_bytes=32 * 2**20,
        tokens_per_minute=None,
        api_key=None,
        overflow_in_stream=False,
        token_factor=1.0,
    ):
        if server not in discovery.SERVERS:
            raise ValueError(f"server must be one of {discovery.SERVERS}")
        self.window = window
        self.windows = dict(windows or {})
        self.respond = respond
        self.server = server
        self.max_body_bytes = max_body_bytes
        self.tokens_per_minute = tokens_per_minute
        self.api_key = api_key
        self.overflow_in_stream = overflow_in_stream
        self.token_factor = token_factor
        self.calls = []
        self.rejected = []
        self._cache = PromptCache()
        self._loaded_models = []
        self._script_errors = []

    def __enter__(self):
        self._http = ThreadedServer(self._route)
        self.url = self._http.url
        return self

    def __exit__(self, error_type, error, traceback):
        self._http.stop()
        if self._script_errors:
            raise self._script_errors[0]

    def expire_cache(self):
        self._cache.clear()

    async def _route(self, request):
        raw = await request.read()
        headers = {name.lower(): ", ".join(request.headers.getall(name)) for name in request.headers}
        if request.method == "POST" and request.path in API_BY_PATH:
            call = Call(API_BY_PATH[request.path], request.path, headers, raw)
            self.calls.append(call)
            return await self._generate(request, call)
        try:
            return web.json_response(self._side_request(request.method, request.path, headers, parse_object(raw)))
        except Rejected as rejected:
            return web.json_response(rejected.body, status=rejected.status)

    def _side_request(self, method, path, headers, body):
        api = MESSAGES if "anthropic-version" in headers or path.startswith("/v1/messages") else CHAT
        if method == "GET":
            models = [*(self.windows or [DEFAULT_MODEL]), *self._loaded_models]
            windows = {model: self._window_of(model) for model in models}
            if page := discovery.describe(self.server, path, windows, self._loaded_models):
                self._check_key(api, headers)
                return page
        elif path == "/v1/messages/count_tokens" and self.server != "ollama":
            self._check_key(api, headers)
            # This endpoint takes no output cap, so one that any thinking budget fits is supplied.
            blocks, _ = accept(api, body and {"max_tokens": 64_000, **body}, headers)
            return {"input_tokens": self._scaled(total_tokens(blocks))}
        elif path == "/api/generate" and self.server == "ollama" and body and body.get("model"):
            self._load(body["model"])
            return {"model": body["model"], "response": "", "done": True, "done_reason": "load"}
        raise Broken(f"Not found: {method} {path}", 404).as_rejected(api)

    async def _generate(self, request, call):
        body = parse_object(call.raw)
        call.model = (body or {}).get("model")
        try:
            answer = self._admit(call, body)
        except Rejected as rejected:
            if self._overflows_in_stream(call, body, rejected):
                call.status, call.error = 200, rejected.message
                return await send_stream(request, responses_replies.failed_stream(body, rejected))
            return _failure(call, Fail(rejected.status, rejected.body))
        say = await self._consult_script(call)
        if isinstance(say, Fail):
            return _failure(call, say.for_api(call.api))
        read, written = self._cache.use(self.server, call.api, body, answer.blocks)
        call.cache_read_tokens = min(self._scaled(read), call.input_tokens)
        call.cache_write_tokens = min(self._scaled(read + written), call.input_tokens) - call.cache_read_tokens
        answer.fill(say, *self._room_for_output(call, body))
        call.status = 200
        if body.get("stream"):
            events = REPLIES[call.api].stream(answer)
            if say.drop_stream:
                events = events[:-CLOSING_EVENTS] or events[:1]
            return await send_stream(request, events, drop=say.drop_stream)
        if say.drop_stream:
            hang_up(request)
        return web.json_response(REPLIES[call.api].body(answer))

    def _admit(self, call, body):
        self._check_key(call.api, call.headers)
        if len(call.raw) > self.max_body_bytes:
            raise limits.body_too_large(call.api)
        try:
            blocks, dropped = accept(call.api, body, call.headers)
        except Rejected:
            self.rejected.append(call)
            raise
        self._load(call.model)
        window = self._window_of(call.model)
        call.input_tokens = self._scaled(total_tokens(blocks))
        if self.tokens_per_minute and call.input_tokens > self.tokens_per_minute:
            raise limits.above_rate_ceiling(call, self.tokens_per_minute)
        if call.input_tokens > window and (self.server == "ollama" or body.get("truncation") == "auto"):
            blocks = limits.drop_oldest(blocks, window / self.token_factor)
            call.input_tokens, call.truncated = min(window, self._scaled(total_tokens(blocks))), True
        if overflow := limits.overflow(self.server, call, output_cap(body), window):
            raise overflow
        return Answer(call, body, self.server, blocks, dropped)

    def _overflows_in_stream(self, call, body, rejected):
        match rejected.body:
            case {"error": {"code": "context_length_exceeded"}}:
                return self.overflow_in_stream and call.api == RESPONSES and body.get("stream")
        return False

    async def _consult_script(self, call):
        respond = self.respond
        try:
            reply = await in_daemon_thread(respond, call) if respond else None
        except asyncio.CancelledError:
            raise
        except BaseException as error:
            self._script_errors.append(error)
            return Fail(500, {"error": {"message": f"respond raised {error!r}"}})
        if reply is None:
            return Say(DEFAULT_TEXT)
        return Say(reply) if isinstance(reply, str) else reply

    def _room_for_output(self, call, body):
        cap, left = output_cap(body), self._window_of(call.model) - call.input_tokens
        return (max(0, left), "window") if call.api == MESSAGES and left < cap else (cap, "length")

    def _check_key(self, api, headers):
        offered = [headers.get("authorization") == f"Bearer {self.api_key}"]
        if api == MESSAGES:
            offered.append(headers.get("x-api-key") == self.api_key)
        if self.api_key is not None and not any(offered):
            raise limits.wrong_key(api)

    def _load(self, model):
        if model not in self._loaded_models:
            self._loaded_models.append(model)

    def _window_of(self, model):
        return (self.windows or {}).get(model, self.window)

    def _scaled(self, tokens):
        return round(tokens * self.token_factor)


def _failure(call, fail):
    call.status, call.error = fail.status, error_message(fail.body)
    if isinstance(fail.body, str | bytes):
        return web.Response(body=fail.body, status=fail.status, headers=fail.headers)
    return web.json_response(fail.body, status=fail.status, headers=fail.headers)
