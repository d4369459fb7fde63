"""A wrapped client with no session name, which tells its conversations apart as the gateway does."""

import time
from functools import partial

from onward.config import ConfigSource, load_config
from onward.core.errors import InputError
from onward.core.keys import agent_of
from onward.core.limits import parse_body
from onward.core.pruning import PruningPolicy
from onward.engine import controls
from onward.engine.engine import Engine
from onward.models.http import HttpReply, HttpRequest, Send
from onward.session.callers import Caller
from onward.session.dispatch import Switchboard
from onward.session.finder import Finder
from onward.session.people import checked_user, named_user
from onward.session.relay import refusal
from onward.session.session import AsyncSession, StoreSource, store_of
from onward.store import MEMORY
from onward.store.directory import LIBRARY, Directory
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
        shared, self._owns_shared_store = store_of(store, settings)
        new_engine = partial(Engine, summariser=summariser, pruning=pruning)
        self._switchboard = Switchboard(settings, shared, time.time, new_engine, commands=commands)
        self._blank = self._engine
        self._has_begun = False
        self._first_pins: list[str] = []
        self._resets_first = False
        self._has_several = False

    @property
    def engine(self) -> Engine:
        if self._has_several:
            raise InputError(_SEVERAL)
        if super().engine is self._blank and self._user:
            directory = Directory(self._switchboard.store)
            latest = directory.latest(directory.person(LIBRARY, self._user))
            if own := [each for each in latest if agent_of(each.key) == agent_of(self.key)]:
                self._engine = self._switchboard.sessions.hold(own[0])
        return self._engine

    async def pin(self, text: str) -> None:
        await super().pin(text)
        if not self._has_begun:
            self._first_pins.append(text.strip())

    async def reset(self) -> None:
        await super().reset()
        self._resets_first = self._engine is self._blank

    async def carry(self, wire: Wire, request: HttpRequest, send: Send) -> HttpReply:
        self._check_open()
        body = parse_body(request.body)
        try:
            user = named_user(self._user, end_user(body))
        except InputError as error:
            return refusal(wire, error)
        caller = Caller(credential=None, end_user=user, agent=self._agent, trusted=True)
        return await self._switchboard.relay(caller, wire, request, body, send, self._follow)

    async def release(self) -> None:
        await self.close()

    async def wait(self) -> None:
        await self._switchboard.wait()

    async def close(self, *, wait: bool = True) -> None:
        if self._closed:
            return
        if self._engine is self._blank and (self._resets_first or self._first_pins):
            self._engine.warn(_UNUSED)
        try:
            if not wait:
                self._switchboard.cancel()
            await super().close(wait=wait)
        finally:
            self._switchboard.cancel()
            if self._owns_shared_store:
                self._switchboard.store.close()

    async def _follow(self, engine: Engine, finder: Finder) -> None:
        """Take note of the session that a request is about to go to."""
        if not self._has_begun:
            self._has_begun = True
            if self._resets_first and not engine.conversation.main.is_new:
                engine.follow_main()
                await controls.reset(engine)
            self._stand_for(engine)
        elif engine is self._engine:
            return
        elif engine.memory.owner != self._engine.memory.owner:
            self._has_several = True
        elif self._is_side_call(finder):
            if not self._engine.conversation.main.is_established and not self._quotes(finder):
                self._pass_pins(engine)  # The first request may have been the side call.
        elif self._user or self._replaces_opening(finder):
            if self._user and not (self._engine.conversation.main.is_established or finder.traces.is_first_turn):
                # The one exchange so far was a side call, so its pins were meant for this conversation.
                self._engine.follow_main()
                self._first_pins = controls.current(self._engine).pins
            self._stand_for(engine)
        else:
            self._has_several = True

    def _is_side_call(self, finder: Finder) -> bool:
        """Whether a request is in its first turn, and either speaks of the conversation or is unlike it."""
        is_alike = finder.envelope.matches(self._engine.conversation.main.envelope)
        return finder.traces.is_first_turn and (not is_alike or self._quotes(finder))

    def _quotes(self, finder: Finder) -> bool:
        return self._engine.conversation.main.is_quoted_by(finder.traces.messages())

    def _replaces_opening(self, finder: Finder) -> bool:
        """Whether the one exchange so far was a side call, or is being regenerated."""
        conversation = self._engine.conversation
        if conversation.main.is_established:
            return False
        asked = {node.fingerprint for node in conversation.log.nodes.values() if node.role != "assistant"}
        return asked == finder.traces.fingerprints() or not finder.envelope.matches(conversation.main.envelope)

    def _pass_pins(self, engine: Engine) -> None:
        if self._first_pins:
            self._engine.follow_main()
            engine.follow_main()
            kept = controls.current(self._engine).pins
            for text in filter(kept.__contains__, self._first_pins):
                controls.pin(engine, text)

    def _stand_for(self, engine: Engine) -> None:
        self._pass_pins(engine)
        engine.visits.stay()
        if self._engine is not self._blank:
            self._engine.visits.leave()
        self._engine = engine
