"""The provider that a crowd talks to: the strict fake's rules, in memory. It shows each call to the judge."""

import asyncio
import json
import random
from contextvars import ContextVar

import anthropic
import httpx2
import openai

from onward.models.http import HttpReply
from tests.fake import Call, Rejected, Say
from tests.fake.answer import Answer
from tests.fake.prompt import total_tokens
from tests.fake.provider import API_BY_PATH, CLOSING_EVENTS, REPLIES
from tests.fake.rules import accept
from tests.simulation.crowd.formats import URL
from tests.simulation.provider import HOUSEKEEPING_WORDS
from tests.support import MESSAGES

under_way = ContextVar("under_way")
"""The exchange that a call belongs to. The request itself must not say, or Onward could tell people apart by that."""


class Model:
    def __init__(self, seed, judge):
        self._pick = random.Random(seed)
        self._judge = judge

    def sdk_client(self, api, *, is_blocking):
        kinds = (
            (anthropic.Anthropic, anthropic.AsyncAnthropic) if api == MESSAGES else (openai.OpenAI, openai.AsyncOpenAI)
        )
        kind, root = kinds[0] if is_blocking else kinds[1], URL if api == MESSAGES else f"{URL}/v1"
        return kind(base_url=root, api_key="key", max_retries=0, http_client=self.http_client(is_blocking=is_blocking))

    def http_client(self, *, is_blocking):
        def handle(request):
            status, headers, chunks = self._answer(request.url.path, dict(request.headers), request.content)
            return httpx2.Response(status, headers=headers, content=iter(chunks))

        async def handle_later(request):
            status, headers, chunks = await self._answer_later(request.url.path, dict(request.headers), request.content)
            return httpx2.Response(status, headers=headers, content=chunks)

        if is_blocking:
            return httpx2.Client(transport=httpx2.MockTransport(handle))
        return httpx2.AsyncClient(transport=httpx2.MockTransport(handle_later))

    async def send(self, request):
        """Stand in for the gateway's connection pool."""
        path = request.url.removeprefix(URL)
        status, headers, chunks = await self._answer_later(path, dict(request.headers), request.body)
        return HttpReply(status=status, headers=headers, chunks=chunks, close=chunks.aclose)

    async def _answer_later(self, path, headers, content):
        status, reply_headers, chunks = self._answer(path, headers, content)
        await asyncio.sleep(self._pick.choice([1, 5, 20]) if HOUSEKEEPING_WORDS in content else self._pick.random())

        async def one_by_one():
            for chunk in chunks:
                yield chunk

        return status, reply_headers, one_by_one()

    def _answer(self, path, headers, content):
        if path not in API_BY_PATH:
            return 404, {}, [b""]
        call, text = Call(API_BY_PATH[path], path, headers, content), content.decode()
        try:
            blocks, dropped = accept(call.api, call.body, headers)
        except Rejected as rejected:
            self._judge.breach(2, "invalid request", rejected.message)
            return rejected.status, {"content-type": "application/json"}, [json.dumps(rejected.body).encode()]
        call.model, call.input_tokens = call.body["model"], total_tokens(blocks)
        if HOUSEKEEPING_WORDS in content:
            say = Say(self._judge.summarised(text, headers.get("authorization", "").removeprefix("Bearer ")))
        else:
            exchange = under_way.get()
            say = Say(exchange.reply)
            if exchange.search and not exchange.sent:
                say = Say(calls=[("onward_search", {"query": exchange.search})])
            exchange.sent = text
        answer = Answer(call, call.body, "hosted", blocks, dropped)
        answer.fill(say, None, None)
        if not call.body.get("stream"):
            return 200, {"content-type": "application/json"}, [json.dumps(REPLIES[call.api].body(answer)).encode()]
        events = REPLIES[call.api].stream(answer)
        chunks = [b"".join(events[:-CLOSING_EVENTS]), b"".join(events[-CLOSING_EVENTS:])]
        return 200, {"content-type": "text/event-stream"}, chunks
