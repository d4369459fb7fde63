"""The user's turn: the model's replies, its tool rounds, and a fallback if it is down."""

from msgspec.structs import replace

from onward.cli.chat import advice
from onward.cli.chat.asking import TOOLS, Asking
from onward.cli.chat.exchange import Exchange
from onward.cli.chat.models import Models
from onward.cli.chat.screen import Screen
from onward.core.entries import Checkpoint, Reset
from onward.core.errors import OnwardError
from onward.core.message import Part, Role, text_part
from onward.engine.measure import Reading
from onward.engine.self_contained import SelfContainedEngine
from onward.engine.turn import Request
from onward.models.calls import CallError
from onward.models.http import Endpoint, Send
from onward.session.commands import Outcome
from onward.session.tools import Toolbox

MAX_ROUNDS = 12
NO_REPLY = "(No reply.)"

_UNAVAILABLE = ("outage", "throttling", "billing", "authentication")
_ENDINGS = {"cut_short": "The reply reached the model's output limit.", "refused": "The model refused to answer."}


class Dialogue:
    def __init__(self, engine: SelfContainedEngine, models: Models, send: Send, screen: Screen) -> None:
        self.engine = engine
        self.models = models
        self._send = send
        self._screen = screen
        self._toolbox = Toolbox(engine, reads_files=True)
        self._asking = Asking(self._toolbox)
        self._announced = engine.conversation.log.length

    def reading(self) -> Reading:
        """Measure the conversation as the current model would get it."""
        return self.engine.present(self._request())

    async def meet(self) -> None:
        """Learn the current model's window, so that the gauge and the commands know it before the first turn."""
        await self.engine.meet(self._request())
        self.reading()

    def say(self, text: str) -> None:
        """Log the user's message, unless it is the one that still waits for an answer."""
        wire, turn = self.reading().envelope.wire, [text_part(text)]
        waiting = self.engine.unanswered()
        if waiting != wire.write("user", turn):
            # Some chat templates refuse a user's message that follows no reply.
            closing: list[tuple[Role, list[Part]]] = [("assistant", [text_part(NO_REPLY)])] if waiting else []
            self.engine.add(*closing, ("user", turn))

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
        return self.engine.request(self._asking.envelope(self.models.current), endpoint.wire, endpoint)

    async def _exchange(self) -> Exchange:
        fallbacks = len(self.models.chain) - 1
        while True:
            target, envelope = self.models.current, self.reading().envelope
            exchange = Exchange(self.engine, self._endpoint())
            body = envelope.wire.join(self._asking.envelope(target), self.engine.unanswered())
            try:
                async with self._screen.replying(exchange.text, self._activity):
                    await exchange.run(body, self._announce_cuts)
                return exchange
            except CallError as error:
                is_unanswered = not exchange.text().strip()
                if is_unanswered and (conceded := self._asking.concede(target, error.fault)):
                    if conceded == TOOLS:
                        self._screen.note(f"{target.model.ref} cannot use tools, so the chat goes on without them.")
                elif is_unanswered and fallbacks and (error.fault.kind in _UNAVAILABLE or error.fault.status == 404):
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
        return "Thinking, and writing a summary" if self.engine.housekeeper.jobs else "Thinking"

    async def _use_tools(self, calls: list[Part]) -> None:
        results = []
        try:
            for call in calls:
                async with self._screen.working(call.tool):
                    outcome = await self._toolbox.call(call.tool, call.text)
                outcome = outcome or Outcome(f"Error: there is no tool {call.tool}.", succeeded=False)
                failed = not outcome.succeeded
                results.append(Part(kind="result", text=outcome.text, call_id=call.call_id, is_error=failed))
                self._screen.tool(f"{call.tool} {call.text}" + f" · {outcome.text}" * failed)
        finally:
            # The view closes the calls that an interruption leaves without a result.
            self.engine.add(("user", results))

    def _announce_cuts(self) -> None:
        log = self.engine.conversation.log
        fresh, self._announced = [entry for entry in log.directives if entry.id > self._announced], log.length
        for entry in fresh:
            if isinstance(entry, Reset) and entry.timer:
                self._screen.note(f"The context was reset ({entry.timer}). /recall still reaches what came before.")
            elif isinstance(entry, Checkpoint) and entry.summary.is_handover:
                self._screen.note("Notes were saved and the context was reset. /recall still reaches what came before.")
            elif isinstance(entry, Checkpoint) and entry.trigger != "manual":
                self._screen.note("The context was compacted. /context summary shows what the model now has.")
