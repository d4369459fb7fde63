"""A wrapped client with no session name, which tells its conversations apart as the gateway does."""

import time
from functools import partial

from onward.config import ConfigSource, load_config
from onward.core.errors import InputError
from onward.core.pruning import PruningPolicy
from onward.engine import controls
from onward.engine.bodies import parse_body
from onward.engine.callers import Caller
from onward.engine.engine import Engine
from onward.engine.finder import Finder
from onward.engine.people import checked_user, named_user
from onward.engine.relay import refusal
from onward.engine.session import AsyncSession, StoreSource, store_of
from onward.engine.summariser import SummariserSource
from onward.engine.switchboard import Switchboard
from onward.models.http import HttpReply, HttpRequest, Send
from onward.store import MEMORY
from onward.wire.base import Wire
from onward.wire.end_user import end_user

_SEVERAL = (
    "This client has served several conversations, so it has no one session. Give wrap a session name, "
    "or open onward.Session with the key in a response's X-Onward-Session header."
)


class Conversations(AsyncSession):
    """Carries each request to the session that it continues. As a session, it stands for the client's conversation.

    Until there is one, it is an empty session in memory, whose pins pass to each conversation that begins.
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
        shared, self._owns_shared_store = store_of(store, settings)
        new_engine = partial(Engine, summariser=summariser, pruning=pruning)
        self._switchboard = Switchboard(settings, shared, time.time, new_engine, commands=commands)
        self._first_pins: list[str] | None = None
        self._has_several = False

    @property
    def engine(self) -> Engine:
        if self._has_several:
            raise InputError(_SEVERAL)
        return super().engine

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        self._check_open()
        body = parse_body(request.body)
        try:
            user = named_user(self._user, end_user(body))
        except InputError as error:
            return refusal(wire, error)
        caller = Caller(credential=None, end_user=user, agent=self._agent, trusted=True)
        return await self._switchboard.relay(caller, wire, request, body, send, self._notice)

    async def release(self) -> None:
        await self.close()

    async def wait(self) -> None:
        await self._switchboard.wait()

    async def close(self, *, wait: bool = True) -> None:
        if self._closed:
            return
        try:
            if not wait:
                self._switchboard.cancel()
            await super().close(wait=wait)
        finally:
            self._switchboard.cancel()
            if self._owns_shared_store:
                self._switchboard.store.close()

    def _notice(self, engine: Engine, finder: Finder) -> None:
        """Take note of the session that a request is about to go to."""
        if self._first_pins is None:
            self._first_pins = controls.current(self._engine).pins
            self._pass_pins(engine, self._first_pins)
            self._stand_for(engine)
        elif engine is not self._engine:
            if self._first_pins and engine.conversation.main.is_new:
                self._engine.follow_main()
                kept = controls.current(self._engine).pins
                self._pass_pins(engine, [text for text in self._first_pins if text in kept])
            if self._is_side_call(engine, finder):
                return
            if self._user:
                self._engine.visits.leave()
                self._stand_for(engine)
            else:
                self._has_several = True

    def _is_side_call(self, engine: Engine, finder: Finder) -> bool:
        return engine.conversation.main.is_new and not finder.envelope.matches(self._engine.conversation.main.envelope)

    def _pass_pins(self, engine: Engine, texts: list[str]) -> None:
        for text in texts:
            controls.pin(engine, text)

    def _stand_for(self, engine: Engine) -> None:
        engine.visits.stay()
        self._engine = engine
