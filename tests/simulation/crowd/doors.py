"""The gateway and the library, as an app and its owner use them.

A door carries an exchange and fills in what became of it. Its methods are coroutines even if the door blocks, and then
they never suspend.
"""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager, suppress

import anthropic
import httpx2
import openai

import onward
from onward.config import load_config
from onward.core.keys import full_key
from onward.gateway import sessions
from onward.gateway.control import control
from onward.gateway.guard import identify
from onward.gateway.proxy import Proxy
from onward.gateway.routing import Router
from onward.gateway.visit import Visit
from onward.gateway.web.api import Api
from tests.simulation.crowd.formats import MCP_TOOLS, URL, reply_text, request_body
from tests.support import MESSAGES, PATHS

REFUSALS = (anthropic.APIStatusError, openai.APIStatusError, onward.InputError)
_GATEWAY_TOKEN = "the-token-that-nobody-sends"


async def result_of(call):
    return await call if inspect.isawaitable(call) else call


class Door:
    named_share = 1
    is_blocking = False
    takes_commands = True
    gives_tools = False
    names_user_in_request = False
    requests = 30
    """About how many a history makes, which is fewer where each takes longer."""

    def __init__(self, app, store, model, loop, clock, pick):
        self.app, self.model, self.pick = app, model, pick
        self.options = {"config": load_config(app.settings()), "store": store}
        self._loop, self._clock = loop, clock
        self.client = model.sdk_client(app.api, is_blocking=self.is_blocking)

    def play(self, *acts):
        """Run these at the same time, or one after another if the door blocks."""

        async def together():
            await asyncio.gather(*acts)

        if not self.is_blocking:
            return self._loop.run_until_complete(together())
        for act in acts:
            with suppress(StopIteration):
                act.send(None)
                raise AssertionError("A blocking door's act was suspended.")
        return None

    async def carry(self, exchange):
        try:
            await self._carry(exchange)
        except REFUSALS as error:
            exchange.status, exchange.answer = getattr(error, "status_code", 400), str(error)
        if exchange.name and not exchange.key:
            exchange.key = full_key(exchange.name, None)[0]

    def new_session(self, key, **options):
        kind = onward.Session if self.is_blocking else onward.AsyncSession
        return kind(key, client=self.client, **self.options, **options)

    @asynccontextmanager
    async def session(self, person, key):
        """Reach a person's session from Python."""
        session = self.new_session(key)
        try:
            yield session
        finally:
            await result_of(session.close())

    async def order(self, person, key, method, *arguments):
        """Pin, unpin, reset or recall, as the owner."""
        async with self.session(person, key) as session:
            return await result_of(getattr(session, method)(*arguments))

    async def _post(self, client, body):
        path = PATHS[self.app.api] if self.app.api == MESSAGES else PATHS[self.app.api].removeprefix("/v1")
        return await result_of(client.post(path, body=body, cast_to=httpx2.Response, stream="stream" in body))


class Gateway(Door):
    named_share = 0.25
    requests = 38

    def open(self):
        config = self.options["config"]
        self._sessions = sessions.Sessions(config, self.options["store"], self._clock)
        self._proxy = Proxy(Router(config, URL), self._sessions, self.model.send)

    def close(self):
        self.play(self._sessions.close(20))

    async def _carry(self, exchange):
        person, api = exchange.person, self.app.api
        headers = {"authorization": f"Bearer {person.token}", "content-type": "application/json"}
        if api == MESSAGES:
            headers["anthropic-version"] = "2023-06-01"
        if exchange.name:
            headers["x-session-id" if len(exchange.name) > 30 else "x-session-key"] = exchange.name
        body = request_body(api, exchange, person.user)
        if self.app.offers_mcp and exchange.is_main:
            body["tools"] = MCP_TOOLS[api]
        visit, visitor = Visit("POST", PATHS[api], headers), identify(headers, _GATEWAY_TOKEN)
        reply = await self._proxy.forward(visit, visitor, "", json.dumps(body).encode())
        _note_headers(exchange, reply.status, reply.headers)
        if exchange.is_broken_off and reply.status == 200:
            await anext(reply.chunks)
            await reply.close()
        else:
            content = (await reply.read()).decode()
            exchange.answer = reply_text(api, json.loads(content)) if reply.status == 200 else content

    async def order(self, person, key, method, *arguments):
        if method == "recall" or self.pick.random() < 0.3:
            return await super().order(person, key, method, *arguments)
        if method == "reset":
            return await self._control("reset", key=key)
        ask = json.dumps({"key": key, "text": arguments[0]}).encode()
        return await (await Api(self._sessions).answer(method, ask)).read()

    async def use_tool(self, handle, name, /, **arguments):
        """Call one of the MCP server's tools, and return its text, or None if it failed."""
        with suppress(onward.InputError):
            outcome = await self._control("tool", handle=handle, name=name, arguments=arguments)
            return outcome["text"] if outcome["succeeded"] else None
        return None

    async def _control(self, action, **fields):
        reply = await control("POST", action, json.dumps(fields).encode(), self._sessions, "instance")
        return json.loads(await reply.read())


class Library(Door):
    """An end user is named either to Onward or in each request."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.names_user_in_request = self.pick.random() < 0.5

    def open(self):
        self._opened = {}

    def close(self):
        for each in self._opened.values():
            self.play(self._close(each))

    async def _close(self, opened):
        await result_of(opened.close())

    def _for(self, person, name):
        """Return the wrapped client or the session. Everyone who has no name or user to give it shares one."""
        user = None if self.names_user_in_request else person.user
        which = (name, person) if name else user  # A session takes one request at a time.
        if which not in self._opened:
            self._opened[which] = self._new(name, user)
        return self._opened[which]

    def _body(self, exchange):
        return request_body(self.app.api, exchange, exchange.person.user if self.names_user_in_request else None)


class AsyncWrap(Library):
    named_share = 0.35

    def _new(self, name, user):
        given = {option: value for option, value in (("session", name), ("user", user)) if value}
        return onward.wrap(self.client, commands=True, **given, **self.options)

    async def _carry(self, exchange):
        response = await self._post(self._for(exchange.person, exchange.name), self._body(exchange))
        _note_headers(exchange, response.status_code, response.headers)
        if not exchange.is_broken_off:
            exchange.answer = reply_text(self.app.api, response.json())
        elif self.is_blocking:
            next(chunks := response.iter_raw())
            response.close()
            chunks.close()
        else:
            await anext(response.aiter_raw())
            await response.aclose()
        if exchange.is_main:
            self._has_served.add(exchange.person)

    def open(self):
        super().open()
        self._has_served = set()

    @asynccontextmanager
    async def session(self, person, key):
        """An unnamed client that has served this person either has no other session, or says that it cannot tell."""
        client, session = self._for(person, person.name), None
        if person.name:
            session = onward.session_of(client)
        elif person in self._has_served:
            with suppress(onward.InputError):
                await result_of(onward.session_of(client).status())
                session = onward.session_of(client)
        if session:
            yield session
        else:
            async with super().session(person, key) as session:
                yield session


class Wrap(AsyncWrap):
    is_blocking = True


class AsyncSessions(Library):
    """The app runs a command itself, and keeps it out of the history."""

    takes_commands = False

    def _new(self, name, user):
        return self.new_session(name, **{"user": user} if user else {})

    async def _carry(self, exchange):
        session = self._for(exchange.person, exchange.name)
        response = await self._post(self.client, await result_of(session.prepare(self._body(exchange))))
        exchange.status = response.status_code
        if exchange.is_broken_off:
            await result_of(response.close() if self.is_blocking else response.aclose())
        else:
            await result_of(session.record(response.json()))
            exchange.answer = reply_text(self.app.api, response.json())

    @asynccontextmanager
    async def session(self, person, key):
        yield self._for(person, person.name)

    async def order(self, person, key, method, *arguments):
        if self.pick.random() < 0.3:
            return await super().order(person, key, "command", " ".join([f"/{method}", *arguments]))
        return await super().order(person, key, method, *arguments)


class Sessions(AsyncSessions):
    is_blocking = True


def _note_headers(exchange, status, headers):
    assert "bypassed" not in headers.get("x-onward-action", ""), "Onward met a bug of its own."
    exchange.status, exchange.key = status, headers.get("x-onward-session", "")
