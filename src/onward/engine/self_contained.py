"""An engine for a client that has no history of its own."""

from collections.abc import Sequence

from onward.core.jsontext import Json
from onward.core.matching.align import Match
from onward.core.message import Part, Role
from onward.engine.engine import Engine
from onward.engine.measure import Reading
from onward.engine.turn import Request
from onward.history.envelope import Envelope
from onward.history.line import Line


class SelfContainedEngine(Engine):
    """The main line of the log is the history, so nothing is matched, and a change of format cannot fork it."""

    _loaded: Line | None = None
    _withdrawn = 0

    def present(self, request: Request) -> Reading:
        """Take up a request's model and envelope. Its messages, the newest only, are in the log already."""
        conversation = self.conversation
        conversation.catch_up()
        line = conversation.follow_main()
        same_format = line.envelope.wire is request.wire
        if not same_format or line.envelope.given != request.envelope:
            line.envelope = Envelope(request.wire, request.envelope)
            line.cached.clear()
        conversation.main.move(line.envelope, conversation.main.root, request.client)
        # Another process may have added to the line.
        is_current = conversation.main.head in (line.branch.head, self._withdrawn or line.branch.head)
        if not (same_format and line is self._loaded and is_current):
            line.restart(conversation.log, conversation.main.head, conversation.loader(request.wire))
            self._loaded = line
        self.meter.model, self.cutter.client = request.model, request.client
        return self.meter.read()

    def add(self, *turns: tuple[Role, Sequence[Part]]) -> None:
        """Log messages at the end of the main line."""
        conversation, main = self.conversation, self.conversation.main
        line = conversation.line
        wire = line.envelope.wire
        messages = [wire.read(payload) for role, parts in turns for payload in wire.write(role, parts)]
        conversation.known_length = conversation.log.length
        ids = conversation.place(wire, line.branch.head, messages, born=conversation.log.length, is_side=False)
        line.extend(Match(ids, messages))
        line.end_with()
        if not main.root and ids:
            main.move(main.envelope, ids[0], main.client)
            conversation.follow_main()

    def withdraw(self, count: int) -> None:
        """Go back before the last messages, so that the next reply takes their place."""
        line = self.conversation.line
        self._withdrawn = line.branch.head
        line.truncate(len(line.branch) - count)

    def unanswered(self) -> list[Json]:
        """Return the messages at the end of the context that the model has yet to answer."""
        view = self.meter.read().view
        messages, start = view.branch.messages, len(view.branch)
        while start > view.state.floor and messages[start - 1].role != "assistant":
            start -= 1
        return [message.payload for message in messages[start:] if message.payload]
