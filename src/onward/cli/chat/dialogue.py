"""The user's turn: the model's replies, its tool rounds, and a fallback if it is down."""

from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from onward.cli.chat import advice
from onward.cli.chat.asking import TOOLS, Asking
from onward.cli.chat.exchange import SENDER, Exchange
from onward.cli.chat.models import Models
from onward.cli.chat.screen import Screen
from onward.core.entries import Checkpoint, Reset
from onward.core.errors import OnwardError
from onward.core.message import Part, text_part
from onward.engine.engine import Engine
from onward.engine.events import Event
from onward.engine.scope import MAIN, History
from onward.history.logged_chat import Said
from onward.history.request import Request
from onward.models.calls import CallError
from onward.models.http import Endpoint, Send
from onward.session.commands import Outcome
from onward.session.tools import Toolbox, usable_tools

T = TypeVar("T")

MAX_ROUNDS = 12
NO_REPLY = "(No reply.)"

_ENDINGS = {"cut_short": "The reply reached the model's output limit.", "refused": "The model refused to answer."}


class Dialogue:
    def __init__(self, engine: Engine, models: Models, send: Send, screen: Screen) -> None:
        self.engine = engine
        self.models = models
        self._send = send
        self._screen = screen
        self._toolbox = Toolbox(engine, MAIN, reads_files=True)
        self._asking = Asking(usable_tools(engine.settings, is_local=True))
        engine.subscribe(self._announce)

    async def read(self, reader: Callable[[History], T]) -> T:
        """Read the conversation as the current model would get it."""
        return await self.engine.history(reader, await self.engine.present(self._request(), admits=False))

    async def meet(self) -> None:
        """Learn the current model's window, so that the gauge and the commands know it before the first turn."""
        await self.engine.present(self._request())

    async def say(self, text: str) -> None:
        """Log the user's message, unless it is the one that still waits for an answer."""
        waiting, turn = await self.read(History.unanswered), [text_part(text)]
        if waiting != self._endpoint().wire.write("user", turn):
            # Some chat templates refuse a user's message that follows no reply.
            closing: list[Said] = [("assistant", [text_part(NO_REPLY)])] if waiting else []
            await self.engine.append(*closing, ("user", turn))

    async def answer(self) -> None:
        """Have the model answer whatever is waiting."""
        for _ in range(MAX_ROUNDS):
            exchange = await self._exchange()
            if not exchange.calls:
                break
            await self._use_tools(exchange.calls)
        else:
            raise OnwardError(f"The model was stopped after {MAX_ROUNDS} rounds of tool calls.")
        if ending := _ENDINGS.get(exchange.reply.stop):
            self._screen.note(ending)
        elif not exchange.text().strip():
            self._screen.note("The model's reply was empty.")

    def _endpoint(self) -> Endpoint:
        return replace(self.models.current.endpoint, send=self._send)

    def _request(self) -> Request:
        endpoint = self._endpoint()
        return self.engine.request(self._asking.envelope(self.models.current), endpoint.wire, endpoint, SENDER)

    async def _exchange(self) -> Exchange:
        fallbacks = len(self.models.chain) - 1
        while True:
            target, waiting = self.models.current, await self.read(History.unanswered)
            exchange = Exchange(self.engine, self._endpoint())
            body = target.endpoint.wire.join(self._asking.envelope(target), waiting)
            try:
                async with self._screen.replying(exchange.text, self._activity):
                    await exchange.run(body)
                return exchange
            except CallError as error:
                is_unanswered = not exchange.text().strip()
                if is_unanswered and (conceded := self._asking.concede(target, error.fault)):
                    if conceded == TOOLS:
                        self._screen.note(f"{target.model.ref} cannot use tools, so the chat goes on without them.")
                elif is_unanswered and fallbacks and (error.fault.is_unavailable or error.fault.status == 404):
                    fallbacks -= 1
                    self.models.fall_back()
                    self._screen.warn(
                        f"{advice.cause(target, error)}\nFalling back to {self.models.current.model.ref}."
                    )
                else:
                    raise OnwardError(
                        f"{advice.cause(target, error)}\n{advice.remedy(target, error)}".strip()
                    ) from None

    def _activity(self) -> str:
        return "Thinking, and writing a summary" if self.engine.is_summarising else "Thinking"

    async def _use_tools(self, calls: list[Part]) -> None:
        results = []
        try:
            for call in calls:
                async with self._screen.working(call.tool):
                    outcome = await self._toolbox.call(call.tool, call.text)
                outcome = outcome or Outcome(f"Error: there is no tool {call.tool}.", succeeded=False)
                failed = not outcome.succeeded
                results.append(Part(kind="result", text=outcome.text, call_id=call.call_id, is_error=failed))
                self._screen.tool(f"{call.tool} {call.text} · {outcome.text}" if failed else f"{call.tool} {call.text}")
        finally:
            # The view closes the calls that an interruption leaves without a result.
            await self.engine.append(("user", results))

    def _announce(self, event: Event) -> None:
        if isinstance(event, Reset) and event.timer:
            self._screen.note(f"The context was reset ({event.timer}). /recall still reaches what came before.")
        elif isinstance(event, Checkpoint) and event.summary.is_handover:
            self._screen.note("Notes were saved and the context was reset. /recall still reaches what came before.")
        elif isinstance(event, Checkpoint) and event.trigger != "manual":
            self._screen.note("The context was compacted. /context summary shows what the model now has.")
