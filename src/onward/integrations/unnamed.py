"""A wrapped client with no session name, which tells its conversations apart as the gateway does."""

import asyncio
from contextlib import ExitStack

from onward.config import ConfigSource, load_config
from onward.core.errors import InputError
from onward.core.keys import agent_of
from onward.core.limits import parse_body
from onward.core.pruning import PruningPolicy
from onward.engine.engine import Engine
from onward.engine.scope import History
from onward.history.end_users import named_user
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.callers import Caller
from onward.session.dispatch import Dispatcher
from onward.session.finder import Finder
from onward.session.people import checked_user
from onward.session.pool import SessionPool, StoreSource
from onward.session.replies import refusal
from onward.session.session import AsyncSession
from onward.store import MEMORY
from onward.store.directory import LIBRARY, Directory, Found
from onward.summary.custom import SummariserSource
from onward.wire.base import Wire
from onward.wire.end_user import end_user

_SEVERAL = (
    "This client has served several conversations, so it has no one session. Give wrap a session name, "
    "or open onward.Session with the key in a response's X-Onward-Session header."
)
_UNUSED = "A pin or a reset had no conversation to act on, since the client sent no request. Give wrap a session name."


class Conversations(AsyncSession):
    """Carries each request to the session that it continues. As a session, it stands for the client's conversation.

    Before the first request, that is the end user's latest or else an empty session in memory. A pin or a reset
    that is made then also applies to the conversation that the first request belongs to.
    """

    def __init__(
        self,
        *,
        user: str | None,
        agent: str | None,
        config: ConfigSource,
        store: StoreSource,
        summariser: SummariserSource | None,
        pruning: PruningPolicy | None,
        commands: bool,
    ) -> None:
        settings = load_config(config)
        super().__init__(agent=agent, config=settings, store=MEMORY, summariser=summariser, pruning=pruning)
        self._user, self._agent = checked_user(user), agent
        self._shared = SessionPool(settings, store, summariser=summariser, pruning=pruning)
        self._dispatcher = Dispatcher(self._shared, commands=commands, on_found=self._follow)
        self._held: Engine | None = None
        self._hold = ExitStack()
        self._following = asyncio.Lock()
        self._has_begun = self._resets_first = self._has_several = False
        self._first_pins: list[str] = []

    def engine_now(self) -> Engine:
        return self._held or super().engine_now()

    async def engine(self) -> Engine:
        if self._has_several:
            raise InputError(_SEVERAL)
        blank = await super().engine()
        if self._user and not self._held:
            directory = Directory(store := await self._shared.store())
            latest = await store.run(directory.latest, directory.person(LIBRARY, self._user))
            if (own := [each for each in latest if agent_of(each.key) == agent_of(blank.key)]) and not self._held:
                self._keep(own[0])
        return self._held or blank

    async def pin(self, text: str) -> None:
        await super().pin(text)
        if not self._has_begun:
            self._first_pins.append(text.strip())

    async def reset(self) -> None:
        await super().reset()
        self._resets_first = self._held is None

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        self._check_open()
        body = parse_body(request.body)
        try:
            user = named_user(self._user, end_user(body))
        except InputError as error:
            return refusal(wire, error)
        caller = Caller(credential=None, end_user=user, agent=self._agent, trusted=True)
        return await self._dispatcher.relay(caller, wire, request, body, send)

    async def release(self) -> None:
        await self.close()

    async def wait(self) -> None:
        await self._shared.wait()

    async def close(self, *, wait: bool = True) -> None:
        if self._closed:
            return
        if self._held is None and (self._resets_first or self._first_pins):
            self.engine_now().warn(_UNUSED)
        await super().close(wait=False)
        await self._shared.close(wait=wait)

    async def _follow(self, engine: Engine, finder: Finder) -> None:
        """Take note of the session that a request is about to go to."""
        async with self._following:
            if not (self._has_begun and self._held):
                if self._resets_first and not engine.overview.is_new:
                    await engine.reset()
                self._resets_first = False
                await self._pass_pins(self._held or await super().engine(), engine)
                self._keep(engine.session)
                self._has_begun = True
            elif engine is not self._held:
                await self._move(self._held, engine, finder)

    async def _move(self, earlier: Engine, engine: Engine, finder: Finder) -> None:
        """Decide what it means that a request has gone to another session than the client's so far."""
        if engine.overview.owner != earlier.overview.owner:
            self._has_several = True
            return

        def compare(history: History) -> tuple[bool, bool, bool]:
            is_first_turn = finder.traces.is_first_turn
            quotes = is_first_turn and history.main.is_quoted_by(finder.traces.messages())
            if history.main.is_established:
                return is_first_turn, quotes, False
            asked = {node.fingerprint for node in history.log.nodes.values() if node.role != "assistant"}
            return is_first_turn, quotes, asked == finder.traces.fingerprints()

        is_first_turn, quotes, regenerates = await earlier.history(compare)
        is_alike, is_young = finder.envelope.matches(earlier.overview.envelope), not earlier.overview.is_established
        if is_first_turn and (quotes or not is_alike):  # It is a side call, unless the first request was one.
            if is_young and not quotes:
                await self._pass_pins(earlier, engine)
        elif self._user or (is_young and (regenerates or not is_alike)):
            if self._user and is_young and not is_first_turn:
                # The one exchange so far was a side call, so its pins were meant for this conversation.
                self._first_pins = list((await earlier.status()).pins)
            await self._pass_pins(earlier, engine)
            self._keep(engine.session)
        else:
            self._has_several = True

    async def _pass_pins(self, source: Engine, target: Engine) -> None:
        if self._first_pins:
            kept = (await source.status()).pins
            for text in filter(kept.__contains__, self._first_pins):
                await target.pin(text)

    def _keep(self, session: Found) -> None:
        with self._hold:  # The earlier session is let go only once this one is held.
            self._hold = ExitStack()
            self._held = self._hold.enter_context(self._shared.holding(session))
